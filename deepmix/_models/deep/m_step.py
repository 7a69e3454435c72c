"""The M-step of a Deep GMM, as pure functions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepmix._engine.moments import Moments, diagonals
from deepmix._models.deep.diagonals.fit import (
    DiagonalLoss,
    NodeSums,
    add_expected,
    add_noise,
    move_matrices,
)
from deepmix._models.deep.diagonals.paths import DiagonalMoments
from deepmix._models.deep.e_step import PathStatistics
from deepmix._models.deep.layer_fit import LayerLoss, fit_layers
from deepmix._models.deep.layers import RESERVE, Layers
from deepmix._models.deep.prior import SCALE_SHARE, DeepPrior
from deepmix._spans import spans

_FEW_ROWS = 500  # With more, an E-step costs enough to pay for a finer M-step.
_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e3  # so that none collapses onto a row, or runs off


class Effort(NamedTuple):
    """What an M-step may spend."""

    max_iter: int
    tol: float  # Nats a row: a smaller gain is left to the next EM iteration.
    n_jobs: int | None
    trust: float = 1.0  # the share that it takes of a step that is not sure to gain


def maximise(
    statistics: PathStatistics,
    old: Layers,
    prior: DeepPrior,
    effort: Effort,
    step_size: float,
    inertia: float = 0.0,
) -> tuple[Layers, Layers | None]:
    """The next model; and the part of that move which is sure to gain, where the whole is not.

    ``statistics`` is used up. Below 1, ``step_size`` mixes them with those that ``old`` expects,
    and each top node adds ``inertia`` more rows of its own. The prior then takes the batch's share,
    so that it weighs against all the rows that the model remembers.
    """
    rows, shares = statistics.counts.sum(), old.weights.reshape(old.sizes[0], -1)
    remembered = shares * (rows * (1 - step_size) / step_size)
    held = shares * (inertia / shares.sum(axis=1, keepdims=True))
    if step_size < 1 or inertia:
        statistics = _with_expected_counts(statistics, old, remembered)
        lent = prior.lent.on_stream(rows / (rows / step_size + held.sum()))
        # Inertia already holds each diagonal where it is.
        prior = replace(prior, lent=lent._replace(diagonals=0.0) if inertia else lent)
    counts = statistics.counts.sum(axis=0)
    by_node = counts.reshape(shares.shape)
    weights = _shares(by_node.sum(axis=1), 0)[:, None] * _shares(by_node, prior.path_counts(old)[0])
    scale_extra = prior.pseudo_count(len(old.scales)) * SCALE_SHARE
    symmetry_extra = prior.pseudo_count(len(old.symmetries))
    model = replace(
        old,
        weights=weights.reshape(old.sizes),
        scale_weights=_shares(statistics.scale_counts, scale_extra),
        symmetry_weights=_shares(statistics.counts.sum(axis=1), symmetry_extra),
    )
    if len(old.diagonals) > 1:
        model, sure = _fit_diagonals(
            statistics.moments, old, model, prior, effort, remembered, held
        )
    else:
        _regularise(statistics.moments, prior)
        if step_size < 1 or inertia:
            _add_expected_moments(statistics.moments, old, remembered + held)
        loss = LayerLoss(statistics.moments, counts + held.ravel(), old, prior, effort.n_jobs)
        matrices, biases = fit_layers(loss, effort.max_iter, effort.tol * min(rows, _FEW_ROWS))
        model = replace(model, matrices=matrices, biases=biases)
        sure = model if len(old.scales) > 1 else None
    # Moving the scales together with the matrices is quicker, but not sure to gain.
    return replace(model, scales=_scales(statistics, old)), sure


def _regularise(moments: Moments, prior: DeepPrior) -> None:
    squares, weights = diagonals(moments.scatter), moments.weights[:, None]
    squares[...] = np.maximum(squares, weights * prior.floor) + weights * prior.noise


def _fit_diagonals(
    moments: DiagonalMoments,
    old: Layers,
    model: Layers,
    prior: DeepPrior,
    effort: Effort,
    remembered: np.ndarray,
    held: np.ndarray,
) -> tuple[Layers, Layers | None]:
    """Give the ``model`` its new diagonals, which are sure to gain, and then its new matrices."""
    count = len(old.diagonals)
    add_noise(moments, old, prior.noise_of(old))
    add_expected(moments, old, remembered[:, :, None] * old.diagonals.weights[:, None])
    counts = moments.counts.reshape(old.sizes[0], -1, count).sum(axis=1)
    counts = counts + held.sum(axis=1)[:, None] * old.diagonals.weights
    held = held + 1e-12 * counts.sum()  # With no rows and no prior, a diagonal stays as it is.
    add_expected(moments, old, np.repeat(held[:, :, None] / count, count, axis=2))
    sums = NodeSums(moments, old, prior)
    sure = replace(model, diagonals=sums.diagonals(_shares(counts, prior.pseudo_count(count))))
    loss = DiagonalLoss(moments, sums, prior) if len(old.sizes) > 1 else None
    moved = move_matrices(sure, loss, sums, effort.max_iter, effort.trust)
    return moved.standardised(), sure.standardised()


def _shares(counts: np.ndarray, extra: np.ndarray | float) -> np.ndarray:
    counts = np.maximum(counts + extra, 1e-15 * counts.sum() / counts.size)
    return counts / counts.sum(axis=-1, keepdims=True)


def _scales(statistics: PathStatistics, old: Layers) -> np.ndarray:
    """The matrices correct the overall size at the same time, so that is left out of this move."""
    counts = statistics.scale_counts.sum(axis=0)
    used = (counts > 1e-9 * counts.sum()) & (statistics.scale_distances > 0)
    if used.sum() < 2:
        return old.scales
    moves = np.zeros(len(counts))
    best = np.sqrt(statistics.scale_distances[used] / (old.n_features * counts[used]))
    moves[used] = np.log(best / old.scales[used])
    least = np.where(old.scales >= RESERVE, RESERVE, _LEAST_SCALE)
    return np.clip(old.scales * np.exp(moves - counts @ moves / counts.sum()), least, _MOST_SCALE)


def _add_expected_moments(moments: Moments, model: Layers, counts: np.ndarray) -> None:
    """Add what the model expects of ``counts (N_0, n_lower)`` of each path's own rows."""
    d, top, lower = model.n_features, model.sizes[0], model.lower_matrices
    weights = counts * (model.scale_weights @ model.scales**-2)[:, None]
    means = model.path_means.reshape(top, -1, d)
    for part in spans(top, lower.size):  # In place: the scatter of all paths is large.
        roots = (lower.reshape(-1, d) @ model.matrices[0][part]).reshape(-1, d, d)
        roots *= np.sqrt(counts[part]).reshape(-1, 1, 1)
        expected = Moments(weights[part].ravel(), means[part].reshape(-1, d), roots @ roots.mT)
        span = slice(part.start * len(lower), part.stop * len(lower))
        arrays = moments.weights[span], moments.means[span], moments.scatter[span]
        both = Moments(*arrays) + expected
        arrays[0][:], arrays[1][:], arrays[2][:] = both.weights, both.means, both.scatter


def _with_expected_counts(
    statistics: PathStatistics, model: Layers, counts: np.ndarray
) -> PathStatistics:
    d, scale_counts = model.n_features, counts.sum(axis=1)[:, None] * model.scale_weights
    return replace(
        statistics,
        counts=statistics.counts + model.symmetry_weights[:, None] * counts.ravel(),
        scale_counts=statistics.scale_counts + scale_counts,
        scale_distances=statistics.scale_distances + scale_counts.sum(axis=0) * d * model.scales**2,
    )
