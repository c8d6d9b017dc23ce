"""The public call: each optimizer is tuned on each problem with the same trials, seeds and budget."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from jaxgd.api.best import highest_is_best
from jaxgd.api.sweep import sweep
from jaxgd.comparison.benchmark import Benchmark
from jaxgd.comparison.results import Comparison
from jaxgd.comparison.terms import Terms
from jaxgd.comparison.tuning import AnyProblem, Tuner
from jaxgd.core.problem import Problem
from jaxgd.errors import InputError, located
from jaxgd.execution.execute import Progress
from jaxgd.objective import snapshot
from jaxgd.signatures import passes_to
from jaxgd.storage.files import file_name

Optimizers = Mapping[str, Any]
Folder = str | os.PathLike[str] | None
Problems = Mapping[str, AnyProblem] | list[Problem]


def prepare_comparison(
    problem: AnyProblem | Problems, optimizers: Optimizers, *, store: Folder = None, **options: Any
) -> Callable[[Progress | None], Comparison | Benchmark]:
    """Checks the arguments of `compare` now, and gives the function that does the work."""
    if not isinstance(optimizers, Mapping) or not optimizers:
        raise InputError("optimizers must map names to settings, as in {'gd': {'learning_rate': {'log': [0.01, 1]}}}")
    terms, folder = Terms(**options), _folder(store)
    if isinstance(problem, list | tuple):
        problem = _by_kind(problem)
    if not isinstance(problem, Mapping):
        return _prepare_one(problem, optimizers, terms, folder)
    if not problem or not all(isinstance(name, str) for name in problem):
        raise InputError("give the problems by name, as in {'valley': jaxgd.rosenbrock()} or jaxgd.suite('classic')")
    works = {}
    for name, each in problem.items():
        with located(name):
            works[name] = _prepare_one(each, optimizers, terms, folder and folder / file_name(name, problem))

    def run(progress: Progress | None) -> Benchmark:
        return Benchmark({name: works[name](_part(progress, n, len(works))) for n, name in enumerate(works)})

    return run


def _by_kind(problems: Sequence[AnyProblem]) -> dict[str, AnyProblem]:
    kinds = [getattr(problem, "kind", "problem") for problem in problems]
    names = [kind if kinds.count(kind) == 1 else f"{kind} {place}" for place, kind in enumerate(kinds, 1)]
    return dict(zip(names, problems, strict=True))


def _prepare_one(
    problem: AnyProblem, optimizers: Optimizers, terms: Terms, folder: Path | None
) -> Callable[[Progress | None], Comparison]:
    if isinstance(problem, Problem) or not callable(problem):
        problem = snapshot(problem)  # one copy of the data serves every optimizer
    tuners, names = [], list(map(str, optimizers))
    for name, settings in optimizers.items():
        with located(name):
            file = folder and folder / f"{file_name(str(name), names)}.nc"
            tuners.append(Tuner(name, settings, problem, terms, file))

    def run(progress: Progress | None) -> Comparison:
        parts = len(tuners) + 1  # the last is all the scoring
        tables = [tuner.tune(_part(progress, n, parts)) for n, tuner in enumerate(tuners)]
        upward, scoring = highest_is_best(tables, terms.by, terms.highest), _part(progress, len(tuners), parts)
        results = [tuner.score(tables[n], upward, _part(scoring, n, len(tuners))) for n, tuner in enumerate(tuners)]
        if progress is not None:
            progress(1.0)
        # Under settings of its own, such as a tuned `problem.l2`, the problem's minimum says nothing.
        is_shared = not any(tuner.problem_settings for tuner in tuners)
        return Comparison(
            results={one.name: one for one in results},
            by=terms.by,
            highest=upward,
            length=terms.length,
            evaluations=terms.evaluations,
            has_fresh_seeds=bool(terms.final_seeds),
            tau=terms.tau,
            kind=tuners[0].problem.kind,
            is_projected=tuners[0].problem.project is not None,
            problem=tuners[0].problem if is_shared else None,
        )

    return run


@overload
def compare(problem: AnyProblem, optimizers: Optimizers, **options: Any) -> Comparison: ...
@overload
def compare(problem: Problems, optimizers: Optimizers, **options: Any) -> Benchmark: ...
@passes_to(Terms, prepare_comparison, sweep, without=("points", "sample"))
def compare(
    problem: AnyProblem | Problems,
    optimizers: Optimizers,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison | Benchmark:
    """Tunes each optimizer over its ranges, on each problem, and ranks them by the median over seeds.

    Args:
        problem: what to minimise, or several: in a list, or by name as `suite` gives them.
        optimizers: from names to settings, as `sweep` takes them but with ranges that have no `num`. A name is
            the optimizer, unless its settings hold an `optimizer`. One that needs no settings may stand in their place.
        progress: called with the share of the work that is done.
        steps, epochs, evaluations: what each run may spend. Give one of them.
        budget: the most trials of each optimizer on each problem.
        seeds: how many seeds each trial runs on, counting from `seed`.
        final_seeds: how many fresh seeds score the best trial.
        random_starts: the relative noise that each seed adds to a fixed start.
        by, highest: what to tune and rank by, as for `best`.
        tau: a run has solved its problem once at most this share of its first gap to the minimum is left (1e-3).
        store: a folder from which an interrupted call carries on.
        init, tolerance, batch_size, sampling, seed, dtype, metrics, curve, keep_params: as for `sweep`.
        threads, block_size, client, backend: as for `sweep`.

    Returns:
        For one problem a `Comparison`: the optimizers, best first, each with its tuned settings and its scores.
        For several a `Benchmark`, which holds one for each.

    >>> from jaxgd import compare, quadratic
    >>> rates = {"learning_rate": {"log": [1e-4, 1e-2]}}
    >>> compare(quadratic([1, 25]), {"gd": rates}, steps=50, budget=8, seeds=1).notes
    ["gd's best learning_rate, 0.01, is at the high edge of its range; widen the range."]
    """
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of the share that is done, such as print, not {progress!r:.60}")
    return prepare_comparison(problem, optimizers, **options)(progress)


def _folder(store: Folder) -> Path | None:
    if store is None:
        return None
    if not isinstance(store, str | os.PathLike) or Path(store).suffix == ".nc" or os.path.isfile(store):
        raise InputError(f"store must be a folder, as a comparison keeps a file for each sweep, not {store!r:.60}")
    return Path(store)


def _part(progress: Progress | None, done: int, parts: int) -> Progress | None:
    """Reports the share of one among equal parts as a share of the whole."""
    return progress and (lambda share: progress((done + share) / parts))
