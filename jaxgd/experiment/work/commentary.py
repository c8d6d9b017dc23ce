"""Words about the results: why each run ended as it did, and what the config's own function finds in them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxgd.analysis import explain
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution.compiling import precision
from jaxgd.experiment.output.results import Results

MOST_EXPLAINED = 12


def comment(results: Results, findings: Callable[[Results], Any] | None) -> None:
    """The work is done and stored by now, so a failure here leaves a note."""
    for name, run in list(results.runs.items())[:MOST_EXPLAINED]:
        try:
            results.explanations[name] = call_user_code("it failed", partial(explain, run))
        except InputError as error:
            results.notes.append(f"There is no explanation of {name}: {error}")
    if len(results.runs) > MOST_EXPLAINED:
        results.notes.append(f"Only the first {MOST_EXPLAINED} runs are explained; jaxgd.explain takes any other.")
    if findings:
        try:
            with precision(float):
                results.findings = call_user_code("the function failed", lambda: _pairs(findings(results)))
        except InputError as error:
            results.notes.append(f"There are no findings: {error}")


def _pairs(found: Any) -> list[tuple[str, str]]:
    pairs = list(found.items() if isinstance(found, dict) else found)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError(f"the function must give (heading, sentence) pairs, not {pairs!r:.60}")
    return [(str(heading), str(text)) for heading, text in pairs]
