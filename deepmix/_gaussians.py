"""The one view of a fitted mixture's Gaussians, which transport, restoring and the plots read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from deepmix._checks import check_choice
from deepmix._frames import as_array, labels_in

Index = np.ndarray | slice


@dataclass(frozen=True)
class Gaussians:
    """A Gaussian for each path ``p``, scale ``s`` and symmetry ``T``, numbered in C order.

    It has the weight ``weights[p] * scale_weights[p, s] * symmetry_weights[T]``, the mean
    ``T @ means[p]`` and the covariance ``scales[s]**2 * T @ covariance[p] @ T.T``. The paths of a
    flat mixture are its components. With ``dof`` they are Student-t, and these are their shapes.
    """

    weights: np.ndarray  # (n_paths,)
    means: np.ndarray  # (n_paths, d)
    # (paths, columns) to (n, c, c), or (n, c) if diagonal. All of them may not fit in memory.
    covariances: Callable[[Index, Index], np.ndarray]
    diagonal: bool = False
    scales: np.ndarray = field(default_factory=lambda: np.ones(1))
    scale_weights: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))  # or (n_paths, s)
    symmetries: np.ndarray | None = None  # (n_symmetries, d, d); None is the identity alone
    symmetry_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    dof: np.ndarray | None = None  # (n_paths,)
    names: tuple[Any, ...] = ()  # of the columns, if the data had any

    @classmethod
    def listed(
        cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, **rest: Any
    ) -> "Gaussians":
        """From covariances ``(k, d, d)``, or their diagonals ``(k, d)``."""
        return cls(weights, means, partial(_select, covariances), covariances.ndim == 2, **rest)

    def __getstate__(self) -> dict[str, Any]:
        """``covariances`` may be a local function, so a pickle holds its values."""
        values = self.covariances(slice(None), slice(None))
        return vars(self) | {"covariances": partial(_select, values)}

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    @property
    def count(self) -> int:
        return len(self.weights) * len(self.scales) * len(self.symmetry_weights)

    def flatten(self, columns: Index = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight, mean and covariance of every Gaussian, in these columns."""
        weights = (self.weights[:, None] * self.scale_weights)[:, :, None] * self.symmetry_weights
        if self.symmetries is None:
            means = self.means[:, None, columns]
            covariances = self.covariances(slice(None), columns)[:, None]
        else:
            turns = self.symmetries[:, columns]
            means = np.einsum("sij,pj->psi", turns, self.means)
            covariances = turns @ self.covariances(slice(None), slice(None))[:, None] @ turns.mT
        covariances = np.stack([covariances * scale**2 for scale in self.scales], axis=1)
        means = np.repeat(means[:, None], len(self.scales), axis=1).reshape(self.count, -1)
        return weights.ravel(), means, covariances.reshape(self.count, *covariances.shape[3:])


def mixture_in(model: Any) -> Any:
    """The mixture that a `PatchDensity`, a search or the like holds, or else the model itself."""
    while not hasattr(model, "__deepmix_gaussians__"):  # A `TableMixture` is not its estimator.
        inner = getattr(model, "best_estimator_", getattr(model, "estimator_", None))
        if inner is None:
            break
        model = inner
    return model


def gaussians_of(model: Any, name: str = "model") -> Gaussians:
    """The Gaussians of a fitted mixture, ours or scikit-learn's, or of a model that holds one."""
    labels, model = tuple(labels_in(model)), mixture_in(model)  # A holder may give it bare arrays.
    if hasattr(model, "__deepmix_gaussians__") and hasattr(model, "weights_"):
        own = model.__deepmix_gaussians__()
        return own if own.names else replace(own, names=labels)
    if not all(hasattr(model, attribute) for attribute in ("weights_", "means_", "covariances_")):
        raise NotFittedError(
            f"{name}, of type {type(model).__name__}, is not a fitted mixture: it lacks weights_, "
            "means_ or covariances_. Pass a mixture, after calling its fit."
        )
    weights, means, covariances = (
        as_array(getattr(model, attribute), f"{name}.{attribute}")
        for attribute in ("weights_", "means_", "covariances_")
    )
    if means.ndim != 2 or weights.shape != means.shape[:1]:
        raise ValueError(f"{name}.means_ must have a row for each of {name}.weights_.")
    return Gaussians.listed(
        weights,
        means,
        _each(covariances, getattr(model, "covariance_type", "full"), means.shape, name),
        dof=as_array(model.dof_, f"{name}.dof_") if hasattr(model, "dof_") else None,
        names=tuple(labels_in(model)) or labels,
    )


def _each(stored: np.ndarray, kind: str, size: tuple[int, ...], name: str) -> np.ndarray:
    """scikit-learn's covariances. Their shape counts, since the setting may have changed since."""
    k, d = size
    shapes = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
    check_choice(f"{name}.covariance_type", kind, shapes)
    fitting = [other for other in (kind, *shapes) if shapes[other] == stored.shape]
    if not fitting:
        raise ValueError(f'{name}.covariances_ must be of shape {shapes[kind]} for type "{kind}".')
    if fitting[0] in ("full", "tied"):
        return np.broadcast_to(stored, (k, d, d))
    return np.broadcast_to(stored.reshape(k, -1), (k, d))


def _select(covariances: np.ndarray, paths: Index, columns: Index) -> np.ndarray:
    chosen = covariances[paths][:, columns]
    return chosen if chosen.ndim == 2 else chosen[:, :, columns]
