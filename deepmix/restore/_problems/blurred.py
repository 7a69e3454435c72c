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
_N_STEPS = 8  # of the prior; the time is in proportion
_GRADIENT_STEPS = 10  # Only the border needs any, since the preconditioner is exact inside.


def deblurred(
    kernel: np.ndarray, observed: np.ndarray, noise: Spectrum, sweeper: Sweeper
) -> np.ndarray:
    """The scene is wider than the picture, by what the kernel brought in from outside.

    That margin is solved for too. Any guess at it, such as a mirror image, would ring.

    A correction adds ``K' u``, where ``(K K' + N / slack**2) u = observed - K scene``, and ``N`` is
    the noise's covariance. Conjugate gradients find ``u``, preconditioned by the periodic problem.
    """
    (height, width, _), contrast = observed.shape, sweeper.prior.bases.contrast
    # As in scipy.ndimage.convolve, the kernel's centre is its entry [rows // 2, columns // 2].
    (top, _), (left, _) = pads = [(taps - 1 - taps // 2, taps // 2) for taps in kernel.shape]
    scene = np.pad(observed, [*pads, (0, 0)], mode="edge")
    whole = np.s_[: scene.shape[0], : scene.shape[1]]
    seen = np.s_[kernel.shape[0] - 1 :, kernel.shape[1] - 1 :]  # the part that no wrapping reaches
    shape = tuple(next_fast_len(side, real=True) for side in scene.shape[:2])
    response = rfft2(kernel[:, :, None].astype(np.float32), shape, axes=(0, 1))
    level = max(noise.level, _LEAST_NOISE * contrast)
    frequencies = np.hypot.outer(fftfreq(shape[0]), rfftfreq(shape[1]))
    noise_power = (level / noise.whitening(frequencies)[:, :, None]) ** 2

    def filtered(values: np.ndarray, gains: np.ndarray) -> np.ndarray:
        return irfft2(rfft2(values, shape, axes=(0, 1)) * gains, shape, axes=(0, 1))[whole]

    def operator(gains: np.ndarray) -> LinearOperator:
        def apply(values: np.ndarray) -> np.ndarray:
            return filtered(values.reshape(observed.shape), gains)[:height, :width]

        return LinearOperator((observed.size,) * 2, apply, dtype=observed.dtype)

    last = _LAST_NOISE * level
    levels = np.geomspace(max(_FIRST_NOISE * contrast, 2 * last), last, _N_STEPS).tolist()
    for step in sweeper.follow([Step(each, 3) for each in levels]):
        power = np.abs(response) ** 2 + noise_power / np.float32((_SLACK * step.noise) ** 2)
        residual = (observed - filtered(scene, response)[seen]).ravel()
        duals, _ = cg(operator(power), residual, maxiter=_GRADIENT_STEPS, M=operator(1 / power))
        placed = np.zeros_like(scene)
        placed[seen] = duals.reshape(observed.shape)
        scene = sweeper(scene + filtered(placed, response.conj()), step)
    return scene[top : top + height, left : left + width]
