"""The command line's entry point. It imports the commands only once Ctrl-C is handled."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import FrameType

from jaxgd.cli import STOPPED

# Imports make some hundred thousand objects and next to no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error already does
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python searches all of JAX for garbage on its way out
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)
    try:
        from jaxgd.cli import cache, commands

        cache.keep_compiled_code()
        try:
            commands.app(prog_name="jaxgd")
        finally:
            print(end="", flush=True)  # so that a failure comes now
    except KeyboardInterrupt:
        print(STOPPED, file=sys.stderr)
        sys.exit(130)
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again on its way out
        if not isinstance(error, BrokenPipeError):
            print(f"jaxgd: {error.filename or 'cannot write the output'}: {error.strerror or error}", file=sys.stderr)
        sys.exit(2)


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Ctrl-C. A compiled library may abort, or carry on, if an exception arrives while it is being imported."""
    if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
        os.write(2, f"{STOPPED}\n".encode())
        os._exit(130)
    raise KeyboardInterrupt
