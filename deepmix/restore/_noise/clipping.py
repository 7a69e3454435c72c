"""The part of a picture's noise that clipping removed."""

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import erfcx


def unclip(image: np.ndarray, at_black: np.ndarray, at_white: np.ndarray) -> np.ndarray:
    """Put each value of exactly 0 or 1 where the noise took it, on average, before it was clipped.

    Otherwise shadows come out too light, and highlights too dark. ``at_black`` and ``at_white``
    are the noise's deviations there, in each channel.
    """
    sides = ((image == 1) & (at_white > 0)).astype(np.float32) - ((image == 0) & (at_black > 0))
    clipped = np.nonzero(sides)
    if not len(clipped[0]):
        return image
    side, limit = sides[clipped], image[clipped]
    noise = np.where(side > 0, at_white[clipped[2]], at_black[clipped[2]])
    image = image.copy()
    for _ in range(3):
        local_mean = uniform_filter(image, (5, 5, 1))[clipped]
        cut = side * (limit - local_mean) / noise
        tail_mean = np.sqrt(2 / np.pi) / erfcx(np.clip(cut, -3, 100) / np.sqrt(2))  # past the cut
        image[clipped] = limit + side * noise * np.clip(tail_mean - cut, 0, 3)
    return image
