"""The experiments that come with jaxgd."""

from pathlib import Path

from jaxgd.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "experiments"


def experiments() -> dict[str, Path]:
    return {file.stem: file for file in sorted(FOLDER.glob("*.toml"))}


def locate(name_or_file: str | Path) -> Path:
    """A bare name is a bundled experiment; anything else is a file."""
    bundled, file = experiments(), Path(name_or_file)
    if name_or_file in bundled:
        return bundled[str(name_or_file)]
    if file.suffix or len(file.parts) > 1 or file.is_file():
        return file
    if Path(f"{file}.toml").is_file():
        return Path(f"{file}.toml")
    raise InputError(f"{unknown('experiment', str(name_or_file), bundled)} (or give the path of a .toml file)")
