"""The result of a test for drift."""

from dataclasses import dataclass, field
from typing import Any

from deepmix._summary import Summary
from deepmix.drift._changes import Change

LEVEL = 0.05
LEAST_RESAMPLES = 19  # for a p-value to reach that level
_MAX_COLUMNS, _MAX_COMPONENTS = 10, 3  # that are printed


@dataclass(frozen=True, eq=False)
class DriftResult:
    """Whether two tables come from one population, and what changed. It is frozen.

    Attributes
    ----------
    statistic : float
        The log of a likelihood ratio for a change, averaged over many kinds of change.
    pvalue : float
        The share of the shuffles, with the real split, whose statistic is as large.
    column_pvalues : dict
        By name, or else by position, with the strongest evidence first. They are adjusted for the
        number of columns, and none is under ``pvalue``.
    models : pair of fitted mixtures
        Those of ``X`` and of ``Y``, with the same components in the same order. Numbers with no
        nulls get a `GaussianMixture` each, and other tables a `TableMixture`.
    distance : float
        MW2 between those, with each number standardised, and levels and nulls as 0 or 1.
    chance_distance : float
        The distance that 95% of shuffles stay under, from at most 39 of them.

    References
    ----------
    Jaakkola and Haussler, "Exploiting generative models in discriminative classifiers", 1999.
    Westfall and Young, "Resampling-based multiple testing", 1993.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix import drift_test
    >>> X, Y = np.random.default_rng(0).normal(size=(2, 300, 3))
    >>> result = drift_test(X, Y + [0, 1, 0], random_state=0)
    >>> result.pvalue, list(result.column_pvalues)[0]
    (0.005, 1)
    """

    statistic: float
    pvalue: float
    column_pvalues: dict[Any, float]
    models: tuple[Any, Any] = field(repr=False)
    distance: float
    chance_distance: float
    _changes: list[Change] = field(repr=False)  # the significant ones first, each group by size
    _components: list[str] = field(repr=False)
    _n_resamples: int = field(repr=False)

    def summary(self) -> Summary:
        """How large each change is, in the table's units, and which components changed most.

        Returns
        -------
        Summary
            Its ``columns`` are ``column``, ``change``, ``size`` and ``pvalue``, for every column.
        """
        found = [change for change in self._changes if change.pvalue <= LEVEL]
        lines = [f"{c.column}: {c.text} (size {c.size:.2g}, p = {c.pvalue:.2g})" for c in found]
        lines = [*lines[:_MAX_COLUMNS], "", self._verdict()][0 if found else 1 :]
        if self.pvalue <= LEVEL:
            lines += ["", *self._components[:_MAX_COMPONENTS]]
        summary = Summary("\n".join(lines))
        titles = ["column", "change", "size", "pvalue"]
        summary.columns = {title: [c[i] for c in self._changes] for i, title in enumerate(titles)}
        return summary

    def _verdict(self) -> str:
        count = sum(change.pvalue <= LEVEL for change in self._changes)
        verdict = f"{count:,} of {len(self._changes):,} columns changed"
        if self._n_resamples < LEAST_RESAMPLES:
            verdict = f"Too few shuffles to find a change: it takes {LEAST_RESAMPLES}"
        elif self.pvalue > LEVEL:
            verdict = "No change was found"
        elif not count:
            verdict = "The tables differ, in no one column"
        return (
            f"{verdict} (p = {self.pvalue:.2g}). The distance is {self.distance:.2f}, and chance "
            f"gives up to {self.chance_distance:.2f}."
        )
