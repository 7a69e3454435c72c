"""Choose a deep model's structure by held-out likelihood, on a table where depth wins."""

import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from deepmix import DeepGaussianMixture, StudentMixture
from deepmix.patches import sample_patches

# Each row is 35 neighbouring readings, which vary together in many different ways.
X = sample_patches(load_sample_image("china.jpg"), 3000, patch_size=6, random_state=0)
split, settings = ShuffleSplit(1, test_size=0.3, random_state=0), {"tol": 0.03, "random_state": 0}

flat = GridSearchCV(StudentMixture(**settings), {"n_components": [1, 2, 4]}, cv=split).fit(X)
print(f"Flat: {flat.best_params_}, {flat.best_score_:.2f} nats a row")

# The guide's grid, with one model that has a lower layer too.
n, d = X.shape
sizes = [(k,) for k in (1, 2, 4, 8, 32, 128) if k == 1 or 10 * k * d <= n]
template = DeepGaussianMixture(n_diagonals=32, n_scales=4, **settings)
deep = GridSearchCV(template, {"layer_sizes": [*sizes, (2, 2)]}, cv=split).fit(X)
print(f"Deep: {deep.best_params_}, {deep.best_score_:.2f} nats a row")
print("Every score:", np.round(deep.cv_results_["mean_test_score"], 2))
