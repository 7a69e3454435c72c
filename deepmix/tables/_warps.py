"""A monotone map for each number, learned by EM together with a small Gaussian mixture.

A map's slope is positive, linear between its knots, and constant outside them.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from deepmix._engine.driver import Expected, Limits, Steps, fit
from deepmix._models.flat.student import free_model
from deepmix._models.start.sample import one_hot
from deepmix._models.table import Table
from deepmix.mixture.internal import estimator_around
from deepmix.tables._columns import Column
from deepmix.tables._heaps import Heaps

N_KNOTS = 16
_MAX_ROWS = 20_000
_LIMITS = Limits(max_iter=12, tol=0.0)
_M_STEP_ITERATIONS = 8
_STIFFNESS = 4.0  # the precision of a prior on each change of the log of a slope
_MOST_COMPONENTS, _ROWS_EACH = 24, 40  # The latter is for each column.
_RIDGE = 1e-5  # added to the variances of warped columns, whose own are 1


@dataclass(frozen=True)
class Warp:
    knots: np.ndarray  # rising
    slopes: np.ndarray  # at the knots
    heaps: Heaps = field(default_factory=Heaps)  # which comes first

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped values, and the logs of the slopes there."""
        x, first_slopes = self.heaps(x)
        below = (np.searchsorted(self.knots, x, "right") - 1).clip(0)
        slopes = np.interp(x, self.knots, self.slopes)
        rises = (x - self.knots[below]) * (self.slopes[below] + slopes) / 2
        return self._heights()[below] + rises, np.log(slopes * first_slopes)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        heights = self._heights()
        below = (np.searchsorted(heights, y, "right") - 1).clip(0)
        # The square of the slope is linear in the height.
        slopes = np.sqrt(np.interp(y, heights, self.slopes**2))
        runs = 2 * (y - heights[below]) / (self.slopes[below] + slopes)
        return self.heaps.inverse(self.knots[below] + runs)

    def _heights(self) -> np.ndarray:
        rises = np.diff(self.knots) * (self.slopes[1:] + self.slopes[:-1]) / 2
        return np.append(0.0, np.cumsum(rises))


