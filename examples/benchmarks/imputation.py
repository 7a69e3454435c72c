"""GaussianMixture.impute beside scikit-learn's imputers, on its real tables with 10% removed.

python examples/benchmarks/imputation.py
"""

import numpy as np
from common import Table, timed
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold

from deepmix import GaussianMixture


def by_mixture(X):
    """The size and the regulariser are chosen by likelihood on the incomplete table itself."""
    grid = {"n_components": [1, 2, 3, 5], "reg_covar": [0.001, 0.01, 0.1]}
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(GaussianMixture(random_state=0), grid, cv=folds).fit(X)
    return search.best_estimator_.impute(X)


METHODS = {
    "GaussianMixture": by_mixture,
    "IterativeImputer": IterativeImputer(random_state=0).fit_transform,
    "KNNImputer": KNNImputer().fit_transform,
    "column mean": SimpleImputer().fit_transform,
}

table = Table("root mean squared error (seconds)", *METHODS)
for name in ["iris", "wine", "diabetes", "breast_cancer"]:
    X = getattr(datasets, f"load_{name}")().data
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    holes = [np.random.default_rng(seed).random(X.shape) < 0.1 for seed in range(3)]
    cells = []
    for method in METHODS.values():
        seconds, errors = timed(
            lambda f=method, X=X, holes=holes: [(f(np.where(h, np.nan, X)) - X)[h] for h in holes]
        )
        cells.append(f"{np.sqrt(np.mean(np.concatenate(errors) ** 2)):.3f} ({seconds / 3:.2f})")
    table.add(name, *cells)
