"""The level of a picture's noise, and the part of that noise which clipping removed."""

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import minimize_scalar
from scipy.special import erfcx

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
    components = prior.components
    most = float(np.sqrt(np.median(rows[:, -2]) / prior.geometry.width))
    noise = most / 2
    for tolerance in _TOLERANCES:
        chosen, _ = prior.tree.search(rows, prior.tree.tables(noise))
        paths, turns = np.divmod(chosen, len(components.orders))
        offsets = np.take_along_axis(rows, components.orders[turns], 1) - components.means[paths]
        squares = np.empty((len(rows), prior.geometry.width, 1), np.float32)
        for path in np.unique(paths):
            squares[paths == path, :, 0] = (offsets[paths == path] @ components.axes[path].T) ** 2

        def cost(log: float, paths: np.ndarray = paths, squares: np.ndarray = squares) -> float:
            variances = components.noisy(np.exp(log))
            constants = np.log(components.weights) - 0.5 * np.log(variances).sum(axis=2)
            distances = ((1 / variances)[paths] @ squares)[:, :, 0]
            return -float(np.logaddexp.reduce(constants[paths] - 0.5 * distances, axis=1).mean())

        bounds = np.log([LEAST_NOISE, 2 * most])
        noise = float(np.exp(minimize_scalar(cost, bounds=bounds, options={"xatol": tolerance}).x))
    return noise


def unclip(image: np.ndarray, noise: float) -> np.ndarray:
    """Put each value of exactly 0 or 1 where the noise took it, on average, before it was clipped.

    Otherwise shadows come out too light, and highlights too dark.
    """
    sides = (image == 1).astype(np.float32) - (image == 0)
    clipped = np.nonzero(sides)
    if not len(clipped[0]) or noise <= LEAST_NOISE:
        return image
    side, limit, image = sides[clipped], image[clipped], image.copy()
    for _ in range(3):
        gap = side * (limit - uniform_filter(image, (5, 5, 1))[clipped]) / noise
        beyond = np.sqrt(2 / np.pi) / erfcx(np.clip(gap, -3, 100) / np.sqrt(2)) - gap
        image[clipped] = limit + side * noise * np.clip(beyond, 0, 3)
    return image