def warped(warps: list[Warp], coded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coded rows with their numbers warped, and the log of each row's Jacobian."""
    coded, jacobians = coded.copy(), np.zeros(len(coded))
    for place, warp in enumerate(warps):
        coded[:, place], logs = warp(coded[:, place])
        jacobians += np.nan_to_num(logs)
    return coded, jacobians


def learn_warps(
    X: np.ndarray,
    columns: list[Column],
    weights: np.ndarray | None,
    most: int,
    rng: np.random.Generator,
) -> list[Warp]:
    """From these columns' numbers, spread over their cells. NaN is missing.

    The mixture has at ``most`` so many components: a larger one would keep some of the skew.
    """
    rows = rng.permutation(len(X))[:_MAX_ROWS]
    X = X[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows] / weights[rows].mean()
    heaps = [Heaps.of(x[~np.isnan(x)], c.step, c.anchor) for x, c in zip(X.T, columns, strict=True)]
    X = np.column_stack([own(x)[0] for own, x in zip(heaps, X.T, strict=True)])
    steps = _WarpSteps(X, weights, min(most, _MOST_COMPONENTS), rng)
    warps = steps.warps(fit(steps, _LIMITS).model.logs)
    return [replace(warp, heaps=own) for warp, own in zip(warps, heaps, strict=True)]


class _Model(NamedTuple):
    logs: np.ndarray  # (d, N_KNOTS): of the slopes, for standardised columns
    mixture: Any


class _WarpSteps(Steps[_Model]):
    """A missing value is drawn in each E-step, as in stochastic EM."""

    def __init__(
        self, X: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
    ) -> None:
        self.most = most
        self.X, self.weights, self.rng, self.known = X, weights, rng, ~np.isnan(X)
        self.knots = np.array([_knots(column[~np.isnan(column)]) for column in X.T])
        self.units = self.knots[:, -3] - self.knots[:, 2]
        # A warp is linear in its slopes. These are its values, and its slope, for each one alone.
        self.bases = np.zeros((2, X.shape[1], len(X), N_KNOTS))
        for place, knots in enumerate(self.knots / self.units[:, None]):
            x = X[self.known[:, place], place] / self.units[place]
            for knot, alone in enumerate(np.eye(N_KNOTS) + 1e-300):
                values, logs = Warp(knots, alone)(x)
                self.bases[:, place, self.known[:, place], knot] = (
                    values,
                    np.exp(logs) * (logs > -99),
                )

    def warps(self, logs: np.ndarray) -> list[Warp]:
        return list(map(Warp, self.knots, np.exp(logs) / self.units[:, None]))

    def start(self) -> _Model:
        """Each warp starts halfway to the one that would make its column Gaussian."""
        n, d = self.X.shape
        logs = -0.5 * np.log(np.gradient(self.knots, axis=1) / self.units[:, None])
        logs = self._normalised(logs)
        k = int(np.clip(n // (_ROWS_EACH * (d + 2)), 1, self.most))
        table = Table.of(self._values(logs), self.weights, k, int(self.rng.integers(2**31)), 1, ())
        labels = table.starts.k_means(k, most_runs=1)
        moments = table.sample.moments(one_hot(labels, k), diagonal=False)
        return _Model(logs, _mixture(moments.weights, moments.means, moments.scatter))

    def expect(self, model: _Model, carried: Any = None) -> Expected:
        Y = self._values(model.logs)
        if not self.known.all():
            Y = model.mixture.impute(Y, sample=True, random_state=int(self.rng.integers(2**31)))
        objective = model.mixture.score(Y) + self._jacobian(model.logs)[0] / len(Y)
        return Expected((Y, model.mixture.predict_proba(Y) * self.weights[:, None]), objective)

    def maximise(self, model: _Model, statistics: Any, step_size: float) -> _Model:
        """The best means and covariances for given warps have a closed form, so L-BFGS-B descends a
        loss of the slopes alone."""
        drawn, posteriors = statistics
        members = [np.flatnonzero(column > 1e-3) for column in posteriors.T]
        parts = [(rows, posteriors[rows, j]) for j, rows in enumerate(members) if len(rows)]
        counts = np.array([shares.sum() for _, shares in parts])

        def moments(logs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
            Y = np.where(self.known, self._values(logs), drawn)
            means = np.array([shares @ Y[rows] for rows, shares in parts]) / counts[:, None]
            residuals = [Y[rows] - mean for (rows, _), mean in zip(parts, means, strict=True)]
            pulls = [r * shares[:, None] for r, (_, shares) in zip(residuals, parts, strict=True)]
            return means, pulls, np.array([p.T @ r for p, r in zip(pulls, residuals, strict=True)])

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logs = flat.reshape(model.logs.shape)
            _, pulls, scatter = moments(logs)
            covariances = _covariances(counts, scatter)
            by_row = np.zeros(drawn.shape)
            for (rows, _), pull, precision in zip(
                parts, pulls, np.linalg.inv(covariances), strict=True
            ):
                by_row[rows] += pull @ precision
            jacobian, of_jacobian = self._jacobian(logs)
            changes = np.diff(logs, axis=1)
            value = counts @ np.linalg.slogdet(covariances)[1] / 2 - jacobian
            value += _STIFFNESS / 2 * (changes**2).sum()
            gradient = np.exp(logs) * ((by_row.T[:, None] @ self.bases[0])[:, 0] - of_jacobian)
            gradient -= _STIFFNESS * np.diff(changes, axis=1, prepend=0, append=0)
            return value, gradient.ravel()

        options = {"maxiter": _M_STEP_ITERATIONS}
        bounds = [(value - 2, value + 2) for value in model.logs.ravel()]
        found = minimize(
            loss, model.logs.ravel(), method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        logs = found.x.reshape(model.logs.shape)
        # The loss hardly depends on a column's scale, which would drift.
        normalised = self._normalised(logs)
        drawn, logs = drawn * np.exp(normalised - logs)[:, 0], normalised
        means, _, scatter = moments(logs)
        return _Model(logs, _mixture(counts, means, scatter))

    def _values(self, logs: np.ndarray) -> np.ndarray:
        return np.where(self.known, (self.bases[0] @ np.exp(logs)[:, :, None])[:, :, 0].T, np.nan)

    def _jacobian(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed logs of the slopes at the rows, and its gradient in the slopes."""
        slopes = np.where(self.known.T, (self.bases[1] @ np.exp(logs)[:, :, None])[:, :, 0], 1.0)
        gradient = ((self.weights / slopes)[:, None] @ self.bases[1])[:, 0]
        return float(np.log(slopes).sum(axis=0) @ self.weights), gradient

    def _normalised(self, logs: np.ndarray) -> np.ndarray:
        deviations = np.ma.masked_invalid(self._values(logs)).std(axis=0).filled(1)
        return logs - np.log(np.where(deviations > 0, deviations, 1.0))[:, None]


def _knots(values: np.ndarray) -> np.ndarray:
    """Quantiles that reach well into the tails, where a skewed column bends."""
    reach = ndtri(1 - min(2 / max(len(values), 1), 0.2)).clip(max=3.0)
    knots = np.quantile(values if len(values) else [0.0], ndtr(np.linspace(-reach, reach, N_KNOTS)))
    least = 1e-6 * (np.ptp(knots) or abs(knots[0]) or 1.0)
    return knots[0] + np.append(0, np.cumsum(np.maximum(np.diff(knots), least)))


def _covariances(counts: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """A little scatter is added, so that few rows or a copied column leave them sound."""
    added = (0.1 + _RIDGE * counts)[:, None, None] * np.eye(scatter.shape[1])
    return (scatter + added) / counts[:, None, None]


def _mixture(counts: np.ndarray, means: np.ndarray, scatter: np.ndarray) -> Any:
    used = counts > 0
    covariances = _covariances(counts[used], scatter[used])
    return estimator_around(free_model(counts[used] / counts.sum(), means[used], covariances, None))
