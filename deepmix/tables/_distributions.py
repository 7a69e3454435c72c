"""What `TableMixture.predict_column` gives: a distribution over levels, or over numbers."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.utils import check_random_state

from deepmix._frames.reading import Values
from deepmix._frames.writing import natural
from deepmix._models.mixed.intervals import within
from deepmix._models.mixed.prediction import Conditionals, draw_places, log_standard
from deepmix._spans import batches
from deepmix.mixture import ColumnDistribution
from deepmix.tables._columns import Column

_NODES = np.sinh(np.linspace(-2.5, 2.5, 48))  # in deviations, closest near the mean


class CategoryDistribution:
    """The distribution of a categorical column in each of ``n`` rows, from ``predict_column``.

    Attributes
    ----------
    levels : ndarray of shape (n_levels,)
        Those that training saw.

    References
    ----------
    Hunt and Jorgensen, "Mixture model clustering using the MULTIMIX program", 1999.

    Examples
    --------
    >>> from deepmix import TableMixture
    >>> rows = [[i / 10 + 9 * (i % 2), "odd" if i % 2 else "even"] for i in range(40)]
    >>> given = TableMixture(random_state=0).fit(rows).predict_column([[11.0, None]], 1)
    >>> given.levels[given.pmf().argmax()]
    'odd'
    """

    def __init__(self, column: Column, chances: np.ndarray) -> None:
        self._column, self._chances = column, chances
        self._levels = np.fromiter(column.levels, object if column.nature == "label" else float)
        self.levels = natural(column.give(self._levels))

    def pmf(self) -> np.ndarray:
        """The probability of each level.

        Returns
        -------
        ndarray of shape (n, n_levels)
        """
        return self._chances.copy()

    def logpdf(self, x: Any) -> np.ndarray:
        """The log of a level's probability, which is ``-inf`` for one that is not in ``levels``.

        Parameters
        ----------
        x : level, or array-like of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        codes = self._column.codes(self._column.take_given(x))
        logs = np.column_stack([np.log(self._chances), np.full(len(self._chances), -np.inf)])
        return logs[np.arange(len(logs)), codes]

    def rvs(self, random_state: Any = None) -> np.ndarray:
        """One draw for each row.

        Parameters
        ----------
        random_state : int, RandomState or None

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.levels[draw_places(self._chances, check_random_state(random_state))]

    def _filling(self, rng: np.random.RandomState | None) -> np.ndarray:
        """A draw, or else the likeliest level."""
        places = self._chances.argmax(axis=1) if rng is None else draw_places(self._chances, rng)
        return self._levels[places]


class NumberDistribution(ColumnDistribution):
    """A latent mixture that is unwarped, rounded and held within the bounds, beside the ``chances``
    of any numbers that are levels."""

    def __init__(self, column: Column, chances: np.ndarray, parts: Conditionals) -> None:
        self.n_rows, self._column, self._latent = len(chances), column, ColumnDistribution(parts)
        self._levels, self._chances = np.array(column.levels, float), chances
        self._rest = ((1 - chances.sum(axis=1)) * column.has_number).clip(1e-200)

    def mean(self) -> np.ndarray:
        return self._natural(self._moments[0])

    def std(self) -> np.ndarray:
        nature = "number" if self._column.nature == "number" else "duration"
        return natural(Values(self._moments[1], nature))

    def cdf(self, x: Any) -> np.ndarray:
        x = self._numbers(x)
        of_levels = (self._chances * (self._levels <= x[:, None])).sum(axis=1)
        return (of_levels + self._rest * self._below(x)).clip(0, 1)

    def logpdf(self, x: Any) -> np.ndarray:
        x, column, (joint, means, scales, dof) = self._numbers(x), self._column, self._latent._parts
        lower, upper = column.warp.ends(x, column.step)
        logs = within(lower[:, None] - means, (upper - lower)[:, None], scales, dof)[0]
        logs = logsumexp(joint + logs, axis=1) + np.log(self._rest)
        logs += np.where(upper > lower, -np.log(column.step or 1.0), column.warp.log_slopes(x))
        if column.levels:
            rows = np.flatnonzero(np.isin(codes := column.codes(x), range(len(column.levels))))
            logs[rows] = np.log(self._chances[rows, codes[rows]] / (column.step or 1.0))
        return np.where(np.isnan(x), np.nan, logs)

    def ppf(self, q: Any) -> np.ndarray:
        """The next level, unless what the levels below leave of ``q`` is reached before it."""
        q = self._probabilities(q)
        below = np.reshape(list(map(self._below, self._levels)), (-1, self.n_rows))
        passed = self._chances.cumsum(axis=1) + (self._rest * below).T < q[:, None]
        left = (q - (self._chances * passed).sum(axis=1)) / self._rest
        found = self._value(self._latent.ppf(left.clip(1e-12, 1 - 1e-12)))
        return self._natural(np.minimum(found, np.append(self._levels, np.inf)[passed.sum(axis=1)]))

    def rvs(self, random_state: Any = None) -> np.ndarray:
        return self._natural(self._filling(check_random_state(random_state)))

    def _filling(self, rng: np.random.RandomState | None) -> np.ndarray:
        """A draw, or else the possible value that is nearest to the mean. A warp is only a guess
        past the values that it was learned from, so one wild cell must not drive a mean there."""
        if rng is None:
            seen = self._column.warp.knots[1:-1]
            low, high = seen[[0, -1]] if len(seen) else (-np.inf, np.inf)
            slack = self._column.step / 2
            return self._column.possible(self._moments[0].clip(low + slack, high - slack))
        places = draw_places(np.column_stack([self._chances, self._rest]), rng)
        drawn = np.append(self._levels, np.nan)[places]
        return np.where(np.isnan(drawn), self._value(self._latent.rvs(rng)), drawn)

    def _below(self, x: np.ndarray) -> np.ndarray:
        """The share of the mixture's values that come out at most ``x``."""
        column = self._column
        edges = column.rounded(x - 0.499999 * column.step) + column.step / 2
        shares = self._latent.cdf(column.warp(edges.clip(-1e100, 1e100)))
        return np.select([x < column.low, x >= column.high], [0.0, 1.0], shares)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation, by the trapezoid rule within each component."""
        latent, (_, means, scales, dof) = self._latent, self._latent._listed
        centres, variances = np.empty((2, len(means)))
        for own in batches(np.arange(len(means)), 64 * len(_NODES)):
            logs = log_standard(_NODES**2, None if dof is None else dof[own, None])
            shares = np.exp(logs) * np.hypot(1, _NODES)
            shares /= shares.sum(axis=-1, keepdims=True)
            x = self._value(means[own, None] + scales[own, None] * _NODES)
            centres[own] = (shares * x).sum(axis=1)
            variances[own] = (shares * (x - centres[own, None]) ** 2).sum(axis=1)
        mean = self._chances @ self._levels + self._rest * latent._total(centres)
        variance = self._rest * latent._total(variances + (centres - mean[latent._places[0]]) ** 2)
        variance += (self._chances * (self._levels - mean[:, None]) ** 2).sum(axis=1)
        return mean, np.sqrt(variance)

    def _value(self, latent: np.ndarray) -> np.ndarray:
        return self._column.possible(self._column.warp.inverse(latent))

    def _numbers(self, x: Any) -> np.ndarray:
        is_number = self._column.nature == "number"
        values = np.asarray(x, float) if is_number else self._column.take_given(x)
        return self._each(values[0] if values.shape == (1,) else values)

    def _natural(self, values: np.ndarray) -> np.ndarray:
        return natural(self._column.give(values))
