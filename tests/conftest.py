import os
import signal
from pathlib import Path

import pytest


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
