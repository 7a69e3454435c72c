"""How noise is correlated between pixels: white noise, plus noise that a Gaussian has smeared."""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from deepmix.restore._noise.blocks import SIDE, Bands
from deepmix.restore._noise.likelihood import likeliest_white

_QUIET = 0.075  # the share of the blocks that are taken as free of coarse texture too
_WIDTHS = np.geomspace(0.3, 4, 40).tolist()  # pixels
_FINEST = 0.35  # cycles a pixel, past which white noise is measured
_TAIL = 0.2  # about what is left of a power that falls as 1 / frequency**2.5
_COARSE = 0.125  # cycles a pixel, under which even quiet blocks have texture
# A camera smooths flat areas most, so quiet blocks show as little as half of its noise.
_ALLOWANCE = 2.0
_COLOUR_ALLOWANCE = 1.4  # It smooths colour more still.
_LOUDEST = 0.25  # Of white: blocks so loud need a bulge of 1 to show any noise.
_MOST_DOUBT = 0.75  # With more, even a little smeared noise would cost small things their colour.
# Whitening amplifies a picture's fine detail at most so much. Past that, it is no longer a
# picture that the prior knows.
_MOST_WHITENING = 2.0


@dataclass(frozen=True)
class Spectrum:
    """The deviations of two white noises, of which the second is then smeared over ``width``."""

    white: float
    smeared: float = 0.0
    width: float = 1.0  # the Gaussian's deviation, in pixels
    is_unsure: bool = False  # whether there may be smeared noise, which texture hides

    @classmethod
    def of(
        cls, blocks: np.ndarray, independence: float, first: "Spectrum | None", scale: float
    ) -> "Spectrum":
        """From blocks (blocks, side, side) of one plane, in which white is ``scale``.

        ``first`` is the spectrum of the brightness, if this is another plane.
        """
        bands = Bands.of(blocks.shape[1])
        power, quiet = bands.quiet_power(bands.energies(blocks), _QUIET)
        centres = bands.mean(bands.frequencies)
        finest = centres >= min(_FINEST, centres[-1])
        white = float(np.average(power[finest], weights=bands.counts[finest]) ** 0.5)
        if blocks.shape[1] < SIDE or not power.all():
            return cls(white)
        if first is not None and first.smeared:
            return first._for_colour(bands, power)
        errors = (2 * bands.counts * max(quiet.sum() * independence, 1)) ** -0.5
        bulge = _bulge(centres, power, errors) if first is None else 0.0
        # Texture can bulge too, so the louder the quietest blocks are, the more the spectrum must.
        doubt = power[1] ** 0.5 / (_LOUDEST * scale * bulge) if bulge > 0 else np.inf
        is_pattern = power.max() > 2 * power[0]  # A weave has a peak, and noise has none.
        if doubt < _MOST_DOUBT and not is_pattern:
            fitted = _fit(bands, power)
            return replace(fitted, smeared=_ALLOWANCE * (1 - doubt) * fitted.smeared)
        if quiet.mean() > 0.5:  # Most of the picture is smooth.
            return cls(white)
        # Texture reaches the last band too, with a share of what it has two bands earlier.
        texture = np.clip(_TAIL * (power[-3] - power[-1]), 0, power[-1] / 2)
        is_unsure = bool(bulge > 0 and power[1] > 4 * white**2)
        return cls(likeliest_white(blocks, (power[-1] - texture) ** 0.5), is_unsure=is_unsure)

    @property
    def level(self) -> float:
        """The deviation of the white noise that is as strong at the lowest frequencies."""
        return math.hypot(self.white, self.smeared)

    @property
    def variance(self) -> float:
        """Of one pixel."""
        kept = math.erf(math.pi * self.width) / (2 * math.sqrt(math.pi) * self.width)
        return self.white**2 + (self.smeared * kept) ** 2

    def power(self, frequencies: np.ndarray) -> np.ndarray:
        """At frequencies in cycles a pixel. For white noise, it is the variance."""
        return self.white**2 + self.smeared**2 * _transfer(self.width, frequencies)

    def whitening(self, frequencies: np.ndarray) -> np.ndarray:
        """The factors that bring the noise at those frequencies up to `level`, within reason."""
        if not self.smeared:
            return np.ones(frequencies.shape, np.float32)
        factors = self.level / np.sqrt(self.power(frequencies) + 1e-300)
        return np.minimum(factors, _MOST_WHITENING).astype(np.float32)

    def _for_colour(self, bands: Bands, power: np.ndarray) -> "Spectrum":
        """A sensor's noise is as strong in colour as in brightness, but a camera smears it wider:
        too wide for a block to show its strength. So only the width is fitted.
        """
        white = float(power.min() ** 0.5)
        candidates = [Spectrum(white, _COLOUR_ALLOWANCE * self.smeared, x) for x in _WIDTHS]
        fitted = np.array([bands.mean(each.power(bands.frequencies)) for each in candidates])
        return candidates[(np.log(fitted / power)[:, 1:] ** 2).sum(axis=1).argmin()]


def _transfer(width: float, frequencies: np.ndarray) -> np.ndarray:
    """The share of the power that a Gaussian blur leaves."""
    return np.exp(-((2 * np.pi * width * frequencies) ** 2))


def _bulge(centres: np.ndarray, power: np.ndarray, errors: np.ndarray) -> float:
    """How far the log amplitude rises over a chord, against log frequency, less two errors.

    Texture falls as a power of the frequency, which is a straight line here, and white noise bends
    that line upwards. Only smeared noise, which is level and then falls, bends it the other way.
    The last band is left out: every lens takes it down.
    """
    x, y = np.log(centres[:-1]), np.log(power[:-1]) / 2
    heights = []
    for left, middle, right in combinations(range(len(x)), 3):
        share = (x[middle] - x[left]) / (x[right] - x[left])
        chord = (1 - share) * y[left] + share * y[right]
        error = math.hypot((1 - share) * errors[left], errors[middle], share * errors[right])
        heights.append(y[middle] - chord - 2 * error)
    return float(max(heights))


def _fit(bands: Bands, power: np.ndarray) -> Spectrum:
    """The spectrum with the least relative error past the coarse bands, and not above those."""
    used = bands.mean(bands.frequencies) > _COARSE
    best, least = Spectrum(0.0), np.inf
    for width in _WIDTHS:
        transfer = bands.mean(_transfer(width, bands.frequencies))
        design = np.column_stack([np.ones_like(power), transfer]) / power[:, None]
        parts, _ = nnls(design[used], np.ones(used.sum()))
        parts[1] = min(parts[1], (power / transfer)[~used].min())
        error = (np.log(design @ parts)[used] ** 2).sum()
        if error < least:
            best, least = Spectrum(math.sqrt(parts[0]), math.sqrt(parts[1]), width), error
    return best
