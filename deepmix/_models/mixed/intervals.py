"""Numbers that are known only to lie in intervals: their probability, and draws within them.

Ends come as an array ``(2, n, d)``. Equal ends are an exact value, and NaN is a missing one.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri_exp

from deepmix._engine.moments import diagonals
from deepmix._engine.rows import Rows
from deepmix._models.flat.model import apply_each
from deepmix._models.flat.student import free_model
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.prediction import draw_places, log_standard
from deepmix._spans import batches
from deepmix._threads import thread_map

_FAR = 20.0  # deviations. An end past this cuts nothing off, and `erfcx` would overflow there.
_NARROW = 1e-4  # deviations. A difference of probabilities would lose its digits.


class Remaining(NamedTuple):
    """What each component says of some columns, given the rest. The last axes are ``(k, n)``."""

    joint: np.ndarray  # log p(component, the rest)
    means: np.ndarray  # (f, k, n)
    covariances: np.ndarray  # (f, f, k, n), or (1, f, k, n) for their diagonals
    dof: np.ndarray | None


def given_intervals(
    model: Any, ends: np.ndarray, order: np.ndarray, free: Any = (), n_jobs: int | None = 1
) -> Remaining:
    """Take a flat model through the columns in ``order``, and describe the ``free`` ones.

    After each interval, the later columns are taken to be Gaussian again, with their exact moments
    (Mendell and Elston, 1974). Each factor is a distribution, so their product sums to 1.
    """
    gaussians = model.gaussians()
    weights, means, covariances = gaussians.flatten(np.append(order, free).astype(np.intp))
    ordered = free_model(weights, means, covariances, gaussians.dof)
    # Rows that begin with as many exact values share a batch, which takes those in one step.
    rows = np.argsort(_n_exact(ends[:, :, order]), kind="stable")
    width = len(model.weights) * max(64, model.covariances[0].size // 4)
    pieces = (ends[:, batch][:, :, order] for batch in batches(rows, width))
    parts = zip(*thread_map(partial(_in_turn, ordered), pieces, n_jobs), strict=True)
    places = np.argsort(rows)
    joined: Any = (None if p[0] is None else np.concatenate(p, -1).take(places, -1) for p in parts)
    return Remaining(*joined)


def _n_exact(ends: np.ndarray) -> np.ndarray:
    """How many exact values each row begins with."""
    return np.logical_and.accumulate(ends[0] == ends[1], axis=1).sum(axis=1)


def _given_exact(model: Any, X: np.ndarray) -> tuple[Remaining, np.ndarray]:
    """The later columns given the first ones, and the squared distances of those. The covariances
    are those of Gaussians, which all rows share."""
    e, roots = X.shape[1], model.roots
    residuals = X.T - model.means[:, :e, None]
    if model.kind.diagonal:
        white = residuals / roots[:, :e, None]
        means = model.means[:, e:, None].repeat(len(X), axis=2)
        covariances = model.covariances[:, e:, None]
    else:
        white = model.whiten()[:, :e, :e] @ residuals
        means = model.means[:, e:, None] + roots[:, e:, :e] @ white
        covariances = roots[:, e:, e:] @ roots[:, e:, e:].mT
    distances = np.einsum("kin,kin->kn", white, white)
    dof = model.dof[:, None] if hasattr(model, "dof") else None
    offsets = np.log(model.weights.clip(1e-300)) - np.log(diagonals(roots)[:, :e]).sum(axis=1)
    joint = offsets[:, None] + log_standard(distances, dof, e)
    dof = None if dof is None else np.broadcast_to(dof + e, joint.shape)
    return Remaining(joint, means.swapaxes(0, 1).copy(), covariances.T[..., None], dof), distances


def _in_turn(model: Any, ends: np.ndarray) -> Remaining:
    """`given_intervals` for one batch, under a model whose columns are in their order."""
    e, diagonal = _n_exact(ends).min(), model.kind.diagonal
    (joint, means, shared, dof), distances = _given_exact(model, ends[0, :, :e])
    m = ends.shape[2] - e

    def spread() -> Any:
        """A Student-t's scale follows its distance so far."""
        return 1.0 if dof is None else np.sqrt((model.dof[:, None] + distances) / dof)

    losses = np.empty((0 if diagonal else m, *means.shape))  # roots of each row's own updates
    for j, (lower, upper) in enumerate(ends[:, :, e:].transpose(2, 0, 1)):
        column = shared[0, j : j + 1] if diagonal else shared[j, j:]
        if j and not diagonal:
            column = column - np.einsum("iakn,ikn->akn", losses[:j, j:], losses[:j, j])
        deviation = np.sqrt(np.maximum(column[0], 1e-14 * shared[0 if diagonal else j, j]))
        scale = deviation * spread()
        logs, shift, learned = within(lower - means[j], upper - lower, scale, dof)
        joint += logs
        shift *= scale / deviation
        if dof is not None:
            dof, distances = dof + learned, distances + shift**2
        if not diagonal:
            root = column[1:] / deviation
            means[j + 1 :] += root * shift
            losses[j, j + 1 :] = root * np.sqrt(learned)
    left = shared[:, m:] if diagonal else shared[m:, m:]
    if not diagonal:
        left = left - np.einsum("iakn,ibkn->abkn", losses[:, m:], losses[:, m:])
    return Remaining(joint, means[m:], left * spread() ** 2 + np.zeros(ends.shape[1]), dof)


