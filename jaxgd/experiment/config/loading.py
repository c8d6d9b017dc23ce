"""Reads a TOML config, or a bundled experiment, and applies `--set` to it."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxgd import storage, usercode
from jaxgd.errors import InputError, located, unknown
from jaxgd.experiment.config import dotted
from jaxgd.experiment.config.dotted import DottedTable, dotted_table, head, overlaid
from jaxgd.experiment.config.schema import SECTIONS, DataOptions
from jaxgd.names import join, under, within
from jaxgd.signatures import public
from jaxgd.validation import Flag, validate

MAX_BYTES = 16 * 2**20
_INTEGERS = range(-(2**63), 2**63)
_DEEPEST = 32
PRESENTATION = ("figures", "formats", "dpi", "findings", "explorer")
_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries them inside the package, and a checkout beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "experiments"


@dataclass
class Config:
    """A config's tables under dotted names, in which every file has its full path."""

    name: str
    source: str  # how messages name it
    description: str = ""
    problem: DottedTable = field(default_factory=dict)
    defaults: DottedTable = field(default_factory=dict)
    # By kind ("runs", "sweeps" or "comparisons"), then by name.
    sections: dict[str, dict[str, DottedTable]] = field(default_factory=lambda: {kind: {} for kind in SECTIONS})
    overridden: set[str] = field(default_factory=set)  # the defaults that came from `--set`
    figures: dict[str, DottedTable] | None = None  # by name; None asks for the usual ones
    formats: str | list[str] = "png"
    dpi: int | None = None
    findings: str | None = None  # "file.py:function"
    explorer: bool | None = None  # whether the report holds one

    @property
    def presentation(self) -> dict[str, Any]:
        """What the config says of how to show its results, as TOML holds it."""
        shown = {key: getattr(self, key) for key in PRESENTATION} | ({"figures": False} if self.figures == {} else {})
        return {key: value for key, value in shown.items() if value is not None}

    @property
    def files(self) -> dict[str, bool]:
        """Every file that the config names, and whether it is code."""
        named = sorted(dotted.files([self.problem, self.defaults, self.sections, self.presentation]))
        return dict((x.rpartition(":")[0], True) if usercode.is_reference(x) else (x, False) for x in named)

    def resolved(self, kind: str, name: str) -> DottedTable:
        """One section's settings over the defaults. An empty value leaves its key unset."""
        settings = overlaid(self.defaults, self.sections[kind][name], self.overridden)
        return {key: value for key, value in settings.items() if value != ""}


def bundled() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUNDLED.glob("*.toml"))}


def _locate(name_or_file: str | Path) -> Path:
    """A bare name is a bundled experiment; anything else is a file."""
    known, file = bundled(), Path(name_or_file)
    if name_or_file in known:
        return known[str(name_or_file)]
    if file.suffix or len(file.parts) > 1 or file.is_file():
        return file
    if Path(f"{file}.toml").is_file():
        return Path(f"{file}.toml")
    raise InputError(f"{unknown('experiment', str(name_or_file), known)} (or give the path of a .toml file)")


