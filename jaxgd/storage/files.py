"""Puts files on the disk whole, or not at all."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxgd.errors import InputError

FORMAT_VERSION = 2  # of results, reports, saved fits and resolved configs
PathLike = str | os.PathLike[str]
_PLAIN = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$))\w([\w.-]{0,62}\w)?", re.ASCII)


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """A temporary path, with the same suffix, that replaces `path` if the block succeeds. Makes missing folders."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".writing-{os.urandom(6).hex()}{path.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    """Hold the operating system's lock for `path`, which ends with the process. Makes missing folders.

    Raises:
        TimeoutError: If another process holds it for `timeout` seconds.
    """
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock"), timeout=timeout) as lock:
        try:
            yield
        finally:
            with suppress(OSError):  # filelock starts again if the file that it has just locked is gone
                os.unlink(lock.lock_file)


def require_disk(needed: float, path: Path, what: str, fix: str) -> None:
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(f"{what} needs {needed / 1e6:,.1f} MB in {folder}, and {free / 1e6:,.1f} MB is free; {fix}")


def write_file(path: Path, content: bytes) -> Path:
    with atomic(path) as temporary:
        temporary.write_bytes(content)
    return path


def file_name(name: str, siblings: Collection[str] = ()) -> str:
    """A name that is one file of its own on every system, whatever text it comes from.

    >>> file_name("gd_1e-6"), file_name("../up")[:3]
    ('gd_1e-6', 'up-')
    """
    if _PLAIN.fullmatch(name) and all(other == name or other.lower() != name.lower() for other in siblings):
        return name
    words = "_".join(re.findall(r"\w+", name, re.ASCII))[:48] or "unnamed"
    return f"{words}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
