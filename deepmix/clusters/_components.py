"""The mixture that clusters are made from: as many components as BIC wants, in any units."""

from collections.abc import Iterator

import numpy as np
from sklearn.base import clone

from deepmix._models.sizes import best_size
from deepmix._models.table import Table
from deepmix.mixture import GaussianMixture
from deepmix.selection.internal import Candidate, Contest, Criterion, Model

_SEARCHED = 9  # Sizes up to this try every family.
_GROWTH = 1.35  # Larger ones grow by this factor,
_PATIENCE = 1  # until more than so many fail in a row.
_CHEAP = 40_000  # rows times components, under which a size is tried however the last ones did
_TOL = 0.004  # of those. Further iterations move rows within a cluster.
_MAX_COMPONENTS = 250  # It bounds the time of the fits and of the cut.


def searched_sizes(least: int) -> list[int]:
    return list(range(least, max(least, _SEARCHED) + 1))


def fit_components(contest: Contest, sampled: Table, least: int) -> Candidate:
    """A mixture of at ``least`` so many components. Large ones see only the ``sampled`` rows."""
    sizes = searched_sizes(least)
    best = contest.choose(sizes)[0]
    models = _models_to_grow(best)
    if best.k < sizes[-1] - 1:
        # BIC can rise with the size, and fall again once components are short enough to follow
        # a curve. That takes full ones, and more rows than those have parameters.
        d = sampled.rows.n_features + len(sampled.n_levels or ())
        if sampled.n_rows < sizes[-1] * (d + 1) ** 2:
            return best
        models = models[-1:]

    def patience(last: Candidate, _: Candidate) -> float:
        return np.inf if round(_GROWTH * last.k) * sampled.n_rows <= _CHEAP else _PATIENCE

    grown = [best_size(_larger(model, sampled, sizes[-1]), patience) for model in models]
    fitted = [best, *(each for each in grown if each is not None and each.runs)]
    return min(fitted, key=lambda each: each.criteria_on(sampled)["bic"])


def _models_to_grow(best: Candidate) -> list[Model]:
    """Its own kind, and full Gaussians, which follow a curve best."""
    own = best.template
    if getattr(own, "fixed", ()):  # It has no numbers, so there is no shape to follow.
        return []
    templates = [own]
    is_full = isinstance(own, GaussianMixture) and own.covariance_type == "VVV"
    if not (is_full or best.model.has_factors):
        shared = {name: getattr(own, name) for name in ("reg_covar", "random_state", "n_jobs")}
        templates.append(GaussianMixture(**shared))
    return [Model(repr(each), clone(each).set_params(tol=_TOL), False) for each in templates]


def _larger(model: Model, table: Table, k: int) -> Iterator[Candidate]:
    while (k := round(_GROWTH * k)) <= min(_MAX_COMPONENTS, table.n_rows / 5):
        yield Candidate(model, k, Criterion("bic", [table]), None).advance(1)
