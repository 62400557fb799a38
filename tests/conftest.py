import os
import time
from pathlib import Path

import pytest
from hypothesis import settings

# Parallel test workers already use every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# All workers and test runs use one RTL build cache, separate from the user's cache.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".rtl_cache")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_state(tmp_path_factory):
    """No test reads or writes the user's own keys or calibrations."""
    directory = tmp_path_factory.mktemp("user")
    os.environ["CIMCS_STATE"] = str(directory / "state")
    os.environ["CIMCS_KEYS"] = str(directory / "client.key")


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets that are not part of the repository: see docs/benchmarks.md."""
    directory = Path(os.environ.get("CIMCS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public data sets were not found; set CIMCS_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition, timeout_s=60.0):
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline, f"condition still false after timeout_s={timeout_s}"
            time.sleep(0.01)

    return poll_condition
