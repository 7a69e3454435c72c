"""Choose layer sizes by held-out likelihood, and a flat mixture by BIC."""

from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV

from deepmix import DeepGaussianMixture, GaussianMixture

X, _ = make_moons(1500, noise=0.08, random_state=0)

grid = {"layer_sizes": [(2,), (6,), (3, 2), (6, 2)]}
search = GridSearchCV(DeepGaussianMixture(random_state=0), grid, n_jobs=2).fit(X)
print(f"By likelihood: {search.best_params_}, {search.best_score_:.3f} nats a row")

# BIC is meant for the training rows, so one "split" both trains and scores on all of them.
everything = [(range(len(X)), range(len(X)))]
search = GridSearchCV(
    GaussianMixture(random_state=0),
    {"n_components": [2, 4, 8, 12, 24], "covariance_type": ["full", "diag"]},
    scoring=lambda model, rows: -model.bic(rows),
    cv=everything,
).fit(X)
print(f"By BIC: {search.best_params_}, {-search.best_score_:.0f}")
