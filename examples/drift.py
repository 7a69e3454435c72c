"""Test whether this month's bookings are like last month's, and draw what changed.

    python examples/drift.py

The bookings are made up. In the second month, prices rise by 30%, a new channel opens, and some
guests' ages go unrecorded.
"""

import numpy as np
import pandas as pd

from deepmix import drift_test, plot

random = np.random.default_rng(0)


def bookings(n):
    holiday = random.random(n) < 0.4
    agent = random.random(n) < np.where(holiday, 0.6, 0.1)
    return pd.DataFrame(
        {
            "price": random.lognormal(np.where(holiday, 4.8, 4.5), 0.2).round(2),
            "nights": 1 + random.poisson(np.where(holiday, 5, 1)),
            "days ahead": random.gamma(2, np.where(holiday, 45, 6)).round(),
            "guests": 1 + random.binomial(3, np.where(holiday, 0.5, 0.1)),
            "age": random.normal(45, 12, n).clip(18).round(),
            "channel": np.where(agent, "agent", random.choice(["web", "phone"], n, p=[0.8, 0.2])),
            "meal": random.choice(["none", "breakfast", "half board"], n, p=[0.2, 0.6, 0.2]),
        }
    )


before, after = bookings(2000), bookings(1500)
print(drift_test(before, after, random_state=0).summary(), end="\n\n")

after["price"] *= 1.3
after["channel"] = after["channel"].mask(random.random(1500) < 0.15, "app")
after["age"] = after["age"].mask(random.random(1500) < 0.08)
result = drift_test(before, after, random_state=0)
print(result.summary())
plot.drift(result).figure.savefig("drift.png")
print("Wrote drift.png")
