"""Keeps compiled code from one command to the next, through JAX's own cache."""

import hashlib
import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_MAX_BYTES = 64 * 2**20


def keep_compiled_code() -> None:
    """Call before JAX is imported. JAX files each program under its own version, the device and the program's text."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):  # with no home or no room, everything is compiled again
        folder = user_cache_path("jaxgd", appauthor=False) / f"compiled-{_processor()}"
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        # What is in there gets run, and may hold the constants of a user's loss.
        if _is_ours(folder.parent, but=0o022) and _is_ours(folder, but=0o077):
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache|Cache value for")
            os.environ.update(
                JAX_COMPILATION_CACHE_DIR=str(folder),
                JAX_COMPILATION_CACHE_MAX_SIZE=str(_MAX_BYTES),
                JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
                JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES="none",  # which the limit would not cover
            )


def _is_ours(folder: Path, but: int) -> bool:
    """Whether this user owns it, and nobody else has the permissions `but`."""
    found = folder.stat()
    return os.name != "posix" or (found.st_uid == os.geteuid() and not found.st_mode & but)


def _processor() -> str:
    """Machines that share a home folder must not run each other's machine code."""
    info = Path("/proc/cpuinfo")
    traits = re.findall(r"^(?:flags|Features|model name|CPU part)\b.*", info.read_text() if info.exists() else "", re.M)
    return hashlib.sha256(ascii([platform.machine(), sorted({*traits}) or platform.node()]).encode()).hexdigest()[:12]
