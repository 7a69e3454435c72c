"""The level of a picture's noise, and the part of that noise which clipping removed."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import minimize_scalar
from scipy.special import erfcx

from deepmix.restore._eigenbases import Eigenbases
from deepmix.restore._prior import Prior
from deepmix.restore._search import augmented

LEAST_NOISE = 1e-5  # Less than a level of 16 bits. float32 cannot tell smaller noise from none.
_TOLERANCES = (0.1, 0.02, 0.004)  # of its logarithm, in each round


def estimate_noise(patches: np.ndarray, prior: Prior) -> float:
    """The deviation of white noise under which the quieter patches of a sample are likeliest.

    Fine texture passes for noise. ``patches[1]`` lie beside ``patches[0]``, and tell which of
    those are quiet: judged by their own values, the patches with the least noise would be chosen.
    """
    quiet = np.argsort(patches[1].var(axis=(1, 2)))[: max(patches.shape[1] // 2, 1)]
    rows = augmented(patches[0, quiet].reshape(-1, prior.geometry.n_values))
    rows = rows[rows[:, -2] > prior.geometry.width * LEAST_NOISE**2]
    if not len(rows):
        return 0.0
    overall = float(np.sqrt(np.median(rows[:, -2]) / prior.geometry.width))
    bounds = np.log([LEAST_NOISE, 2 * overall])
    noise = overall / 2
    for tolerance in _TOLERANCES:
        components, _ = prior.tree.search(rows, prior.tree.coefficients(noise))
        loss = _loss(rows, components, prior.bases)
        noise = float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": tolerance}).x))
    return noise


def _loss(rows: np.ndarray, components: np.ndarray, bases: Eigenbases) -> Callable[[float], float]:
    """The negative log-likelihood of the log of the noise, given each row's component."""
    paths, orders = np.divmod(components, len(bases.orders))
    residuals = np.take_along_axis(rows, bases.orders[orders], axis=1) - bases.means[paths]
    squares = np.empty((len(rows), bases.variances.shape[1], 1), np.float32)
    for path in np.unique(paths):
        squares[paths == path, :, 0] = (residuals[paths == path] @ bases.axes[path].T) ** 2

    def loss(log_noise: float) -> float:
        precisions, constants = bases.under_noise(np.exp(log_noise))
        distances = (precisions[paths] @ squares)[:, :, 0]
        joint = constants[paths].astype(np.float64) - 0.5 * distances
        return -float(np.logaddexp.reduce(joint, axis=1).mean())

    return loss


def unclip(image: np.ndarray, noise: float) -> np.ndarray:
    """Put each value of exactly 0 or 1 where the noise took it, on average, before it was clipped.

    Otherwise shadows come out too light, and highlights too dark.
    """
    sides = (image == 1).astype(np.float32) - (image == 0)
    clipped = np.nonzero(sides)
    if not len(clipped[0]) or noise <= LEAST_NOISE:
        return image
    side, limit = sides[clipped], image[clipped]
    image = image.copy()
    for _ in range(3):
        local_mean = uniform_filter(image, (5, 5, 1))[clipped]
        cut = side * (limit - local_mean) / noise
        tail_mean = np.sqrt(2 / np.pi) / erfcx(np.clip(cut, -3, 100) / np.sqrt(2))  # past the cut
        image[clipped] = limit + side * noise * np.clip(tail_mean - cut, 0, 3)
    return image
