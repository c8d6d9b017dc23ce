"""Each run, sweep and comparison of a config, with the defaults that it takes."""

from dataclasses import dataclass
from typing import Any

from jaxgd import usercode
from jaxgd.errors import InputError, located, nearest, unknown
from jaxgd.experiment.config.dotted import DottedTable, head
from jaxgd.experiment.config.loading import PRESENTATION, Config
from jaxgd.experiment.config.schema import SECTIONS, NameList, Points
from jaxgd.names import within
from jaxgd.optimizers import catalogue
from jaxgd.usercode import Load
from jaxgd.validation import validate

_SHARED = ("init", "metrics", "problem", "chain", "step_scale")
_LENGTHS = {"steps", "epochs", "evaluations"}
_OPTIONS = [key for schema in SECTIONS.values() for key in schema.model_fields]
_TOP_LEVEL = [*_SHARED, *_OPTIONS, *SECTIONS, *PRESENTATION, "description", "optimizer", "learning_rate"]


@dataclass(frozen=True)
class Section:
    kind: str
    name: str
    settings: DottedTable  # its own, and the defaults that it takes
    inherited: frozenset[str]
    keys: list[str]  # all that it could take

    @property
    def axes(self) -> list[str]:
        """The settings that a sweep varies: ranges and lists, except a default `init`, where a list is a vector."""
        return [
            key
            for key, value in self.settings.items()
            if self.kind == "sweeps" and isinstance(value, list | dict) and key not in self.vector_starts
        ]

    @property
    def vector_starts(self) -> list[str]:
        return [key for key in sorted(self.inherited) if head(key) == "init" and isinstance(self.settings[key], list)]

    @property
    def optimizer_names(self) -> list[str]:
        return list(dict.fromkeys(map(head, within("optimizers", self.settings))))

    def to_explain(self) -> list[str]:
        """The optimizers that a comparison's `explain` names."""
        return validate("explain", self.settings.get("explain", []), NameList)

    @property
    def has_own_problems(self) -> bool:
        """Whether it is a comparison on several problems, in place of the config's one."""
        return self.kind == "comparisons" and any(head(key) in ("suite", "problems") for key in self.settings)


def resolve(config: Config, load: Load) -> list[Section]:
    """Every section with its defaults. A key that nothing takes is refused."""
    found, failure = [], None
    for kind, named in config.sections.items():
        for name in named:
            try:
                with located(f"{kind}.{name}"):
                    found.append(_resolved(config, kind, name, load))
            except InputError as error:
                failure = failure or error
    valid = dict.fromkeys([*(key for section in found for key in section.keys), *_TOP_LEVEL])
    for key in config.defaults:
        if head(key) not in valid and not any(key in section.settings for section in found):
            # A misspelt default comes first, as it may be why a section lacks something.
            if nearest(head(key), valid):
                raise unknown("key", head(key), valid)
            homes = [kind for kind, named in config.sections.items() if head(key) in named]
            fix = f"write {homes[0]}.{key}" if homes else "leave it out"
            failure = failure or InputError(f"nothing here takes the default {head(key)!r}; {fix}")
    if not any(config.sections.values()):
        raise InputError('there is nothing to do; add a table such as [runs.first] with optimizer = "gd"')
    if failure:
        raise failure
    if unused := (config.overridden & config.defaults.keys()).difference(*(section.inherited for section in found)):
        key = min(unused)
        fix = f"set it for one, as in --set {found[0].kind}.{found[0].name}.{key}=…"
        raise InputError(f"--set {key} would change nothing, as each run sets its own or has no use for it; {fix}")
    return found


def _resolved(config: Config, kind: str, name: str, load: Load) -> Section:
    own, settings = config.sections[kind][name], config.resolved(kind, name)
    keys = [*SECTIONS[kind].model_fields, *_SHARED]
    keys += ["optimizers", "problems"] if kind == "comparisons" else ["optimizer"]
    takes_any = False
    named = [] if kind == "comparisons" else _optimizers(settings)
    for optimizer in named:
        found = load(optimizer) if usercode.is_reference(optimizer) else optimizer
        takes = catalogue.parameters(catalogue.find("optimizer", found, catalogue.optimizers()))
        keys += takes
        takes_any |= any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    keys += [head(key) for key, value in own.items() if value == ""]
    for key in own:
        if takes_any or head(key) in keys:
            continue
        if homes := [other for other, schema in SECTIONS.items() if key in schema.model_fields]:
            raise InputError(f"{key} is for {' and '.join(homes)}; leave it out here")
        if key[:1].isdigit():
            raise InputError(f'a name with a dot needs quotes, as in [{kind}."{name}.{head(key)}"]')
        raise unknown("key", head(key), dict.fromkeys(reversed(keys)))
    if not named and kind != "comparisons":
        raise InputError('it has no optimizer; add one, as in optimizer = "gd"')
    taken = {key: value for key, value in settings.items() if head(key) in keys or (takes_any and key not in _OPTIONS)}
    # A run's length from the section replaces one from `--set`, and that a default one, in whatever unit.
    if length := taken.keys() & _LENGTHS & own.keys() or taken.keys() & _LENGTHS & config.overridden:
        taken = {key: value for key, value in taken.items() if key not in _LENGTHS - length}
    return Section(kind, name, taken, frozenset(taken.keys() - own.keys()), keys)


def _optimizers(settings: DottedTable) -> list[Any]:
    points = validate("points", settings.get("points", []), Points)
    values = [table["optimizer"] for table in (settings, *points) if "optimizer" in table]
    return [name for value in values for name in (value if isinstance(value, list) else [value])]
