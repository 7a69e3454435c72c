"""Columns that add nothing: constants, and linear functions of the columns before them.

A Gaussian's density along such a column is a spike of arbitrary height, which would rule any
criterion.
"""

import numpy as np

_SPARE_ROWS = 10  # over the columns. With fewer, any column is nearly a function of the others.
_MAX_PAIRED = 2048  # columns


def informative_columns(X: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """Whether each column of these rows says something that those before it do not."""
    informative = resolution > 0
    if informative.sum() < 2:
        return informative | ~informative.any()
    X = X[:, informative]
    deviations = np.nanstd(X, axis=0)
    Z = (X - np.nanmean(X, axis=0)) / deviations
    # What rounding can leave of a column that is a function of others, as a share of its variance.
    digits = 1e-7 if np.array_equal(X, X.clip(-1e38, 1e38).astype("f4"), equal_nan=True) else 1e-13
    steps = np.maximum(resolution[informative], digits * np.nanmax(np.abs(X), axis=0))
    rounding = (steps / deviations) ** 2 / 12
    complete = Z[~np.isnan(Z).any(axis=1)]
    if len(complete) >= Z.shape[1] + _SPARE_ROWS:
        informative[informative] = ~_combinations(complete, rounding)
    elif Z.shape[1] <= _MAX_PAIRED:
        informative[informative] = ~_copies(Z)
    return informative


def _combinations(Z: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """The columns that a regression on earlier ones explains, but for rounding."""
    n, d = Z.shape
    triangle = np.linalg.qr(Z - Z.mean(axis=0), mode="r") / np.sqrt(n)
    basis = np.zeros((d, d))  # orthonormal rows, which span the columns kept so far
    loadings = np.zeros((d, d))  # each of those as a combination of the columns
    redundant = np.zeros(d, bool)
    for j, column in enumerate(triangle.T):
        slopes = basis[:j] @ column
        residual = column - slopes @ basis[:j]
        combination = (np.arange(d) == j) - slopes @ loadings[:j]
        variance = residual @ residual
        # A coarse column, such as an indicator, is all rounding, and still says something.
        redundant[j] = variance <= min(2 * combination**2 @ rounding, 1e-3 * column @ column)
        redundant[j] &= column.any()
        if variance and not redundant[j]:
            basis[j], loadings[j] = residual / np.sqrt(variance), combination / np.sqrt(variance)
    return redundant


def _copies(Z: np.ndarray) -> np.ndarray:
    """The columns that are an earlier one in other units, wherever both are known."""
    known, Z = 1.0 * ~np.isnan(Z), np.nan_to_num(Z)
    counts, sums = known.T @ known, Z.T @ known
    means = sums / np.maximum(counts, 1)
    products, squares = Z.T @ Z - sums * means.T, (Z**2).T @ known - sums * means
    same = products**2 > (1 - 1e-10) * squares * squares.T + 1e-20
    return np.tril(same & (counts >= _SPARE_ROWS), -1).any(axis=1)
