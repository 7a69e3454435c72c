"""Denoising as a problem for the solver."""

from dataclasses import replace

import numpy as np
from scipy.fft import dctn, idctn

from deepmix.restore._adapt import adapted_components
from deepmix.restore._solver import solve
from deepmix.restore._sweep import Step, Sweeper

# Noise and slack are in units of the picture's noise.
_SCHEDULE = (Step(0.945, 4, 0.9), Step(0.565, 3, 0.575), Step(0.355, 3, 0.32), Step(0.228, 3))
_HALVINGS = 3
_BAND = (0.3, 0.9)  # The coarse copy fades out between these shares of its frequencies.


class Noisy:
    """A patch cannot see noise that is wider than itself, so the lowest frequencies come from
    solving the same problem at half the size.
    """

    def __init__(self, observed: np.ndarray, noise: float, halvings: int = 0) -> None:
        self.observed, self.noise, self.halvings = observed, noise, halvings
        self.steps = [s._replace(noise=noise * s.noise, slack=noise * s.slack) for s in _SCHEDULE]
        self.coarse: np.ndarray | None = None  # its spectrum

    def start(self, sweeper: Sweeper) -> tuple[np.ndarray, Sweeper]:
        height, width = (side // 2 for side in self.observed.shape[:2])
        if self.halvings < _HALVINGS and min(height, width) >= sweeper.prior.geometry.size:
            # Cutting the orthonormal spectrum leaves the noise white.
            gain = (height * width / self.observed[:, :, 0].size) ** 0.5
            small = _picture(_spectrum(self.observed)[:height, :width] * gain)
            problem = Noisy(small, self.noise * gain, self.halvings + 1)
            self.coarse = _spectrum(solve(problem, sweeper, lambda share: None)) / gain
        if not self.halvings:
            sweeper = replace(
                sweeper, adapted=adapted_components(self.observed, self.noise, sweeper)
            )
        return self.observed, sweeper

    def reconcile(self, estimate: np.ndarray, step: Step) -> np.ndarray:
        if self.coarse is not None and step is self.steps[-2]:  # The last step removes its ringing.
            height, width, _ = self.coarse.shape
            frequency = np.hypot.outer(np.arange(height) / height, np.arange(width) / width)
            weight = np.interp(frequency, _BAND, [1, 0])[:, :, None]
            spectrum = _spectrum(estimate)
            spectrum[:height, :width] += weight * (self.coarse - spectrum[:height, :width])
            estimate = _picture(spectrum)
        share = step.slack**2 / (step.slack**2 + self.noise**2)
        return estimate + share * (self.observed - estimate)


def _spectrum(image: np.ndarray) -> np.ndarray:
    return dctn(image, axes=(0, 1), norm="ortho")


def _picture(spectrum: np.ndarray) -> np.ndarray:
    return idctn(spectrum, axes=(0, 1), norm="ortho")
