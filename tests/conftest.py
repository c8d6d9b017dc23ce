import gc
import os
import signal
from pathlib import Path

import pytest

# The tests' own small programs then compile faster. jaxgd's rewritten ones choose their level themselves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")


def pytest_collection_finish():
    """The collector would search the imported libraries and JAX's growing caches thousands of times."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("JAXGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("set JAXGD_REFERENCE_DATA to the folder of public reference files")
    return Path(folder).resolve()


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored, which the processes that tests interrupt would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
