"""What `compare` returns: rankings, profiles, curves with bands over seeds, and the effect of tuning."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgd.comparison import Benchmark, Comparison, OptimizerResult, profiles
from jaxgd.comparison.terms import TAU, Effort, Tau
from jaxgd.errors import InputError, call_user_code, unknown
from jaxgd.figures import style
from jaxgd.figures.kinds.kind import Interval, Label, Scale, figure
from jaxgd.figures.scenes import Content, UnsuitableError

_SHARES = [-0.02, 1.02, False]  # an axis from none to all
_POINTS = 300
_ROUNDED_ZERO = 1e-20  # a sum of squares whose residuals are only rounding
_RELATIVE_GAP = "(f − f*) / (f₀ − f*), the least so far"
_FRAMED = (1e-16, 1e3)  # multiples of the first value; a blow-up, or a fall into rounding, leaves the frame
_STEP_SIZES = ("learning_rate", "step_scale")


def _chosen(result: Any, problem: str | None) -> Benchmark:
    """The problems to show: the one that is named, or else all."""
    if not isinstance(result, Comparison | Benchmark):
        raise InputError(f"this figure takes what `compare` returns, not {type(result).__name__}")
    result = Benchmark.of(result)
    if problem is not None and problem not in result:
        raise unknown("problem", problem, result)
    return result if problem is None else Benchmark({problem: result[problem]})


def _labelled(lines: Mapping[str, Content]) -> list[Content]:
    """Each optimizer's line, in its own colour. Dashes differ too, for lines that coincide and for print."""
    looks = style.named_styles(list(map(str, lines)))
    return [
        {"label": style.with_math(str(name)), "style": look | {"ls": style.DASHES[place % len(style.DASHES)]}} | line
        for place, ((name, line), look) in enumerate(zip(lines.items(), looks, strict=True))
    ]


def _band(values: np.ndarray, outer: float = 0) -> Content:
    """The median along the first axis, between the quantiles `outer` and 1 − `outer`."""
    low, high = np.quantile(values, outer, 0, method="lower"), np.quantile(values, 1 - outer, 0, method="higher")
    return {"y": np.median(values, axis=0), "low": low, "high": high}


def _near(values: np.ndarray, first: float) -> np.ndarray:
    """The values that should set the frame."""
    low, high = abs(first) * np.array(_FRAMED) if 0 < abs(first) < np.inf else (0, np.inf)
    return np.where(np.abs(values) < low, low, values)[np.abs(values) <= high]


def _from_minimum(each: Comparison, values: np.ndarray, value: str) -> tuple[np.ndarray, str]:
    """A loss is measured from the problem's minimum, where that is known."""
    is_known = each.problem is not None and each.problem.optimum is not None
    if value == "loss" and is_known and abs(each.lowest_loss) > _ROUNDED_ZERO:
        return style.above(values, each.lowest_loss, value)
    return values, value


def _row(one: OptimizerResult) -> Content:
    remarks = [f"median {style.number(one.median, 6)}"] if np.isfinite(one.median) else []
    for key, value in one.settings.items():
        edge = f" ({one.edges[key]} edge)" if key in one.edges else ""
        remarks.append(f"{key} = {style.text_of(value)}{edge}")
    if one.failures:
        remarks.append(f"failed on {one.failures} of {len(one.scores)} seeds")
    return {"scores": one.scores, "median": one.median, "remark": ", ".join(remarks)}


@figure("comparison")
def comparison(result: Any, *, problem: Label | None = None, scale: Scale | None = None) -> Content:
    """Each optimizer's score on every seed, the best first; or, over several problems, its rank on each."""
    chosen = _chosen(result, problem)
    first, names = chosen.first, list(chosen.first.results)
    colours = {name: look["color"] for name, look in zip(names, style.named_styles(names), strict=True)}
    note = f"The best of up to {max(one.trials for one in first.standings)} trials each, of {first.length}."
    if len(chosen) == 1:
        rows = {one.name: _row(one) for one in first.standings}
        content: Content = {"xlabel": f"{first.by} to converge" if first.is_by_effort else f"final {first.by}"}
    else:
        ranks, rows = [each.ranks for each in chosen.values()], {}
        for one in chosen.standings:
            remark = f"mean rank {one.mean_rank:.2f}, best on {one.wins} of {len(chosen)}"
            scores = np.array([own[one.name] for own in ranks])
            rows[one.name] = {"scores": scores, "median": one.mean_rank, "remark": remark}
        content = {"xlabel": f"rank by {first.by}", "marks": ["one problem", "mean"]}
    scores = np.concatenate([row["scores"] for row in rows.values()])
    low, high, is_log = style.axis(scores, scale, margin=0.08)
    for name, row in rows.items():
        row |= {"name": style.with_math(str(name)), "colour": colours[name]}
        if is_log:  # a score of exactly 0 stands at the edge rather than vanishing
            row["scores"], row["median"] = np.maximum(row["scores"], low), max(row["median"], low)
    return content | {"rows": list(rows.values()), "x": [low, high, is_log], "note": note}


