"""Regression by conditioning, where one input has several right answers."""

import numpy as np

from deepmix import GaussianMixture

rng = np.random.default_rng(0)
angle = rng.uniform(0, 2 * np.pi, 3000)
ring = np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.04, (3000, 2))
model = GaussianMixture(16, random_state=0).fit(ring)

for x in (0.0, 0.6, 1.0):
    y = model.condition({0: x})
    low, high = np.quantile(y.sample(5000)[0], [0.25, 0.75])
    print(
        f"x = {x}: mean of y {y.weights_ @ y.means_[:, 0]:+.2f}, quartiles {low:+.2f}, {high:+.2f}"
    )
