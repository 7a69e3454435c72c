"""Cutting work into pieces of bounded size."""

import numpy as np

TIGHT = 2**14  # values, for arrays that are made anew for each piece: these need no fresh pages


def spans(count: int, values_each: int, room: int = 2**16) -> list[slice]:
    """Slices of ``range(count)`` that hold about ``room`` values. The default fits in cache."""
    step = max(1, room // max(values_each, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


def batches(rows: np.ndarray, width: int) -> list[np.ndarray]:
    """Few enough rows at a time that so many values for each stay small."""
    return [rows[span] for span in spans(len(rows), width, 2**20)]
