"""The method: check that results agree, then time each contender in turn and take medians."""

import time
from statistics import median
from typing import NamedTuple

import numpy as np


class Comparison(NamedTuple):
    name: str
    peer: str
    seconds: float
    peer_seconds: float
    first_call: float
    peer_first_call: float

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds

    def __str__(self):
        times = (self.seconds, self.peer_seconds)
        cells = [self.name, self.peer, *(f"{1e3 * t:,.1f}" for t in times), f"{self.ratio:.2f}×"]
        return "| " + " | ".join([*cells, f"{self.first_call:.2f}", f"{self.peer_first_call:.2f}"]) + " |"


HEADER = "| Work | Peer | jaxgd, ms | Peer, ms | Ratio | First call, s | Peer's, s |\n|---|---|--:|--:|--:|--:|--:|"


def summary(comparisons):
    ratios = [each.ratio for each in comparisons]
    twice, slow = sum(ratio >= 2 for ratio in ratios), sum(ratio < 0.8 for ratio in ratios)
    spread = f"median {median(ratios):.2f}×, weakest {min(ratios):.2f}×"
    return f"Of {len(ratios)}: {spread}, {twice} at 2× or more, {slow} under 0.8×."


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def compare(name, workload, repeats):
    first_call, result = timed(workload.ours)
    expected, rivals = np.asarray(workload.numbers(result)), {}
    for peer, forms in workload.peers.items():
        tried = []
        for form in forms:
            peer_first_call, result = timed(form)
            numbers = workload.peer_numbers(result)
            floor = workload.tolerance * np.nanmax(np.abs(expected), initial=0)
            close = np.isclose(numbers, expected, workload.tolerance, floor, equal_nan=True)
            if not close.all():
                if not workload.is_sensitive():
                    raise SystemExit(f"{name}: {peer} differs by {np.max(np.abs(numbers - expected)):.2g}")
                name += " (sensitive to rounding)"
            tried.append((timed(form)[0] if len(forms) > 1 else 0, peer_first_call, form))
        rivals[peer] = min(tried, key=lambda entry: entry[0])[1:]
    calls = [workload.ours, *(form for _, form in rivals.values())]
    ours, *theirs = map(median, zip(*([timed(call)[0] for call in calls] for _ in range(repeats)), strict=True))
    return [
        Comparison(name, peer, ours, seconds, first_call, rivals[peer][0])
        for peer, seconds in zip(rivals, theirs, strict=True)
    ]
