"""The noise of a blurred picture, at the frequencies where the blur has left nothing else."""

import numpy as np
from scipy.fft import fft2, fftfreq
from scipy.ndimage import uniform_filter

from deepmix.restore._noise.spectrum import Spectrum

# A camera smears its noise by about so many pixels. The blurred picture hides the true width.
_WIDTH = 0.75


def spectrum_behind(blur: np.ndarray, blocks: np.ndarray) -> Spectrum:
    """From blocks (blocks, side, side) of one plane. Only large ones show the gaps of a streak.

    Power is noise, plus picture in proportion to what the blur passes. So the frequencies where it
    passes least and those where it passes most give a line, which starts at the noise.
    """
    side = blocks.shape[1]
    window = np.outer(*[np.hanning(side + 2)[1:-1]] * 2)
    centred = blocks - blocks.mean(axis=(1, 2), keepdims=True)
    power = np.mean(np.abs(fft2(centred * window)) ** 2, axis=0) / np.sum(window**2)
    frequencies = np.hypot.outer(fftfreq(side), fftfreq(side))
    passed = _response(blur, side) / (frequencies**2 + side**-2)  # A scene falls as 1 / frequency.
    white = _level(power[passed <= np.quantile(passed, 1 / 16)])
    ring = (frequencies >= 0.25) & (frequencies < 0.375)  # A camera's noise is still loud here.
    least, most = np.quantile(passed[ring], [0.25, 0.75])
    empty, full = ring & (passed <= least), ring & (passed >= most)
    share = passed[empty].mean() / passed[full].mean()
    noise = (_level(power[empty]) - share * _level(power[full])) / max(1 - share, 0.5)
    if noise <= 4 * white:
        return Spectrum(white**0.5)
    left = Spectrum(0.0, 1.0, _WIDTH).power(frequencies[empty]).mean()
    return Spectrum(white**0.5, float((noise - white) / left) ** 0.5, _WIDTH)


def _response(blur: np.ndarray, side: int) -> np.ndarray:
    """The share of the power that the blur leaves, around each frequency of a block."""
    finer = max(blur.shape) // side + 2
    response = np.abs(fft2(blur, (finer * side,) * 2)) ** 2
    return np.abs(uniform_filter(response, 2 * finer + 1, mode="wrap")[::finer, ::finer]) + 1e-30


def _level(power: np.ndarray) -> float:
    """The mean but for peaks, such as those of a weave."""
    return float(power[power <= 5 * np.median(power)].mean())
