"""The level of white in an array, and the bits that its texture needs."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_CELL = 8  # pixels a side, whose mean has an eighth of their noise
_MOST_IN_CELLS = 2**22  # values, which bounds the time and the memory
_LOOKED_AT = 2**16  # pixels of a picture, to judge its depth
_LEAST_CODE = 999  # in size, of the numbers that by custom stand for "no data"
_FILLS = (-999, -9999, -99999, -999999, -32767, -32768, -65504)  # the commonest of those
_GAP = 2**16  # Beside a number so many times larger, float32 leaves a picture under 8 bits.


def white_level(values: np.ndarray, name: str) -> float:
    """The value that stands for white."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return float(np.iinfo(values.dtype).max)
    if values.dtype.kind not in "bf":
        raise ValueError(
            f"{name} has dtype {values.dtype}, whose white level is unknown. Convert it to uint8 "
            "or uint16, or rescale it to floats in [0, 1]."
        )
    low, high = float(values.min()), float(values.max())
    if not -1e-6 <= low <= high <= 1 + 1e-6:
        raise ValueError(
            f"{name} has values from {low:g} to {high:g}. Floats must lie in [0, 1], with no NaN: "
            "rescale them (divide by 255 for 8-bit values)."
        )
    return 1.0


def rounded(values: np.ndarray, white: float, bits: int) -> np.ndarray:
    """The values as integers from 0 to ``2**bits - 1``."""
    dtype = np.uint8 if bits == 8 else np.uint16
    top = 2**bits - 1
    if values.dtype == dtype and white == top:
        return values
    scaled = np.multiply(values, top / white, dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(dtype)


def needed_bits(pixels: np.ndarray, white: float) -> int:
    """8, unless most of the texture is finer than that. Then, all that the picture has."""
    if pixels.dtype == np.uint8:
        return 8
    stride = max(2, pixels.shape[0] * pixels.shape[1] // _LOOKED_AT)
    upper = np.divide(pixels[:-1:stride], white).astype(np.float64)
    lower = np.divide(pixels[1::stride], white).astype(np.float64)
    if np.abs(upper - lower).mean() + np.abs(np.diff(upper, axis=1)).mean() >= 2 / 255:
        return 8
    steps = np.diff(np.unique(np.rint(65535 * np.concatenate([upper, lower]))))
    return max(8, 16 - int(math.log2(steps.min(initial=256))))


def filled(values: np.ndarray, white: int) -> np.ndarray:
    """Integers from 0 to ``white``, stretched to fill 8 or 16 bits."""
    dtype = np.uint8 if white <= 255 else np.uint16
    if white != np.iinfo(dtype).max:
        values = np.rint(np.minimum(values, white) * (np.iinfo(dtype).max / white))
    return values.astype(dtype, copy=False)


def far_cells(values: np.ndarray) -> np.ndarray | np.bool_:
    """Where numbers lie so far past the rest that they can only mean "no data", as -3.4e38 does.

    The picture is the side of that gap with more different values.
    """
    sizes = np.abs(values, dtype=np.result_type(values, np.float32))
    known = np.isfinite(sizes)
    if sizes.max(where=known, initial=0) < _LEAST_CODE:
        return np.False_
    distinct = np.unique(sizes[known])
    upper = distinct[len(distinct) // 2 :]
    far = upper[1:][(upper[1:] / _GAP > upper[:-1]) & (upper[1:] >= _LEAST_CODE)]
    return known & (sizes >= far.min(initial=np.inf))


def fill_cells(values: np.ndarray) -> np.ndarray | np.bool_:
    """Where a customary fill, such as -9999, lies further below the rest than they spread."""
    low = np.fmin.reduce(values, axis=None).item()
    if low not in _FILLS or not (rest := values[values > low]).size:
        return np.False_
    least, most = rest.min().item(), rest.max().item()
    return (values == low) & (least - low > most - least)


def limits_of(planes: np.ndarray) -> tuple[float, float]:
    """The limits that floats (planes, height, width, bands) pass by no more than noise would.

    The lower one is 0 or none, alike at every scale. The upper one is 1 or none. The mean of a
    cell may pass a limit by half of a cell's usual deviation, and one value by ten times it.
    """
    known = np.isfinite(planes)
    low, high = planes.min(where=known, initial=0), planes.max(where=known, initial=0)
    if low == 0 and high <= 1:
        return 0, 1
    side = min(_CELL, *planes.shape[1:3])
    cells = sliding_window_view(planes, (side, side), axis=(1, 2))[:, ::side, ::side]
    cells = cells[:, :: cells.size // _MOST_IN_CELLS + 1]
    cells = np.ma.masked_invalid(cells.reshape(-1, side**2)).astype(np.float64)
    means, deviations = cells.mean(axis=1).compressed(), cells.std(axis=1).compressed()
    usual = np.median(deviations[deviations > 0]) if deviations.any() else 0.0
    is_centred = np.count_nonzero(known & (planes < 0)) > 0.4 * np.count_nonzero(known)
    if is_centred or -low > 10 * usual or (means < -usual / 2).any():
        return -np.inf, np.inf
    has_white = usual <= 1 and high <= 1 + 10 * usual and (means <= 1 + usual / 2).all()
    return 0, 1 if has_white else np.inf
