"""The noise that JPEG compression adds, which is found from the pixels alone.

It lies where the picture has detail, so quiet blocks do not show it, and it hardly hurts the eye.
But deblurring amplifies it as it does any other noise.
"""

import numpy as np
from scipy.fft import dctn

from deepmix._pictures import LUMA

_SIDE = 8  # of JPEG's blocks
_LOOKED_AT = 1024  # pixels along each axis
_STEPS = np.arange(2, 100)  # in levels. A step of 1 cannot be told from rounding.
_LEAST_VALUES = 30  # Fewer could lie near multiples of a step by chance.


def compression_noise(picture: np.ndarray, white: float) -> float:
    """The deviation of white noise that does as much harm, or 0. White is 1.

    JPEG rounds the cosine coefficients of blocks of 8 x 8, and loses all detail that is under half
    a step. ``picture`` has the shape (height, width, channels).
    """
    top, left = (max(side - _LOOKED_AT, 0) // 2 for side in picture.shape[:2])
    levels = picture[top : top + _LOOKED_AT, left : left + _LOOKED_AT] * np.float64(255 / white)
    in_colour = levels.shape[2] == 3
    luma = levels @ LUMA if in_colour else levels[:, :, 0]
    if min(luma.shape) < 3 * _SIDE:
        return 0.0
    # The picture may have been cropped or turned, so the grid is also sought by its seams.
    grids = {(-top % _SIDE, -left % _SIDE), (_first_seam(luma), _first_seam(luma.T))}
    step = max(_usual_step(luma[rows:, columns:]) for rows, columns in grids)
    return step / 2 / 255 * (3**0.5 if in_colour else 1)  # All three channels share the error.


def _first_seam(luma: np.ndarray) -> int:
    """The first row of the grid at which the slope changes most."""
    bends = np.abs(np.diff(luma, 3, axis=0)).mean(axis=1)
    return (int(np.argmax([bends[phase::_SIDE].mean() for phase in range(_SIDE)])) + 2) % _SIDE


def _usual_step(luma: np.ndarray) -> float:
    """The median step of the low frequencies, or 0 if few of them have one."""
    down, across = (side // _SIDE for side in luma.shape)
    blocks = luma[: down * _SIDE, : across * _SIDE].reshape(down, _SIDE, across, _SIDE)
    coefficients = dctn(blocks, axes=(1, 3), norm="ortho").swapaxes(1, 2)[:, :, :4, :4]
    steps = [_step(values) for values in coefficients.reshape(-1, 16).T[1:]]
    found = [step for step in steps if step]
    return float(np.median(found)) if len(found) >= 3 else 0.0


def _step(values: np.ndarray) -> int:
    """The step whose multiples, other than 0, the values keep to best. It is 0 for none."""
    multiples = values[np.abs(values) > 1][:2000] / _STEPS[:, None]
    counted = np.abs(multiples) > 0.25
    counts = counted.sum(axis=1)
    angles = (2 * np.pi * (multiples - np.rint(multiples))).astype(np.float32)
    closeness = np.vecdot(np.cos(angles), counted) / (counts + 1)
    closeness[counts < _LEAST_VALUES] = 0
    return int(_STEPS[closeness.argmax()]) if closeness.max() > 0.5 else 0
