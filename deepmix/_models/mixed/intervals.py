"""Numbers that are known only to lie in intervals: their probability, and draws within them.

Ends come as an array ``(2, n, d)``. Equal ends are an exact value, and NaN is a missing one.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from deepmix._engine.rows import Rows
from deepmix._models.flat.model import apply_each
from deepmix._models.mixed.categories import batches
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.prediction import draw_places, log_standard

_NARROW = 1e-4  # deviations. A difference of probabilities would lose its digits.


class Remaining(NamedTuple):
    """What each component says of some columns, given the rest. The last axes are ``(k, n)``."""

    joint: np.ndarray  # log p(component, the rest)
    means: np.ndarray  # (f, k, n)
    covariances: np.ndarray  # (f, f, k, n), or (1, f, k, n) for their diagonals
    dof: np.ndarray | None


def given_intervals(model: Any, ends: np.ndarray, order: np.ndarray, free: Any = ()) -> Remaining:
    """Take a flat model through the columns in ``order``, and describe the ``free`` ones.

    After each interval, the later columns are taken to be Gaussian again, with their exact moments
    (Mendell and Elston, 1974). Each factor is a distribution, so their product sums to 1.
    """
    columns, diagonal = np.append(order, free).astype(np.intp), model.kind.diagonal
    (k, n), m, d = (len(model.weights), ends.shape[1]), len(order), len(columns)
    means = np.repeat(model.means.T[columns, :, None], n, axis=2)
    shared = model.covariances.T[columns][..., None]
    shared = shared[None] if diagonal else shared[:, columns]
    joint = np.repeat(np.log(model.weights.clip(1e-300))[:, None], n, axis=1)
    dof = model.dof[:, None] + np.zeros(n) if hasattr(model, "dof") else None
    squares, spread = dof, np.ones(1)  # A Student-t's scale follows its distance so far.
    losses, used = np.empty((0 if diagonal else m, d, k, n)), 0  # roots of each row's own updates
    for j, (lower, upper) in enumerate(ends[:, :, order].transpose(2, 0, 1)):
        column = shared[0, j : j + 1] if diagonal else shared[j, j:]
        if used:
            column = column - np.einsum("iakn,ikn->akn", losses[:used, j:], losses[:used, j])
        deviation = np.sqrt(np.maximum(column[0], 1e-14 * shared[0 if diagonal else j, j]))
        logs, shift, learned = within(lower - means[j], upper - lower, deviation * spread, dof)
        joint += logs
        if dof is not None:
            dof, squares = dof + learned, squares + (shift * spread) ** 2
        if not diagonal:
            root = column / deviation
            means[j:] += root * (shift * spread)
            if used or not (lower == upper).all():
                losses[used, j:], used = root * np.sqrt(learned), used + 1
            else:
                shared[j:, j:] -= root[:, None] * root
        spread = spread if dof is None else np.sqrt(squares / dof)
    left = shared[:, m:] if diagonal else shared[m:, m:]
    left = left - (used and np.einsum("iakn,ibkn->abkn", losses[:used, m:], losses[:used, m:]))
    return Remaining(joint, means[m:], left * spread**2 + np.zeros(n), dof)


def within(start: Any, width: Any, scale: Any, dof: Any) -> tuple[np.ndarray, Any, Any]:
    """For an interval that starts so far from a component's mean: its log-probability, or for no
    width the log-density; its mean, in scales; and the share of the variance that it removes."""
    middle, half = (start + width / 2) / scale, width / scale / 2
    logs = log_standard(middle, dof) + np.log(np.where(width > 0, width, 1.0) / scale)
    learned = np.ones(middle.shape)
    if (wide := (half > _NARROW) & (np.abs(middle) < 1 / _NARROW)).any():
        centre, half = middle[wide], np.broadcast_to(half, wide.shape)[wide]
        ends = -np.abs(centre) + np.array([-half, half])  # The lower tail keeps its digits.
        low, high = log_ndtr(ends)
        inside = high + np.log1p(-np.exp(low - high))
        pulls = np.exp(log_standard(ends, None) - inside)
        mean = (pulls[0] - pulls[1]).clip(*ends)
        learned[wide] = (mean**2 - ends[0] * pulls[0] + ends[1] * pulls[1]).clip(0, 1)
        middle[wide] = -np.sign(centre) * mean
        if dof is not None:  # Wallace's normal deviate (1959), as stdtr takes far longer.
            own = dof[wide]
            ends = np.copysign(np.sqrt(own * np.log1p(ends**2 / own)), ends)
            low, high = ndtr(ends * (8 * own + 1) / (8 * own + 3))
            inside = np.log((high - low).clip(1e-300))
        logs[wide] = inside
    missing = np.isnan(middle)
    logs[missing] = middle[missing] = learned[missing] = 0
    return logs, middle, learned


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
            factors = numbers.factors
            white = (
                residuals * factors[own]
                if numbers.kind.diagonal
                else apply_each(factors.mT, own, residuals)
            )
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
            draws = truncated_normal(
                (lower[at, j] - centre) / scale, (upper[at, j] - centre) / scale, rng
            )
            residuals[at, j] = centre + scale * draws
        rows.X[batch] = np.where(open_, means + residuals, X)
    return components
