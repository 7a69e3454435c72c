"""A picture's noise, from its quiet blocks."""

from dataclasses import replace

import numpy as np
from scipy.linalg import helmert

from deepmix.restore._noise.blocks import Blocks
from deepmix.restore._noise.blur import spectrum_behind
from deepmix.restore._noise.growth import Growth
from deepmix.restore._noise.model import Noise
from deepmix.restore._noise.spectrum import Spectrum

_CLOSE_FIT = 0.12  # in log variance, of a line that cannot be texture's
_FEW_PHOTONS = 3  # With fewer, stabilised noise is weaker than it is elsewhere.
_LEAST_SHARE = 1 / 30  # No channel is taken to have less of the noisiest one's deviation.


def noise_of(blocks: Blocks, bounded: bool, blur: np.ndarray | None) -> Noise:
    """``bounded`` says that values were clipped at 0 and 1, if anywhere."""
    shown = blocks.showing_noise(bounded)
    # A picture that fills little of its range is judged by the part that it fills.
    scale = 1.0 if bounded and blocks.values.max() > 1 / 8 else float(np.ptp(blocks.values))
    if blur is not None:  # A blur is linear in the values, and not in their roots.
        return _fit(shown, 0.0, scale, blur)
    noise = _fit(shown, np.inf, scale)
    if noise._grows() and (noise._spectra[0].smeared or noise._spectra[0].is_unsure):
        # Texture is not white either, and it too is stronger where the light is.
        noise = _fit(shown, _CLOSE_FIT, scale)
    if not noise._grows() and blocks.have_scattered_zeros():
        # In the dark, a photon counter gives zeros that are neither clipped nor a flat fill.
        counted = _fit(blocks.varying(), 2 * _CLOSE_FIT, scale)
        noise = counted if counted._grows() else noise
    return noise


def is_noise_of(noise: Noise, blocks: Blocks, bounded: bool) -> bool:
    """Whether the fine frequencies of some blocks have that noise, but for chance."""
    shown = blocks.showing_noise(bounded).values
    if not noise.sigma or not len(shown):
        return False
    channels = zip(noise._growths, np.moveaxis(shown, -1, 0), strict=True)
    ratios = [
        Growth.of(each.stabilise(x), 1.0, 0.0).deviation / each.deviation for each, x in channels
    ]
    chance = 10 / np.sqrt(blocks.independence * shown[..., 0].size)
    return bool(np.mean((np.array(ratios) - 1) ** 2) ** 0.5 < 0.05 + chance)


def _fit(blocks: Blocks, most_misfit: float, scale: float, blur: np.ndarray | None = None) -> Noise:
    if not len(blocks.values):
        return Noise(0.0)
    channels = np.moveaxis(blocks.values, -1, 0)
    growths = [Growth.of(channel, blocks.independence, most_misfit) for channel in channels]
    least = _LEAST_SHARE * max(growth.deviation for growth in growths)
    if not least:
        return Noise(0.0)
    growths = [each if each.deviation > least else Growth(each.middle, least) for each in growths]
    pairs = list(zip(growths, channels, strict=True))
    even = np.stack([each.stabilise(channel) / each.deviation for each, channel in pairs], axis=-1)
    photons = np.min([each.photons_at(x.mean(axis=(1, 2))) for each, x in pairs], axis=0)
    even = even[photons >= min(_FEW_PHOTONS, np.quantile(photons, 0.9, method="lower"))]
    white = scale * np.linalg.norm([1 / each.deviation for each in growths])

    def along(axis: np.ndarray, first: Spectrum | None) -> Spectrum:
        if blur is not None and not (first and first.smeared):
            return spectrum_behind(blur, even @ axis)
        return Spectrum.of(even @ axis, blocks.independence, first, float(white))

    # A camera treats brightness and colour apart. White noise is the same along any axes, so it
    # takes those that suit the picture.
    axes = _opponent_axes(even)
    first = along(axes[:, 0], None)
    if not first.smeared and len(axes) > 1:
        axes = principal_axes(even)
        first = replace(along(axes[:, 0], first), is_unsure=first.is_unsure)
    spectra = [first, *(along(axis, first) for axis in axes.T[1:])]
    noise = Noise(0.0, tuple(growths), tuple(map(tuple, axes.tolist())), tuple(spectra))
    return replace(noise, sigma=float(np.sqrt(np.mean(noise._deviations() ** 2))))


def _opponent_axes(blocks: np.ndarray) -> np.ndarray:
    """The mean of the channels, and then the principal axes of what is left."""
    basis = helmert(blocks.shape[-1], full=True).T
    if len(basis) > 2:
        basis[:, 1:] = basis[:, 1:] @ principal_axes(blocks @ basis[:, 1:])
    return basis


def principal_axes(blocks: np.ndarray) -> np.ndarray:
    """The rotation of the channels whose first column holds the most detail, and so on."""
    details = (blocks - blocks.mean(axis=(1, 2), keepdims=True)).reshape(-1, blocks.shape[-1])
    axes = np.linalg.eigh(details.T @ details)[1][:, ::-1]
    return axes * np.where(axes.sum(axis=0) < 0, -1, 1)  # Light stays light.
