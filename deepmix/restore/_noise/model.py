"""A picture's noise, as `estimate_noise` returns it."""

from dataclasses import dataclass, replace

import numpy as np

from deepmix.restore._noise.growth import Growth
from deepmix.restore._noise.spectrum import Spectrum


@dataclass(frozen=True, repr=False)
class Noise:
    """The noise of a picture, from `estimate_noise`. Give it as ``sigma`` to `denoise` or `deblur`.

    It holds how the noise is correlated between pixels and between channels, and how it grows with
    brightness. It cannot be changed, and it prints as one line.

    Attributes
    ----------
    sigma : float
        The standard deviation of one value, over all channels, at the picture's mean brightness.
        White is 1, except for floats that are restored in their own range. It is 0 if no noise
        was found.

    References
    ----------
    Foi, Trimeche, Katkovnik and Egiazarian (2008). Practical Poissonian-Gaussian noise modeling
    and fitting for single-image raw-data.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import estimate_noise
    >>> frame = np.random.default_rng(0).poisson(np.tile(np.linspace(20, 200, 256), (256, 1))) / 255
    >>> "white, growing with brightness" in str(estimate_noise(frame))
    True
    """

    sigma: float
    # Each channel is stabilised by its growth, and divided by its deviation. The noise is then
    # independent along the axes, which are the columns here, and has one spectrum along each.
    # With none of these, it is white and the same everywhere.
    _growths: tuple[Growth, ...] = ()
    _axes: tuple[tuple[float, ...], ...] = ()
    _spectra: tuple[Spectrum, ...] = ()
    _bounded: bool = True  # whether white is 1

    def __repr__(self) -> str:
        return f"Noise({self})"

    def __str__(self) -> str:
        if not self.sigma:
            return "none"
        parts = [f"deviation {self.sigma:.3g}"]
        if self._bounded:
            parts[0] += f" or {255 * self.sigma:.3g} of 255"
        if not self._spectra:
            return f"{parts[0]}, white"
        deviations = self._deviations()
        if deviations.max() > 1.5 * deviations.min():
            parts[0] += f" ({', '.join(f'{each:.3g}' for each in deviations)} by channel)"
        first = self._spectra[0]
        spread = 2.355 * first.width  # at half its height
        parts.append(f"smeared over {spread:.1f} pixels" if first.smeared else "white")
        if len(deviations) > 1:
            correlations = self._covariance() / np.outer(deviations, deviations)
            correlation = correlations[np.triu_indices(len(deviations), 1)].mean()
            if abs(correlation) >= 0.2:
                parts.append(f"correlated {correlation:.1f} between channels")
        if self._grows():
            parts.append("growing with brightness")
        unsure = "; no part is smooth enough to tell smeared noise from texture"
        return ", ".join(parts) + unsure * first.is_unsure

    def _grows(self) -> bool:
        return any(growth.slope for growth in self._growths)

    def _even(self) -> "Noise":
        """The same noise, but as strong at every brightness as at the mean."""
        return replace(self, _growths=tuple(replace(each, slope=0.0) for each in self._growths))

    def _covariance(self) -> np.ndarray:
        """Between the channels of one pixel."""
        scales = np.array([growth.deviation for growth in self._growths])
        root = scales[:, None] * self._axes * np.sqrt([each.variance for each in self._spectra])
        return root @ root.T

    def _deviations(self) -> np.ndarray:
        return np.sqrt(np.diag(self._covariance())) + 1e-300