def within(start: Any, width: Any, scale: Any, dof: Any) -> tuple[np.ndarray, Any, Any]:
    """For an interval that starts so far from a component's mean: its log-probability, or for no
    width the log-density; its mean, in scales; and the share of the variance that it removes."""
    middle, half = np.broadcast_arrays((start + width / 2) / scale, width / scale / 2)
    wide = (half > _NARROW) & (np.abs(middle) < 1 / _NARROW)
    if wide.all():
        return _within_wide(middle, half, dof)
    known = ~np.isnan(middle)
    logs, shift, learned = np.zeros(middle.shape), np.where(known, middle, 0.0), 1.0 * known
    narrow, cells = known & ~wide, np.where(width > 0, width, 1.0) / scale
    logs[narrow] = log_standard(middle[narrow] ** 2, None if dof is None else dof[narrow])
    np.add(logs, np.log(cells), out=logs, where=narrow)
    found = _within_wide(middle[wide], half[wide], None if dof is None else dof[wide])
    logs[wide], shift[wide], learned[wide] = found
    return logs, shift, learned


def _within_wide(middle: np.ndarray, half: np.ndarray, dof: Any) -> tuple[np.ndarray, Any, Any]:
    low, high = -np.abs(middle) - half, half - np.abs(middle)  # The lower tail keeps its digits.
    a, b = low, np.minimum(high, _FAR)
    ratio = np.exp((b - a) * (b + a) / 2)  # of the densities at the ends
    # The density at the higher end, over the interval's probability.
    pull = np.sqrt(2 / np.pi) / (erfcx(b / -np.sqrt(2)) - ratio * erfcx(a / -np.sqrt(2)))
    mean = (pull * (ratio - 1)).clip(a, b)
    learned = (mean**2 + pull * (b - a * ratio)).clip(0, 1)
    if dof is None:
        logs = log_standard(b**2, None) - np.log(pull)
    else:  # Wallace's normal deviate (1959), as stdtr takes far longer.
        ends = np.array([low, high])
        ends = np.copysign(np.sqrt(dof * np.log1p(ends**2 / dof)), ends)
        below = ndtr(ends * ((8 * dof + 1) / (8 * dof + 3)))
        logs = np.log((below[1] - below[0]).clip(1e-300))
    return logs, -np.sign(middle) * mean, learned


def truncated_normal(lower: np.ndarray, upper: np.ndarray, rng: Any) -> np.ndarray:
    """Standard normal draws, each within its ends."""
    flip = lower > -upper
    low, high = log_ndtr(np.where(flip, -upper, lower)), log_ndtr(np.where(flip, -lower, upper))
    shares = 1 + rng.random(lower.shape) * np.expm1(low - high)
    return (ndtri_exp(high + np.log(shares)) * np.where(flip, -1, 1)).clip(lower, upper)


def redraw(model: MixedModel, rows: Rows, ends: np.ndarray, rng: Any) -> np.ndarray:
    """One sweep of Gibbs sampling, in place: each row's component, which it returns, and then each
    of the row's numbers within its ends."""
    model, (n, d) = model.flattened(), rows.X.shape
    numbers, components = model.numbers, np.empty(n, np.intp)
    precisions = numbers.kind.square(numbers.factors)
    for batch in batches(np.arange(n), max(len(model.weights), d)):
        X, codes = rows.X[batch], None if rows.codes is None else rows.codes[batch]
        posteriors = model.posteriors(Rows(X, allow_nan=True, n_jobs=rows.n_jobs, codes=codes))
        components[batch] = own = draw_places(posteriors, rng)
        means, spread = numbers.means[own], np.ones(len(X))
        residuals, (lower, upper) = np.nan_to_num(X - means), ends[:, batch] - means
        if hasattr(numbers, "dof"):
            if numbers.kind.diagonal:
                white = residuals * numbers.factors[own]
            else:
                white = apply_each(numbers.factors.mT, own, residuals)
            dof = numbers.dof[own]
            spread = np.sqrt((dof + (white**2).sum(axis=1)) / rng.chisquare(dof + d))
        open_ = lower != upper
        lower, upper = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        for j in np.flatnonzero(open_.any(axis=0)):
            at = slice(None) if open_[:, j].all() else np.flatnonzero(open_[:, j])
            precision, centre = precisions[own[at], j], 0.0
            if not numbers.kind.diagonal:
                pull, precision = np.einsum("ni,ni->n", precision, residuals[at]), precision[:, j]
                centre = residuals[at, j] - pull / precision
            scale = spread[at] / np.sqrt(precision)
            low, high = (lower[at, j] - centre) / scale, (upper[at, j] - centre) / scale
            residuals[at, j] = centre + scale * truncated_normal(low, high, rng)
        rows.X[batch] = np.where(open_, means + residuals, X)
    return components
