"""Deblurring."""

import numpy as np
from scipy.fft import fftfreq, irfft2, next_fast_len, rfft2, rfftfreq
from scipy.sparse.linalg import LinearOperator, cg

from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._sweep import Step, Sweeper

_FIRST_NOISE = 1.0  # times the contrast of the prior
_LAST_NOISE = 2.0  # times the picture's own
_LEAST_NOISE = 0.01  # times the contrast of the prior: no kernel is known better
# Times the step's noise. A correction amplifies the picture's noise to at most half of its slack,
# so at 2 no frequency gets more than the prior is told to remove.
_SLACK = 2.0
_N_STEPS = 8
_GRADIENT_STEPS = 10


class Blurred:
    """The scene is wider than the picture, by what the kernel brought in from outside.

    That margin is solved for too. Any guess at it, such as a mirror image, would ring.
    """

    def __init__(
        self, observed: np.ndarray, kernel: np.ndarray, noise: Spectrum, contrast: float
    ) -> None:
        level = max(noise.level, _LEAST_NOISE * contrast)
        # As in scipy.ndimage.convolve, the kernel's centre is its entry [rows // 2, columns // 2].
        pads = [(taps - 1 - taps // 2, taps // 2) for taps in kernel.shape]
        self.scene = np.pad(observed, [*pads, (0, 0)], mode="edge")
        (top, _), (left, _) = pads
        self.picture = np.s_[top : top + observed.shape[0], left : left + observed.shape[1]]
        self.shape = tuple(next_fast_len(side, real=True) for side in self.scene.shape[:2])
        self.seen = tuple(map(slice, np.array(kernel.shape) - 1, self.scene.shape[:2]))
        self.response = self._transform(kernel[:, :, None].astype(np.float32))
        frequencies = np.hypot.outer(fftfreq(self.shape[0]), rfftfreq(self.shape[1]))
        self.noise_power = (level / noise.whitening(frequencies)[:, :, None]) ** 2
        self.observed = observed
        last = _LAST_NOISE * level
        levels = np.geomspace(max(_FIRST_NOISE * contrast, 2 * last), last, _N_STEPS).tolist()
        self.steps = [Step(each, 3) for each in levels]

    def solve(self, sweeper: Sweeper) -> np.ndarray:
        estimate = self.scene
        for step in sweeper.follow(self.steps):
            estimate = sweeper(self.correct(estimate, _SLACK * step.noise), step)
        return estimate[self.picture]

    def correct(self, estimate: np.ndarray, slack: float) -> np.ndarray:
        """``estimate + K' u``, where ``(K K' + N / slack**2) u = observed - K estimate``.

        ``N`` is the noise's covariance. Conjugate gradients find ``u``, preconditioned by the
        periodic problem.
        """
        power = np.abs(self.response) ** 2 + self.noise_power / np.float32(slack**2)
        blurred = self._filter(estimate, self.response)[self.seen]
        height, width, _ = shape = self.observed.shape

        def operator(response: np.ndarray) -> LinearOperator:
            def apply(values: np.ndarray) -> np.ndarray:
                return self._filter(values.reshape(shape), response)[:height, :width]

            return LinearOperator((self.observed.size,) * 2, apply, dtype=self.observed.dtype)

        residual = (self.observed - blurred).ravel()
        duals, _ = cg(operator(power), residual, maxiter=_GRADIENT_STEPS, M=operator(1 / power))
        placed = np.zeros_like(estimate)
        placed[self.seen] = duals.reshape(shape)
        correction = self._filter(placed, self.response.conj())
        return estimate + correction[: estimate.shape[0], : estimate.shape[1]]

    def _transform(self, values: np.ndarray) -> np.ndarray:
        return rfft2(values, self.shape, axes=(0, 1))

    def _filter(self, values: np.ndarray, response: np.ndarray) -> np.ndarray:
        return irfft2(self._transform(values) * response, self.shape, axes=(0, 1))
