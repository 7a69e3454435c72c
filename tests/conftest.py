import signal

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

EXPECTED_WARNINGS = {
    "stops_early": r"EM did not converge in max_iter=\d\d? iter",
    "few_rows": r"\d+ of \d+ components have too few rows",
}


def pytest_collection_modifyitems(items):
    """A warning is an error, unless a test's marker says that it provokes that one."""
    for item in items:
        for marker, message in EXPECTED_WARNINGS.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.filterwarnings(f"ignore:{message}"))
