"""What the solvers accept, turned into float64 arrays or refused."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Totals this close are meant to be equal: it is what float32 weights can promise.
SAME_TOTAL = 1e-6


def read_only(array: NDArray) -> NDArray:
    """A read-only view in C order, so that one compiled kernel serves every input."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_floats(values: ArrayLike, name: str) -> Floats:
    if not isinstance(values, np.ndarray) and sparse.issparse(values):
        raise ValueError(f"{name} is sparse. Pass a dense array, such as {name}.toarray().")
    try:
        return np.asarray(values).astype(np.float64, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def check_weights(weights: ArrayLike | None, name: str, size: int | None = None) -> Floats:
    """None is ``size`` equal weights that sum to 1."""
    if weights is None and size is not None:
        return np.full(size, 1 / size)
    checked = as_floats(weights, name)  # type: ignore[arg-type]
    if checked.ndim != 1 or not checked.size or size not in (None, checked.size):
        wanted = "a vector of weights" if size is None else f"a vector of {size} weights"
        raise ValueError(f"{name} has shape {checked.shape}, but must be {wanted}.")
    total = checked.sum()
    if not math.isfinite(total):
        raise ValueError(f"{name} holds NaN or infinity, or its sum overflows. It must be finite.")
    if checked.min() < 0:
        raise ValueError(f"{name} has a negative weight, at index {checked.argmin()}.")
    if not total:
        raise ValueError(f"{name} has no mass: at least one weight must be positive.")
    return checked


def check_costs(cost: ArrayLike, ndim: int = 2) -> Floats:
    checked = as_floats(cost, "cost")
    if checked.ndim != ndim or not checked.size:
        raise ValueError(
            f"cost has shape {checked.shape}, but must have {ndim} axes, none of them empty."
        )
    if not checked.min() > -np.inf:
        raise ValueError("cost holds NaN or -inf. Use finite costs, and +inf to forbid a route.")
    return checked


def check_problem(
    a: ArrayLike | None, b: ArrayLike | None, cost: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    matrix = check_costs(cost)
    n, m = matrix.shape
    return check_weights(a, "a", n), check_weights(b, "b", m), matrix


def check_points(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """A vector is points on a line."""
    clouds = []
    for name, values in (("x", x), ("y", y)):
        points = as_floats(values, name)
        if points.ndim not in (1, 2) or not points.size:
            raise ValueError(
                f"{name} has shape {points.shape}, but must have a row for each point."
            )
        if not np.abs(points).max() < 1e150:
            raise ValueError(f"{name} holds NaN, infinity, or a coordinate too large to square.")
        clouds.append(points.reshape(len(points), -1))
    first, second = clouds
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"x has {first.shape[1]} coordinates a point and y has {second.shape[1]}. "
            "They must lie in the same space."
        )
    return first, second


def match_total(weights: Floats, total: float, names: str) -> Floats:
    """Remove the rounding error between two totals, and refuse a real difference."""
    own = math.fsum(weights.tolist())
    if abs(own - total) > SAME_TOTAL * total:
        raise ValueError(
            f"{names} must have equal totals, but have {total:.9g} and {own:.9g}. Divide each by "
            "its sum, or use emd or emd_points, which take unequal totals."
        )
    return weights * (total / own)


def check_number(value: object, name: str, *, allow_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (0 < number < math.inf or (allow_zero and number == 0)):
        least = "zero or more" if allow_zero else "above zero"
        raise ValueError(f"{name} must be a finite number, {least}, but is {value!r}.")
    return number


class NoPlanError(ValueError):
    def __init__(self, *args: object) -> None:
        super().__init__(
            "No plan is left: the routes that cost inf cut some mass off from every place that "
            "could take it. Allow more routes, or give emd a smaller mass."
        )
