"""Each run, sweep and comparison of a config, with the defaults that it takes."""

from dataclasses import dataclass
from typing import Any

from jaxgd import usercode
from jaxgd.errors import InputError, unknown
from jaxgd.experiment.config.dotted import Settings, head, located, within
from jaxgd.experiment.config.loading import PRESENTATION, Config
from jaxgd.experiment.config.schema import OPTIONS, checked
from jaxgd.optimizers import catalogue
from jaxgd.usercode import Load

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
