"""The level of white noise that the prior finds likeliest, in a picture full of texture."""

import numpy as np
from scipy.optimize import minimize_scalar

from deepmix.restore._eigenbases import Eigenbases
from deepmix.restore._prior import FAINTEST, prepare
from deepmix.restore._search import augmented

_MOST_PATCHES = 1000  # which bounds the time
_CONTRAST = 0.5  # Blocks are scaled to this share of the prior's, as a quiet photograph has.
_TOLERANCES = (0.1, 0.02, 0.004)  # of the noise's logarithm, in each round


def likeliest_white(blocks: np.ndarray, most: float) -> float:
    """The deviation, up to ``most``, under which the quiet patches of some blocks are likeliest.

    The prior tells texture from noise by more than its spectrum. A patch is a quarter of a block,
    and the two quarters beside it tell whether it is quiet.
    """
    prior = prepare(None, color=False)
    size, bases = prior.geometry.size, prior.bases
    corners = blocks.reshape(-1, 2, size, 2, size).swapaxes(2, 3).reshape(-1, 4, size**2)
    variances = corners.var(axis=2)
    gain = _CONTRAST * bases.contrast / np.sqrt(blocks.var(axis=(1, 2)).mean())
    gain = max(gain, FAINTEST * bases.contrast / most)
    around = variances[:, [1, 0, 0, 1]] + variances[:, [2, 3, 3, 2]]
    quiet = np.argsort(around, axis=None)[: around.size // 4 + 1]
    values = corners.reshape(-1, size**2)[quiet[:: len(quiet) // _MOST_PATCHES + 1]]
    rows = augmented((gain * (values - values.mean(axis=1, keepdims=True))).astype(np.float32))
    noise = gain * most
    bounds = np.log([noise / 2, noise])
    for tolerance in _TOLERANCES:
        components, _ = prior.tree.search(rows, prior.tree.coefficients(noise))
        paths, orders = np.divmod(components, len(bases.orders))
        residuals = np.take_along_axis(rows, bases.orders[orders], axis=1) - bases.means[paths]
        squares = np.empty((len(rows), size**2 - 1, 1), np.float32)
        for path in np.unique(paths):
            squares[paths == path, :, 0] = (residuals[paths == path] @ bases.axes[path].T) ** 2
        given, options = (squares, paths, bases), {"xatol": tolerance}
        noise = float(np.exp(minimize_scalar(_loss, bounds=bounds, args=given, options=options).x))
    return float(noise / gain)


def _loss(log_noise: float, squares: np.ndarray, paths: np.ndarray, bases: Eigenbases) -> float:
    """The negative log-likelihood of rows, from their squared coordinates under their paths."""
    precisions, constants = bases.under_noise(np.exp(log_noise))
    distances = (precisions[paths] @ squares)[:, :, 0]
    joint = constants[paths].astype(np.float64) - 0.5 * distances
    return -float(np.logaddexp.reduce(joint, axis=1).mean())
