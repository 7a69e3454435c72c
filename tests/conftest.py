import math
import signal

import matplotlib
import pytest
from hypothesis import settings

from deepmix._kernels import switch

matplotlib.use("Agg")
# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

EXPECTED_WARNINGS = {
    "stops_early": r"EM did not converge in max_iter=\d\d? iter",
    "at_edge": r"The best number of components",
    "few_rows": r"\d+ of \d+ components have too few rows",
}


@pytest.fixture(scope="session")
def both_ways():
    """Calls a function with every kernel in use and then with none, and gives both results."""

    def call(function):
        results = []
        for least_work in (0, math.inf):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(switch, "LEAST_WORK", least_work)
                results.append(function())
        return tuple(results)

    return call


def pytest_collection_modifyitems(items):
    """A warning is an error, unless a test's marker says that it provokes that one."""
    for item in items:
        for marker, message in EXPECTED_WARNINGS.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.filterwarnings(f"ignore:{message}"))