def _costs(result: Any, x: str | None, tau: float | None) -> tuple[dict[str, np.ndarray], str, Content]:
    """Each optimizer's cost on every run, its unit, and the words that say what was solved."""
    if isinstance(result, Mapping) and not isinstance(result, Benchmark):
        return _given_costs(result), x or "cost", {"ylabel": "share of problems solved"}
    chosen = _chosen(result, None)
    effort, tau = x or (chosen.first.by if chosen.first.is_by_effort else "evaluations"), tau or chosen.first.tau
    rule = f"f − f* ≤ {style.number(tau)}·(f₀ − f*)" if tau else "within the tolerance"
    problems = f"{len(chosen)} problems" if len(chosen) > 1 else "One problem"
    words = {"ylabel": "share of runs solved", "note": f"{problems}, {chosen.first.seeds}. Solved: {rule}."}
    return {name: costs.ravel() for name, costs in chosen.costs(effort, tau).items()}, effort, words


def _given_costs(given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    failure = "give each optimizer a positive cost for each problem, with inf where it failed"
    table = call_user_code(failure, lambda: np.array(list(given.values()), float))
    if table.ndim != 2 or not table.size or np.any(table <= 0):
        raise InputError(failure)
    return dict(zip(given, np.where(np.isnan(table), np.inf, table), strict=True))


def _profile(values: Mapping[str, np.ndarray], low: float, scale: str) -> Content:
    """Each optimizer's share of values that are at most x, from `low` to a little past the last."""
    finite = np.concatenate([own[np.isfinite(own)] for own in values.values()])
    last = max(finite.max(initial=low), 2 * low)
    high = last * (last / low) ** 0.05 if scale == "log" else 1.05 * last
    lines = {}
    for name, own in values.items():
        across = np.unique([low, *own[np.isfinite(own) & (own > low)], high])
        lines[name] = {"x": across, "y": profiles.shares_within(own, across), "look": {"drawstyle": "steps-post"}}
    return {"lines": _labelled(lines), "x": [low, high, scale == "log"], "y": _SHARES}


@figure("comparison")
def performance_profile(
    result: Any, *, x: Effort | None = None, tau: Tau | None = None, xscale: Scale = "log"
) -> Content:
    """Dolan and Moré's: the share of runs that each optimizer solved within a factor of the cheapest one's cost.

    It also takes a mapping from names to costs, one for each problem, with inf for a failure.
    """
    costs, effort, words = _costs(result, x, tau)
    ratios = dict(zip(costs, profiles.performance_ratios(np.array(list(costs.values()))), strict=True))
    return _profile(ratios, 1.0, xscale) | words | {"xlabel": f"{effort}, as a multiple of the least"}


@figure("comparison")
def data_profile(result: Any, *, x: Effort | None = None, tau: Tau | None = None, xscale: Scale = "log") -> Content:
    """Moré and Wild's: the share of runs that each optimizer solved within a budget. It too takes a mapping."""
    costs, effort, words = _costs(result, x, tau)
    spent = np.concatenate([own[np.isfinite(own) & (own > 0)] for own in costs.values()])
    return _profile(costs, 0.8 * float(spent.min()) if spent.size else 1.0, xscale) | words | {"xlabel": effort}


@figure("comparison")
def convergence(
    result: Any,
    *,
    x: Effort = "evaluations",
    value: Label = "loss",
    problem: Label | None = None,
    scale: Scale | None = None,
    xscale: Scale | None = None,
    limits: Interval | None = None,
) -> Content:
    """The loss or a metric against "steps", "evaluations" or "seconds", as the median and range over seeds.

    Over several problems it is the median and quartiles of the share of the first gap to the minimum that is left.
    """
    chosen, lines = _chosen(result, problem), {}
    if value not in (measured := chosen.first.standings[0].measured):
        raise unknown("value", value, measured)
    for name in chosen.first.results:
        spent: list[np.ndarray] = []
        curves: list[np.ndarray] = []
        for each in chosen.values():
            runs = each.results[name].scored
            if len(chosen) > 1 and value == "loss":
                values, ylabel = np.minimum.accumulate(each.gaps(runs), axis=1), _RELATIVE_GAP
            else:
                values, ylabel = _from_minimum(each, runs[f"{value}_curve"].values, value)
            spent.extend(each.spent(name, x))
            curves.extend(np.where(np.isnan(values), np.inf, values))
        across = np.unique(np.concatenate(spent))
        across = across[np.unique(np.linspace(0, len(across) - 1, _POINTS).round().astype(int))]
        held = [curve[np.searchsorted(own, across, "right") - 1] for own, curve in zip(spent, curves, strict=True)]
        lines[name] = {"x": across} | _band(np.array(held), 0.25 if len(chosen) > 1 else 0)
    framed = [_near(line["y"], line["y"][0]) for line in lines.values()]
    across = np.concatenate([line["x"] for line in lines.values()])
    spread = f"quartiles over {len(chosen)} problems and" if len(chosen) > 1 else "range over"
    content = {"lines": _labelled(lines), "x": style.axis(across, xscale, margin=0)}
    content["y"] = style.axis(np.concatenate(framed), scale, limits)
    return content | {"xlabel": x, "ylabel": ylabel, "note": f"Median and {spread} {chosen.first.seeds}."}


def _trial_values(one: OptimizerResult, setting: str | None) -> tuple[str, np.ndarray] | None:
    """A number that was tuned, by default the step size, with its value in each trial."""
    numbers = [name for name in one.settings if one.tried[name].dtype.kind in "fiu"]
    name = setting or next((name for name in (*_STEP_SIZES, *numbers) if name in numbers), "")
    return (name, one.tried[name].values.reshape(one.trials, -1)[:, 0]) if name in numbers else None


@figure("comparison")
def sensitivity(
    result: Any,
    *,
    setting: Label | None = None,
    problem: Label | None = None,
    tau: Tau | None = None,
    scale: Scale | None = None,
    limits: Interval | None = None,
) -> Content:
    """Each trial's score against its step size, or another `setting`; over several problems, the share solved.

    An optimizer that does not tune it is a level line, at its best.
    """
    chosen, lines = _chosen(result, problem), {}
    first, tau = chosen.first, tau or chosen.first.tau or TAU
    tuned = {name: found for name, one in first.results.items() if (found := _trial_values(one, setting))}
    if not tuned:
        raise UnsuitableError(f"no optimizer was tuned over {setting or 'a number'}; give one a range")
    x = style.axis(np.concatenate([values for _, values in tuned.values()]), None, margin=0.02)
    for name, one in first.results.items():
        if len(chosen) == 1:
            scores, ylabel = _from_minimum(first, one.trial_scores, first.by)
            line = _band(scores.T)
        else:
            solved = [each.gaps(each.results[name].tried)[:, -1] <= tau for each in chosen.values()]
            line = {"y": np.reshape(solved, (len(chosen), one.trials, -1)).mean(axis=(0, 2))}
        if name in tuned:
            order = np.argsort(tuned[name][1], kind="stable")
            line = {key: values[order] for key, values in (line | {"x": tuned[name][1]}).items()}
            lines[name] = line | {"look": {"marker": "o", "ms": 3}}
        else:
            level = line["y"].max() if len(chosen) > 1 or first.highest else line["y"].min()
            lines[name] = {"x": np.array(x[:2]), "y": np.full(2, level)}
    content: Content = {
        "lines": _labelled(lines),
        "x": x,
        "xlabel": " or ".join(dict.fromkeys(key for key, _ in tuned.values())),
    }
    if len(chosen) > 1:
        note = f"{len(chosen)} problems. Solved: f − f* ≤ {style.number(tau)}·(f₀ − f*) at the end."
        return content | {"y": _SHARES, "ylabel": "share of runs solved", "note": note}
    framed = np.concatenate([lines[name]["y"] for name in tuned])
    if first.by == "loss":
        start = _from_minimum(first, first.standings[0].tried["loss_curve"].values[:, 0], "loss")[0]
        framed = _near(framed, float(np.max(start)))
    low, high, is_log = style.axis(framed, scale, limits)
    note = "Median and range over the seeds of tuning."
    for name, line in lines.items():
        if name not in tuned and not low <= line["y"][0] <= high:
            note += f" {style.with_math(str(name))} is {'below' if line['y'][0] < low else 'above'} the frame."
    return content | {"y": [low, high, is_log], "ylabel": f"final {ylabel}", "note": note}


@figure("comparison")
def rank_by_budget(result: Any, *, problem: Label | None = None, xscale: Scale = "linear") -> Content:
    """Each optimizer's expected rank had it been given fewer trials, drawn at random from those that it had."""
    chosen, ranks = _chosen(result, problem), []
    for each in chosen.values():
        ranks.append(profiles.ranks_by_trials([each.merits(one.trial_scores) for one in each.results.values()]))
    means = np.mean(ranks, axis=0)
    if means.shape[1] < 2:
        raise UnsuitableError("no optimizer had more than one trial; give one a range")
    trials = np.arange(1, means.shape[1] + 1)
    lines = {name: {"x": trials, "y": mean} for name, mean in zip(chosen.first.results, means, strict=True)}
    note = "Over random orders of the trials" + (f", and {len(chosen)} problems." if len(chosen) > 1 else ".")
    content = {"lines": _labelled(lines), "x": [1, len(trials), xscale == "log"], "y": [len(lines) + 0.2, 0.8, False]}
    return content | {"xlabel": "trials", "ylabel": f"mean rank by {chosen.first.by}", "note": note, "is_whole": True}
