"""Lesson 1 as a plain script with its four figures: the peer of W10. Takes the folder to draw into."""

import json
import sys

import matplotlib.pyplot as plt
import numpy as np

x = [338.0, 333.0, 328.0, 207.0, 226.0, 25.0, 179.0, 60.0, 208.0, 606.0]
y = [640.0, 633.0, 619.0, 393.0, 428.0, 27.0, 193.0, 66.0, 226.0, 1591.0]
bs, ws = np.arange(-200, -100, 1), np.arange(-5, 5, 0.1)
mean_loss = [[sum((y[n] - b - w * x[n]) ** 2 for n in range(10)) / 10 for b in bs] for w in ws]

ends = []
for number, (rate, adapts) in enumerate([(1e-7, False), (1e-6, False), (1e-5, False), (1.0, True)]):
    b, w, b_squares, w_squares = -120.0, -4.0, 0.0, 0.0
    b_path, w_path = [b], [w]
    for _ in range(100_000):
        b_slope = w_slope = 0.0
        for n in range(10):
            b_slope -= 2.0 * (y[n] - b - w * x[n])
            w_slope -= 2.0 * (y[n] - b - w * x[n]) * x[n]
        if adapts:
            b_squares += b_slope**2
            w_squares += w_slope**2
            b_slope, w_slope = b_slope / np.sqrt(b_squares), w_slope / np.sqrt(w_squares)
        b, w = b - rate * b_slope, w - rate * w_slope
        b_path.append(b)
        w_path.append(w)
    ends.append([b, w])
    plt.figure()
    plt.contourf(bs, ws, mean_loss, 50, alpha=0.5, cmap="jet")
    plt.plot([-188.4], [2.67], "x", ms=12, markeredgewidth=3, color="orange")
    plt.plot(b_path, w_path, "o-", ms=3, lw=1.5, color="black")
    plt.axis((-200, -100, -5, 5))
    plt.savefig(f"{sys.argv[1]}/{number}.png")
print(json.dumps(ends))