@public
def load(name_or_file: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Reads a config.

    Args:
        name_or_file: a bundled experiment's name, or a TOML file.
        overrides: `KEY=VALUE` texts, as `--set` takes them.

    Returns:
        The `Config`, for `prepare`.

    >>> from jaxgd import experiment
    >>> experiment.load("linear_regression", ["steps=1000"]).name
    'linear_regression'
    """
    try:
        file = _locate(name_or_file)
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name_or_file}: cannot read it ({error.strerror}); check the path") from None
    with located(name_or_file):
        config = _from_tables(_parsed(content), file.stem, str(name_or_file), file.absolute().parent)
    return overridden(config, overrides)


def overridden(config: Config, overrides: Iterable[str]) -> Config:
    """The config, after each `KEY=VALUE` has been applied to it."""
    for override in overrides:
        with located(f"--set {override:.80}"):
            _override(config, override)
    _give_start_to_own_loss(config)
    return config


def _parsed(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"a config may hold {MAX_BYTES // 2**20} MB; put the data in a file of its own")
    try:
        tables = tomllib.loads(text := content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip() if number else ""
        fix = 'write values as in "gd", 0.5, 1e-6 and true'
        if "\\" in line:
            fix = "write any Windows path with / or in single quotes"
        raise InputError(
            f"it is not valid TOML: {error}" + (f", in `{line:.80}`; {fix}" if "=" in line else "")
        ) from None
    return _bounded(tables)


def _bounded(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise InputError(f"tables and lists may be nested {_DEEPEST} deep; flatten them")
    if isinstance(value, int) and value not in _INTEGERS:
        raise InputError("a whole number must fit in 64 bits; write a large one as in 1e30")
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _bounded(part, depth + 1)
    return value


def _from_tables(tables: dict[str, Any], name: str, source: str, folder: Path) -> Config:
    """A config from parsed TOML, whose files are relative to `folder`."""
    version = _table("provenance", tables.pop("provenance", {})).get("format_version", 0)
    if not isinstance(version, int) or version > storage.FORMAT_VERSION:
        raise InputError(f"its format is version {version}, and this jaxgd reads {storage.FORMAT_VERSION}; upgrade")
    config = Config(name, source, str(tables.pop("description", "")))
    config.problem = dotted_table(_table("problem", tables.pop("problem", {})), folder)
    for key in PRESENTATION:
        if key in tables:
            _present(config, key, tables.pop(key), folder)
    for kind, sections in config.sections.items():
        for title, table in _table(kind, tables.pop(kind, {})).items():
            if not isinstance(table, dict):
                raise InputError(f"{kind}.{title} must be a table; put settings under a name, as in [{kind}.first]")
            for optimizer in _table("optimizers", table.get("optimizers", {})) if kind == "comparisons" else ():
                if head(optimizer) != optimizer:
                    raise InputError(f'{kind}.{title}: give {optimizer!r} a plain name, and optimizer = "{optimizer}"')
            sections[title] = dotted_table(table, folder)
    config.defaults = dotted_table(tables, folder)
    _give_start_to_own_loss(config)
    return config


def _present(config: Config, key: str, value: Any, folder: Path) -> None:
    if key in ("formats", "dpi"):
        setattr(config, key, value)
    elif key == "explorer":
        config.explorer = validate(key, value, Flag)
    elif key == "findings":
        if value is not False and not usercode.is_reference(value):
            raise InputError(f'findings must be "file.py:function" or false, not {value!r:.40}')
        config.findings = dotted_table({key: value}, folder)[key] or None
    elif isinstance(value, bool):
        config.figures = None if value else {}
    else:
        tables = _table(key, value).items()
        config.figures = {name: dotted_table(_table(f"figures.{name}", table), folder) for name, table in tables}


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        example = f"{name}.first" if name in (*SECTIONS, "figures") else name
        raise InputError(f"{name} must be a table, as in [{example}], not {value!r:.40}")
    return value


def _give_start_to_own_loss(config: Config) -> None:
    """The first `init` gives a user's parameters their shapes, which a later scalar then fills."""
    if usercode.is_reference(config.problem.get("kind")) and not within("init", config.problem):
        for table in (config.defaults, *config.sections["runs"].values()):
            if names := [name for name in table if head(name) == "init" and not isinstance(table[name], dict)]:
                config.problem |= {name: table.pop(name) if table is config.defaults else table[name] for name in names}
                return


def _override(config: Config, override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise InputError("write KEY=VALUE, as in steps=1000")
    value, kind = _value(text), head(key)
    if key == "description":
        config.description = text
    elif key in PRESENTATION:
        _present(config, key, value, Path.cwd())
    elif kind == "problem":
        _override_problem(config, dotted_table(_as_table(key, under(kind, key), value), Path.cwd()))
    elif kind in config.sections or kind == "figures":
        sections = config.sections.get(kind, config.figures or {})
        config.figures = sections if kind == "figures" else config.figures
        name, rest = _section(kind, under(kind, key) or "", sections)
        changes = dotted_table(_as_table(key, rest, value), Path.cwd())
        sections[name] = overlaid(sections.get(name, {}), changes)
        # An earlier `--set` of the default is now meant to have no effect here.
        config.overridden -= {default for default in config.overridden if head(default) == head(rest) != "init"}
    elif value == "" and within(key, config.defaults):
        config.defaults = {name: old for name, old in config.defaults.items() if under(key, name) is None}
    else:
        changes = dotted_table({key: value}, Path.cwd())
        config.defaults = overlaid(config.defaults, changes)
        config.overridden |= changes.keys()


def _override_problem(config: Config, changes: DottedTable) -> None:
    # New data replaces the old, whichever way that was given.
    stale = {"x", "y"} if "data" in changes else DataOptions.model_fields if changes.keys() & {"x", "y"} else ()
    config.problem = overlaid({name: old for name, old in config.problem.items() if name not in stale}, changes)
    # A window that was chosen for the old problem would show nothing.
    if config.figures and changes.keys() & {"kind", "data", "x", "y", "standardise"}:
        for name, figure in config.figures.items():
            config.figures[name] = {option: old for option, old in figure.items() if head(option) != "window"}


def _value(text: str) -> Any:
    """TOML, or else a value as Python writes it, such as `.5` or `False`, or else text."""
    try:
        value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
    except (ValueError, RecursionError):
        return float(text) if re.fullmatch(r"[-+]?(\d+\.|\.\d+)(e[-+]?\d+)?", text) else text
    return _bounded(value)


def _as_table(key: str, rest: str | None, value: Any) -> dict[str, Any]:
    if not rest and not isinstance(value, dict):
        raise InputError(f"{key} is a table; name one of its keys, as in {join(key, 'KEY')}=VALUE")
    return {rest: value} if rest else value


def _section(kind: str, key: str, sections: dict[str, DottedTable]) -> tuple[str, str]:
    """The section that `key` begins with, and the rest. Giving an optimizer, a kind or a whole table adds one."""
    for name in sorted(sections, key=len, reverse=True):
        for spelling in (name, f'"{name}"'):
            if key == spelling or key.startswith(f"{spelling}."):
                return name, key[len(spelling) + 1 :]
    name, _, rest = key.partition(".")
    first = "kind" if kind == "figures" else "optimizer"
    if name and not sections and rest not in ("", first):
        raise InputError(f"the config names no {kind}; add this one first, with --set {kind}.{name}.{first}=…")
    if not name or rest not in ("", first):
        raise unknown(kind.removesuffix("s"), name, sections)
    return name, rest
