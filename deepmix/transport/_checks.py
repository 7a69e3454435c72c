"""What the solvers accept, turned into float64 arrays or refused."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from deepmix._frames import as_array, labels_of

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]

MAX_ENTRIES = 2**32  # of a dense array: 32 GiB
_SAME_TOTAL = 1e-6  # Totals this close are meant to be equal, whatever their precision.
_LAST_PLACES = 2.0**-51  # Rescaling totals this close would only add rounding of its own.


def read_only(array: NDArray) -> NDArray:
    """A read-only view in C order, so that one compiled kernel serves every input."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_floats(values: ArrayLike, name: str) -> Floats:
    """In C order, with NaN for what is masked or missing."""
    if isinstance(values, np.ndarray) and values.size > MAX_ENTRIES:
        raise ValueError(
            f"{name} has {values.size:,} entries, and the limit is {MAX_ENTRIES:,}. Merge bins, "
            "take a sample, or use emd_points, which stores no matrix."
        )
    if type(values) is not np.ndarray or values.dtype != np.float64:
        if sparse.issparse(values):
            raise ValueError(f"{name} is sparse. Pass a dense array, such as {name}.toarray().")
        values = as_array(values, name)
    return np.asarray(values, order="C")


def exact_total(weights: Floats) -> float:
    return math.fsum(memoryview(weights.tobytes()).cast("d"))  # A list takes half as long again.


def total_tolerance(size: int, *given: ArrayLike | None) -> float:
    """The share by which rounding may part the totals of ``size`` weights, as they were given.

    A running sum may be off by half a unit in the last place for each term.
    """
    types = [np.asarray(values).dtype for values in given]
    unit = max((float(np.finfo(kind).eps) for kind in types if kind.kind == "f"), default=0.0)
    return max(_SAME_TOTAL, min((size / 2 + 1) * unit, 1e-2))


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
        raise ValueError(
            f"{name} holds NaN or infinity, a missing value, or a sum that overflows. It must be "
            "finite."
        )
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
        raise ValueError(
            "cost holds NaN, a missing value or -inf. Use finite costs, and +inf to forbid a route."
        )
    return checked


def check_sides(a: ArrayLike | None, b: ArrayLike | None, n: int, m: int) -> tuple[Floats, Floats]:
    """The weights of both sides. One that is None is uniform, with the other's total or else 1."""
    first, second = check_weights(a, "a", n), check_weights(b, "b", m)
    if a is None and b is not None:
        first.fill(exact_total(second) / n)
    if b is None and a is not None:
        second.fill(exact_total(first) / m)
    return first, second


def check_balanced(
    a: ArrayLike | None, b: ArrayLike | None, n: int, m: int
) -> tuple[Floats, Floats]:
    """`check_sides`, where the totals must be equal."""
    first, second = check_sides(a, b, n, m)
    return first, match_total(second, exact_total(first), "a and b", (a, b), max(n, m))


def check_points(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """A vector is points on a line. Frames with the same columns are matched by their names."""
    clouds = []
    for name, values in (("x", x), ("y", y)):
        points = as_floats(values, name)
        if points.ndim not in (1, 2) or not points.size:
            raise ValueError(
                f"{name} has shape {points.shape}, but must have a row for each point."
            )
        if not np.abs(points).max() < 1e150:
            raise ValueError(
                f"{name} holds NaN, a missing value, infinity, or a coordinate too large to square "
                "(1e150). Drop or fill such points, or change the units."
            )
        clouds.append(points.reshape(len(points), -1))
    first, second = clouds
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"x has {first.shape[1]} coordinates a point and y has {second.shape[1]}. "
            "They must lie in the same space."
        )
    left, right = labels_of(x), labels_of(y)
    if not (left and right):
        return first, second
    if order := column_order(left, right):
        return first, second[:, order].copy()
    if any(mine != theirs and mine in right for mine, theirs in zip(left, right, strict=True)):
        raise ValueError(
            f"x has the columns {left} and y has {right}. Give both the same ones, or "
            "pass arrays to match them by position."
        )
    return first, second


def column_order(wanted: Collection[str], given: Collection[str]) -> list[int] | None:
    """Where each wanted column stands, if both name the same distinct columns."""
    places = {name: place for place, name in enumerate(given)}
    if places.keys() != set(wanted) or not len(places) == len(wanted) == len(given):
        return None
    return [places[name] for name in wanted]


def match_total(
    weights: Floats, total: float, names: str, given: tuple[ArrayLike | None, ...], size: int
) -> Floats:
    """Remove the rounding error between two totals, and refuse a real difference."""
    own = exact_total(weights)
    if abs(own - total) <= _LAST_PLACES * total:
        return weights
    if abs(own - total) > total_tolerance(size, *given) * total:
        raise ValueError(
            f"{names} must have equal totals, but have {total:.9g} and {own:.9g}. Divide each by "
            'its sum. To move only the smaller total, give emd or emd_points mass="min".'
        )
    return weights * (total / own)


class NoPlanError(ValueError):
    def __init__(self, *args: object) -> None:
        super().__init__(
            "No plan is left: the routes that cost inf cut some mass off from every place that "
            "could take it. Allow more routes, or give emd a smaller mass."
        )
