"""One run, sweep or comparison of a config, as checked work for the layers below."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxgd import usercode
from jaxgd.api.compare import prepare_comparison
from jaxgd.api.descend import prepare_run
from jaxgd.api.sweep import prepare_sweep
from jaxgd.errors import InputError, unknown
from jaxgd.execution.execute import Progress
from jaxgd.execution.options import Options
from jaxgd.experiment.blackboard import MOST_FIRST_STEPS
from jaxgd.experiment.config import PRESENTATION, Config
from jaxgd.experiment.options import OPTIONS, checked
from jaxgd.experiment.problem import Setup
from jaxgd.experiment.settings import Settings, head, located, within
from jaxgd.optimizers import catalogue
from jaxgd.usercode import Load
from jaxgd.validation import check_int

_SHARED = ("init", "metrics", "problem", "chain")
_OPTIONS = [key for options in OPTIONS.values() for key in options]
_TOP_LEVEL = [*_SHARED, *_OPTIONS, *OPTIONS, *PRESENTATION, "description", "optimizer", "learning_rate"]


@dataclass(frozen=True)
class Section:
    kind: str
    name: str
    settings: Settings  # its own, and the defaults that it takes
    inherited: frozenset[str]
    keys: list[str]  # all that it could take

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(map(head, within("optimizers", self.settings))))


def resolve(config: Config, load: Load) -> list[Section]:
    """Every section with its defaults. A key that nothing takes is refused."""
    parts, failure = [], None
    for kind, name in ((kind, name) for kind, named in config.sections.items() for name in named):
        try:
            with located(f"{kind}.{name}"):
                parts.append(_resolved(config, kind, name, load))
        except InputError as error:
            failure = failure or error
    valid = dict.fromkeys([*(key for part in parts for key in part.keys), *_TOP_LEVEL])
    for key in config.defaults:
        if head(key) not in valid and not any(key in part.settings for part in parts):
            # A misspelt default comes first, as it may be why a section lacks something.
            if "did you mean" in str(typo := unknown("key", head(key), valid)):
                raise typo
            failure = failure or InputError(f"nothing here takes the default {head(key)!r}; leave it out")
    if not any(config.sections.values()):
        raise InputError('there is nothing to do; add a table such as [runs.first] with optimizer = "gd"')
    if failure:
        raise failure
    for key in sorted((config.overridden & config.defaults.keys()).difference(*(part.inherited for part in parts))):
        mend = f"set it for one, as in --set {parts[0].kind}.{parts[0].name}.{key}=…"
        raise InputError(f"--set {key} would change nothing, as it is a default that nothing here takes; {mend}")
    return parts


def _resolved(config: Config, kind: str, name: str, load: Load) -> Section:
    own, settings = config.sections[kind][name], config.resolved(kind, name)
    keys, takes_any = [*OPTIONS[kind], *_SHARED, "optimizers" if kind == "comparisons" else "optimizer"], False
    named = [] if kind == "comparisons" else _optimizers(settings)
    for optimizer in named:
        found = load(optimizer) if usercode.is_reference(optimizer) else optimizer
        takes = catalogue.parameters(catalogue.find("optimizer", found, catalogue.optimizers()))
        keys += takes
        takes_any |= any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    for key in (key for key in own if head(key) not in keys and not takes_any):
        if homes := [other for other, options in OPTIONS.items() if key in options]:
            raise InputError(f"{key} is for {' and '.join(homes)}; leave it out here")
        if key[:1].isdigit():
            raise InputError(f'a name with a dot needs quotes, as in [{kind}."{name}.{head(key)}"]')
        raise unknown("key", head(key), dict.fromkeys(reversed(keys)))
    if not named and kind != "comparisons":
        raise InputError('it has no optimizer; add one, as in optimizer = "gd"')
    taken = {key: value for key, value in settings.items() if head(key) in keys or (takes_any and key not in _OPTIONS)}
    return Section(kind, name, taken, frozenset(taken.keys() - own.keys()), keys)


def _optimizers(settings: Settings) -> list[Any]:
    points = checked(settings, {"points": OPTIONS["sweeps"]["points"]}).get("points", [])
    values = [table["optimizer"] for table in (settings, *points) if "optimizer" in table]
    return [name for value in values for name in (value if isinstance(value, list) else [value])]


def prepare(section: Section, setup: Setup, files: dict[str, Path], client: Any) -> Callable[[Progress | None], Any]:
    """`files` are where a sweep, under "", or each optimizer of a comparison is stored."""
    kind, settings, problem = section.kind, dict(section.settings), setup.problem
    axes = [key for key in ("seed", "batch_size") if kind == "sweeps" and isinstance(settings.get(key), list | dict)]
    options = checked({key: settings.pop(key) for key in OPTIONS[kind] if key in settings.keys() - axes}, OPTIONS[kind])
    for key in (key for key in settings if head(key) in OPTIONS[kind] and key not in axes):
        raise InputError(f"{head(key)} takes one value, so there is no {key}")
    if "steps" not in options:
        raise InputError("it has no steps; add a count, as in steps = 1000")
    options["metrics"] = setup.metrics(within("metrics", settings))
    if usercode.is_reference(settings.get("init")):
        problem = setup.started_by(settings.pop("init"))

    # In a sweep's own table a list is an axis; anywhere else it is a vector to start from.
    starts = {
        key: value
        for key, value in sorted(settings.items(), key=lambda item: len(item[0]))
        if head(key) == "init" and (kind != "sweeps" or (key in section.inherited and not isinstance(value, dict)))
    }
    if kind == "sweeps":  # a start that is more particular than an axis must still win over it
        swept = [key for key in settings if head(key) == "init" and key not in starts]
        starts = {key: value for key, value in starts.items() if not any(within(axis, {key: 0}) for axis in swept)}
    options["init"] = within("init", starts) or None
    settings = {key: value for key, value in settings.items() if key not in starts and head(key) != "metrics"}
    settings = loaded(settings, setup.load)
    for key in (key for key, value in settings.items() if key.endswith("learning_rate") and isinstance(value, str)):
        raise InputError(f"{key} must be a number such as 0.1 or 1e-6, not the text {settings[key]!r:.60}")

    if kind == "runs":
        if isinstance(optimizer := settings.pop("optimizer"), list):
            raise InputError("optimizer is a list, but a single run takes one; use a sweep")
        check_int("first_steps", options.pop("first_steps", 0), 0, MOST_FIRST_STEPS)
        every = options.pop("every", None)
        return prepare_run(problem, optimizer, settings, Options(**options), every)
    if kind == "sweeps":
        options["points"] = loaded(options.get("points"), setup.load)
        return prepare_sweep(
            problem, settings.pop("optimizer", None), settings, store=files[""], client=client, **options
        )
    shared = {key: value for key, value in settings.items() if head(key) != "optimizers"}
    if not all(section.contenders or [""]):
        raise InputError("it has no optimizers; add some, as in optimizers.gd = {learning_rate = {log = [0.01, 1]}}")
    optimizers = {name: shared | within(f"optimizers.{name}", settings) for name in section.contenders}
    for name, own in optimizers.items():
        if own.pop("", {}) != {}:
            raise InputError(f"optimizers.{name} must be a table, as in {{learning_rate = {{log = [0.01, 1]}}}}")
    return prepare_comparison(problem, optimizers, stores=files, client=client, **options)


def loaded(value: Any, load: Load) -> Any:
    if isinstance(value, dict):
        return {key: loaded(part, load) for key, part in value.items()}
    if isinstance(value, list):
        return [loaded(part, load) for part in value]
    return load(value) if usercode.is_reference(value) else value
