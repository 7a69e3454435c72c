"""k-means on rows, with several runs side by side.

scikit-learn's KMeans takes longer for one run on a small table than this does for six. A row ``z``
is held as the column ``(z, 1, |z|^2)`` and a centre ``c`` as ``(-2 c, |c|^2, 1)``, so that their
squared distance is one product.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from deepmix._clustering import lloyd
from deepmix._engine.posteriors import largest
from deepmix._spans import spans

_MAX_ITER = 15
_ROOM = 2**17  # distances in hand at a time, unless that is under 256 rows
_TOL = 3e-4  # of the squared error
_LEAST_ERROR = 1e-4  # of the rows' squared norms, that float32 can resolve


class _Assignment(NamedTuple):
    sums: np.ndarray  # (n_runs * k, d + 2): the weighted sums of each centre's columns
    errors: np.ndarray  # (n_runs,)


def k_means(
    Z: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator, most_runs: int = 6
) -> np.ndarray:
    """The labels from the best of several runs, which are made on a subsample."""
    size = max(2000, 20 * k)
    some = slice(None) if len(Z) <= size else rng.choice(len(Z), size, replace=False)
    points, shares = Z[some], weights[some] / weights[some].sum()
    norms = np.vecdot(points, points)
    n_runs = min(max(2**22 // (points.size * k), 1), most_runs)
    for dtype in (np.float32, np.float64):
        rows = np.empty((len(points), Z.shape[1] + 2), dtype)
        rows[:, :-2], rows[:, -2], rows[:, -1] = points, 1, norms
        centres, errors = _runs(rows, shares.astype(dtype), k, n_runs, rng)
        if errors.min() > _LEAST_ERROR * (shares @ norms):
            break
    # Runs that found the same partition differ by rounding alone: the first of them wins.
    best = int((errors <= errors.min() * (1 + 1e-6)).argmax())
    return nearest(Z, centres[best * k : (best + 1) * k, :-2] / np.float64(-2))


def nearest(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The closest of ``centres (k, d)`` to each row."""
    half_norms, labels = np.vecdot(centres, centres)[:, None] / 2, np.empty(len(Z), np.intp)
    for span in spans(len(Z), min(len(centres), _ROOM // 256), _ROOM):
        labels[span] = largest(centres @ Z[span].T - half_norms)
    return labels


def _runs(
    rows: np.ndarray, shares: np.ndarray, k: int, n_runs: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The centres of each run, one after another, and the runs' errors."""
    columns = np.ascontiguousarray(rows.T)
    weighted = rows * shares[:, None]
    pieces = spans(len(rows), min(n_runs * k, _ROOM // 256), _ROOM)

    def assign(centres: np.ndarray) -> _Assignment:
        sums, errors = np.zeros_like(centres), np.zeros(n_runs, rows.dtype)
        for span in pieces:
            distances = centres @ columns[:, span]
            by_run = distances.reshape(n_runs, k, -1)
            least = by_run.min(axis=1)
            members = (by_run == least[:, None]).reshape(distances.shape)
            sums += members.astype(rows.dtype) @ weighted[span]
            errors += least @ shares[span]
        return _Assignment(sums, errors)

    def update(centres: np.ndarray, assignment: _Assignment) -> np.ndarray:
        sums, counts = assignment.sums[:, :-2], assignment.sums[:, -2:-1]
        np.divide(sums, -0.5 * counts, out=centres[:, :-2], where=counts > 0)
        centres[:, -2] = np.vecdot(centres[:, :-2], centres[:, :-2]) / 4
        return centres

    def converged(previous: _Assignment, assignment: _Assignment) -> bool:
        return bool(assignment.errors.sum() >= (1 - _TOL) * previous.errors.sum())

    seeds = _seeds(rows, columns, shares, k, n_runs, rng)
    centres, assignment = lloyd(seeds, assign, update, _MAX_ITER, converged)
    return centres, assignment.errors


def _seeds(
    rows: np.ndarray, columns: Any, shares: Any, k: int, n_runs: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of a few drawn by squared distance."""
    as_centres = -2 * rows
    as_centres[:, -2], as_centres[:, -1] = rows[:, -1], 1
    draws, runs = rng.random((k, n_runs, 3 + int(2 * math.log(k)))), np.arange(n_runs)
    totals = shares.cumsum()
    chosen = [totals[:-1].searchsorted(draws[0, :, 0] * totals[-1])]
    closest = as_centres[chosen[0]] @ columns
    for uniform in draws[1:]:
        totals = (np.maximum(closest, 0) * shares).cumsum(axis=1)
        targets = uniform.astype(totals.dtype) * totals[:, -1:]
        picks = np.array([t[:-1].searchsorted(u) for t, u in zip(totals, targets, strict=True)])
        distances = (as_centres[picks.ravel()] @ columns).reshape(*picks.shape, -1)
        np.minimum(distances, closest[:, None], out=distances)
        best = (distances @ shares).argmin(axis=1)
        chosen.append(picks[runs, best])
        closest = distances[runs, best]
    return as_centres[np.array(chosen).T.ravel()]
