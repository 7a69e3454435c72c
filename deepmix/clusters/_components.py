"""The mixture that clusters are made from: as many components as BIC wants, in any units."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from deepmix.mixture import GaussianMixture, StudentMixture
from deepmix.selection import MixtureSearch
from deepmix.selection.internal import Model, fit_to, point_masses, rows_of
from deepmix.tables import TableMixture

_SEARCHED = 9  # Sizes up to this try every family.
_GROWTH, _PATIENCE = 1.35, 2  # Larger ones grow by this factor, until so many in a row fail.
_CHEAP = 40_000  # rows times components, under which a size is tried however the last ones did
_TOL = 0.004  # of those. Further iterations move rows within a cluster.
_MAX_COMPONENTS = 250
_UNIT_FREE = ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")


class _Search(MixtureSearch):
    def _models(self, n: int, d: int, common: dict[str, Any]) -> list[Model]:
        models = super()._models(n, d, common)
        flat = (model for model in models if model.shares_starts)
        return [m for m in flat if d == 1 or m.has_factors or m.name[-3:] in _UNIT_FREE]

    def _is_plain(self, sample: np.ndarray) -> bool:
        """A few readings at the end of an instrument's range belong with their neighbours."""
        return max(point_masses(sample), default=0.0) < 1 / 3


def fit_components(
    X: Any, weights: np.ndarray | None, sampled: np.ndarray, least: int, settings: dict[str, Any]
) -> Any:
    """A fitted mixture of at ``least`` so many components. Large ones see the ``sampled`` rows."""
    sizes = range(least, max(least, _SEARCHED) + 1)
    with warnings.catch_warnings():  # A larger size may well stop early, or have a small component.
        warnings.simplefilter("ignore", ConvergenceWarning)
        search = _Search(sizes, **settings).fit(X, sample_weight=weights)
        best = search.best_estimator_
        templates = _templates(best)
        if search.n_components_ < sizes[-1] - 1:
            # BIC can rise with the size, and fall again once components are short enough to follow
            # a curve. That takes full ones, and more rows than those have parameters.
            if sampled.sum() < sizes[-1] * (X.shape[1] + 1) ** 2:
                return best
            templates = templates[-1:]
        X, weights = rows_of(X, sampled), None if weights is None else weights[sampled]
        grown = [_grow(template, X, weights, sizes[-1]) for template in templates]
    return min([best, *filter(None, grown)], key=lambda model: _bic(model, X, weights))


def _templates(best: Any) -> list[Any]:
    """Its own kind, and full Gaussians, which follow a curve best."""
    own = best.estimator if isinstance(best, TableMixture) else clone(best)
    if getattr(own, "fixed", ()):  # It has no numbers, so there is no shape to follow.
        return []
    kinds = [own]
    if isinstance(own, StudentMixture) or own.get_params().get("covariance_type") != "VVV":
        shared = {name: getattr(own, name) for name in ("reg_covar", "random_state", "n_jobs")}
        kinds += [GaussianMixture(**shared)] * (own.get_params().get("n_factors") is None)
    kinds = [clone(kind).set_params(tol=_TOL) for kind in kinds]
    if isinstance(best, TableMixture):
        return [clone(best).set_params(estimator=kind) for kind in kinds]
    return kinds


def _grow(template: Any, X: Any, weights: np.ndarray | None, k: int) -> Any:
    name = "estimator__n_components" if isinstance(template, TableMixture) else "n_components"
    best, least, misses = None, np.inf, 0
    while (k := round(_GROWTH * k)) <= min(_MAX_COMPONENTS, len(X) / 5):
        if misses >= _PATIENCE and k * len(X) > _CHEAP:
            break
        model = fit_to(clone(template).set_params(**{name: k}), X, weights)
        bic = _bic(model, X, weights)
        best, least, misses = (model, bic, 0) if bic < least else (best, least, misses + 1)
    return best


def _bic(model: Any, X: Any, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(model.bic(X))
    scores, weights = model.score_samples(X), weights / min(1.0, weights.mean())
    n_parameters = model.aic(X) / 2 + scores.sum()
    return float(n_parameters * np.log(weights.sum()) - 2 * weights @ scores)
