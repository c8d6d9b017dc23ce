"""How long the explorer's page takes to run lesson 1's 100,000 steps again and draw them, in headless Chromium."""

import shutil
from statistics import median

from jaxgd import experiment

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# A new start makes every optimizer that is on run again. Reading a pixel waits until the canvas is painted.
REDRAW = """([number, on]) => {
    Object.assign(view, { start: [-120 - number, -4], on });
    const began = performance.now();
    do redraw(); while (runs.some((run) => run && !run.isDone));
    for (const canvas of document.querySelectorAll("canvas")) canvas.getContext("2d").getImageData(0, 0, 1, 1);
    return performance.now() - began;
}"""
CASES = {"gd and Adagrad, as the page opens": [1, 0, 1, 0], "all four optimizers": [1, 1, 1, 1]}


def report():
    from playwright.sync_api import sync_playwright

    if (program := shutil.which("chromium")) is None:
        raise SystemExit("this benchmark needs chromium on PATH")
    html = experiment.page(experiment.load("linear_regression")).html
    print("| Redrawing lesson 1 | Median, ms | Slowest of 20, ms |\n|---|--:|--:|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*FLAGS.split(), "--disable-sync"])
        tab = browser.new_page(offline=True, viewport={"width": 1366, "height": 768})
        tab.set_content(html)
        for name, on in CASES.items():
            times = [tab.evaluate(REDRAW, [number, on]) for number in range(1, 21)]
            print(f"| {name} | {median(times):.0f} | {max(times):.0f} |")
