import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def customers():
    """Makes a frame of two kinds of customer, and the kind of each row."""

    def make(n, seed=0):
        rng, owns = np.random.default_rng(seed), np.arange(n) % 2
        income = rng.lognormal(3 + owns, 0.3)
        debt = np.where(rng.random(n) < 0.2 + 0.5 * owns, income * rng.lognormal(1, 0.2, n), 0.0)
        frame = {
            "home": np.where(rng.random(n) < 0.05 + 0.9 * owns, "own", "rent"),
            "income": income,
            "debt": debt,
            "age": np.round(rng.normal(30 + 20 * owns, 3)).astype(int),
        }
        return pd.DataFrame(frame), owns

    return make
