"""A budget in evaluations, applied to a sweep's table by means of its curves."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

OUT_OF_BUDGET = "out_of_budget"  # the reason of a run that was cut short
_MOST_UNSPENT = 0.01  # of the budget


def evaluations_curve(table: "xr.Dataset") -> "xr.DataArray":
    """The evaluations up to each kept step. A sweep stores them only where a step can take more than one."""
    if "evaluations_curve" in table:
        return table["evaluations_curve"]
    return table["evaluations"].where(table["evaluations"] < table["step"], table["step"])


def within_budget(table: "xr.Dataset", budget: int | None) -> "xr.Dataset":
    """The runs' results, each as it was at the last saved step that the budget pays for."""
    table = table.drop_vars([name for name in table.data_vars if str(name).partition(".")[0].startswith("params")])
    if budget is None or not (is_over := table["evaluations"] > budget).any():
        return table
    is_paid = evaluations_curve(table) <= budget
    last = is_paid.sum("step") - 1
    cut = table.assign(steps=table["steps"].where(~is_over, table["step"].values[last.values]))
    for name in [name for name in table.data_vars if f"{name}_curve" in table]:
        value = table[f"{name}_curve"].isel(step=last).drop_vars("step")
        cut[name] = table[name].copy(data=value.values)
        cut[f"{name}_curve"] = table[f"{name}_curve"].where(is_paid, value)

    # The status is that of the whole run. It holds at the cut if nothing changed later, or if it had already failed.
    start, end = table["loss_curve"].isel(step=0, drop=True), table["loss"]
    # A loss with a large constant term cannot show that a run had already converged.
    resolution = np.finfo(end.dtype).eps * abs(end) * (table["status"] == "converged")
    is_unchanged = abs(cut["loss"] - end) + resolution <= rounding(end.values, start.values)
    took_all_steps = table["steps"] == table.attrs["steps"]
    had_failed = table["status"].isin(["diverged", "oscillating"]) & ~(cut["loss"] <= start)
    holds = ~is_over | (is_unchanged & took_all_steps & np.isfinite(end)) | had_failed
    return cut.assign(status=cut["status"].where(holds, "slow"), reason=cut["reason"].where(holds, OUT_OF_BUDGET))


def steps_to_save(runs: "xr.Dataset", budget: int) -> np.ndarray:
    """More steps to save, for the runs that `within_budget` would cut well short of what the budget pays for."""
    steps, found = runs["step"].values, []
    is_cut = within_budget(runs, budget)["reason"].values == OUT_OF_BUDGET
    for spent, taken in zip(evaluations_curve(runs).values[is_cut], runs["steps"].values[is_cut], strict=True):
        last = np.searchsorted(spent, budget, "right") - 1
        paid, unpaid = steps[last], min(steps[last + 1], taken)
        if unpaid > paid + 1 and spent[last] < (goal := (1 - _MOST_UNSPENT) * budget):
            guess = np.interp((goal + budget) / 2, spent[last : last + 2], [paid, unpaid])
            halfway = (paid + unpaid) // 2  # bisection, in case it spends unevenly
            found += [np.clip(int(guess), paid + 1, unpaid - 1), halfway]
    return np.unique(np.array(found, int))


def rounding(loss: np.ndarray, start: np.ndarray) -> np.ndarray:
    """How far rounding may move a loss near a minimum. A constant added to the loss cannot make it large."""
    eps = float(np.finfo(start.dtype).eps)
    with np.errstate(all="ignore"):
        fall = abs(start - loss)
        return eps**0.75 * np.minimum(abs(loss), fall) + eps**1.25 * fall  # the second term serves a minimum of 0


def affordable_steps(runs: "xr.Dataset", budget: int) -> int:
    """The steps that the budget pays for if all these runs spend it at one steady rate; else the most that it might."""
    steps, spent = runs["step"].values, evaluations_curve(runs).values
    if np.any(spent != spent[0]) or np.any(runs["steps"] != budget) or spent[0, -1] <= budget:
        return budget
    rate = spent[0, -1] / budget
    ahead = spent[0] - rate * steps
    if np.ptp(ahead) > max(1, budget / 100):
        return budget
    return int(max(steps[spent[0] <= budget][-1], (budget - ahead.max()) // rate))
