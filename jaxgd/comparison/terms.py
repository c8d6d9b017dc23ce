"""The terms of a comparison, which are the same for every optimizer and problem."""

from typing import Annotated, Any

from pydantic import Field

from jaxgd.api.best import EFFORTS
from jaxgd.errors import InputError, unknown
from jaxgd.execution.options import MOST_STEPS, Options
from jaxgd.validation import Flag, Number, check_int, expected, one_of, validate

TAU = 1e-3
Tau = Annotated[Number, Field(gt=0, lt=1), expected("a share of the first gap to the minimum, between 0 and 1")]
Effort = Annotated[str, one_of("steps", "evaluations", "seconds")]
_Spread = Annotated[Number, Field(ge=0), expected("a relative spread, such as 0.1")]
_MOST_RUNS, _MOST_SEEDS = 100_000, 1000


class Terms:
    """The keywords of `compare`, checked. `options` are those for `sweep`."""

    def __init__(
        self,
        *,
        evaluations: int | None = None,
        budget: int = 32,
        seeds: int = 5,
        final_seeds: int = 0,
        random_starts: float = 0,
        by: str = "loss",
        highest: bool | None = None,
        tau: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        lengths = {"steps": options.get("steps"), "epochs": options.get("epochs"), "evaluations": evaluations}
        if len(given := [name for name, length in lengths.items() if length is not None]) != 1:
            found = f"not {' and '.join(given)}" if given else "as in steps = 1000"
            raise InputError(f"give each run a length in one of steps, epochs and evaluations, {found}")
        self.length = f"{validate(given[0], lengths[given[0]], Number):,.10g} {given[0]}"
        self.evaluations = None if evaluations is None else check_int("evaluations", evaluations, 1, MOST_STEPS)

        seed, seeds = check_int("seed", seed), check_int("seeds", seeds, 1, _MOST_SEEDS)
        final_seeds = check_int("final_seeds", 0 if final_seeds is None else final_seeds, 0, _MOST_SEEDS)
        self.seeds, self.final_seeds = range(seed, seed + seeds), range(seed + seeds, seed + seeds + final_seeds)
        self.trials = check_int("budget", budget, 1, _MOST_RUNS // seeds)
        self.random_starts = validate("random_starts", random_starts, _Spread)

        if by not in (results := ["loss", *EFFORTS, *Options(0, metrics=options.get("metrics")).metrics]):
            raise InputError(f"by: {unknown('result', by, results)}")
        if by in EFFORTS and options.get("tolerance") is None:
            raise InputError(f"to rank by {by}, give a tolerance at which runs stop")
        if tau is None and by not in EFFORTS:  # ranked by effort, solving is meeting the tolerance
            tau = TAU
        self.by, self.options = by, options
        self.tau = None if tau is None else validate("tau", tau, Tau)
        self.highest = None if highest is None else validate("highest", highest, Flag)
