import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("JAXGD_REFERENCE_DATA")
    if not folder:
        pytest.skip("set JAXGD_REFERENCE_DATA to the folder of public reference files")
    return Path(folder).resolve()
