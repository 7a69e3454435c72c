"""The fields of each class in a file, the attributes that they stand for, and their checks.

A field's name is part of the format. An attribute may be renamed, so long as its field is not.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._checks import check_amount, check_choice, check_integer
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture._covariance import COVARIANCE_TYPES
from deepmix.mixture._deep_settings import check_paths, check_symmetries
from deepmix.mixture._parameters import check_definite
from deepmix.patches import PatchDensity
from deepmix.patches._calibration import N_QUANTILES

Fields = dict[str, Any]

_MIXTURE = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "weights": "weights_",
    "converged": "converged_",
    "n_iter": "n_iter_",
    "weight_seen": "_weight_seen",
    "column_steps": "_steps",
}
_FLAT = _MIXTURE | {
    "covariance_type": "_covariance_type",
    "means": "means_",
    "covariances": "covariances_",
    "lower_bound": "lower_bound_",
    "lower_bounds": "lower_bounds_",
}
_DEEP = _MIXTURE | {
    "layer_matrices": "layer_matrices_",
    "layer_biases": "layer_biases_",
    "scales": "scales_",
    "scale_weights": "scale_weights_",
    "symmetries": "_symmetries",
    "symmetry_weights": "symmetry_weights_",
    "history": "history_",
    "prior_centre": "_prior_centre",
    "prior_root": "_prior_root",
    "noise": "_noise",
    "noise_setting": "_noise_setting",
}
_PATCHES = {"estimator": "estimator_", "quantiles": "_quantiles", "seed": "_seed"}


@dataclass(frozen=True)
class Layout:
    attributes: dict[str, str]  # by field
    check: Callable[[Any, Fields], None]
    optional: tuple[str, ...] = ()

    def restore(self, model: Any, fields: Fields) -> None:
        """Check the fields, and make ``model`` the fitted model that they describe."""
        if missing := self.attributes.keys() - fields.keys() - set(self.optional):
            raise ValueError(f"It lacks the fields {sorted(missing)}.")
        if unknown := fields.keys() - self.attributes.keys():
            raise ValueError(f"It has the unknown fields {sorted(unknown)}.")
        self.check(model, fields)
        for name, value in fields.items():
            restored = np.array(value, dtype=object) if name == "feature_names" else value
            setattr(model, self.attributes[name], restored)
        if "covariances" in fields:  # The precisions follow from them.
            model._adopt(model._components())


def fields_of(model: Any) -> Fields:
    attributes = LAYOUTS[type(model)].attributes
    return {name: getattr(model, a) for name, a in attributes.items() if hasattr(model, a)}


def _check_mixture(fields: Fields) -> int:
    """The checks that all mixtures share. Returns the width."""
    d = fields["n_features"]
    check_integer("n_features", d, 1)
    check_integer("n_iter", fields["n_iter"], 0)
    check_amount("weight_seen", fields["weight_seen"])
    _require(isinstance(fields["converged"], bool), "converged must be true or false")
    if "feature_names" in fields:
        names = fields["feature_names"]
        _require(_is_list(names, str) and len(names) == d, f"feature_names must be {d} strings")
    if "column_steps" in fields:
        _array(fields["column_steps"], "column_steps", (d,), least=0)
    return int(d)


def _check_flat(model: Any, fields: Fields) -> None:
    d, k = _check_mixture(fields), np.size(fields["weights"])
    student = isinstance(model, StudentMixture)
    kinds = ["full"] if student else list(COVARIANCE_TYPES)
    check_choice("covariance_type", fields["covariance_type"], kinds)
    kind = COVARIANCE_TYPES[fields["covariance_type"]]
    _probabilities(fields["weights"], "weights", (k,))
    _array(fields["means"], "means", (k, d))
    _array(fields["covariances"], "covariances", kind.shape(k, d))
    check_definite("covariances", fields["covariances"], kind, k, d)
    if student:
        _array(fields["dof"], "dof", (k,), least=math.ulp(0))
    _require(isinstance(fields["lower_bound"], float), "lower_bound must be a float")
    _require(_is_list(fields["lower_bounds"], float), "lower_bounds must be a list of floats")


def _check_deep(model: Any, fields: Fields) -> None:
    d, sizes = _check_mixture(fields), np.shape(fields["weights"])
    _probabilities(fields["weights"], "weights", sizes)
    check_paths(sizes, d)
    for name, shape in [("layer_matrices", (d, d)), ("layer_biases", (d,))]:
        layers = fields[name]
        _require(
            isinstance(layers, list) and len(layers) == len(sizes) > 0,
            f"{name} must have an array for each axis of weights",
        )
        for index, size in enumerate(sizes):
            _array(layers[index], f"{name}[{index}]", (size, *shape))
    n_scales, n_symmetries = np.size(fields["scales"]), np.size(fields["symmetry_weights"])
    _array(fields["scales"], "scales", (n_scales,), least=math.ulp(0))
    _probabilities(fields["scale_weights"], "scale_weights", (sizes[0], n_scales), axis=1)
    _probabilities(fields["symmetry_weights"], "symmetry_weights", (n_symmetries,))
    _array(fields["symmetries"], "symmetries", (n_symmetries, d, d))
    check_symmetries(fields["symmetries"], d)
    _array(fields["prior_centre"], "prior_centre", (d,))
    _array(fields["prior_root"], "prior_root", (d, d))
    for matrices in (*fields["layer_matrices"], fields["prior_root"]):
        _require(np.linalg.slogdet(matrices)[0].all(), "Each of its matrices must be invertible")
    _array(fields["noise"], "noise", (d,), least=0)
    check_amount("noise_setting", fields["noise_setting"], auto=True)
    types: dict[str, Any] = {
        "objective": float,
        "layer_sizes": tuple,
        "event": str | None,
        "seconds": float,
    }
    _require(
        _is_list(fields["history"], dict)
        and all(isinstance(entry[key], types[key]) for entry in fields["history"] for key in types),
        f"Each entry of history must hold {', '.join(types)}",
    )


def _check_patches(model: Any, fields: Fields) -> None:
    check_integer("patch_size", model.patch_size, 2)
    check_integer("seed", fields["seed"], 0)
    _require(
        getattr(fields["estimator"], "n_features_in_", None) == model.patch_size**2 - 1,
        f"Its estimator must be fitted to patches of patch_size={model.patch_size}",
    )
    _array(fields["quantiles"], "quantiles", (N_QUANTILES,))
    _require((np.diff(fields["quantiles"]) >= 0).all(), "quantiles must be in rising order")


def _array(value: Any, name: str, shape: tuple[int, ...], least: float = -math.inf) -> None:
    _require(
        isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64),
        f"{name} must be an array of floats",
    )
    _require(value.shape == shape, f"{name} must have shape {shape}, not {value.shape}")
    _require(np.isfinite(value).all(), f"{name} must be finite")
    _require((value >= least).all(), f"{name} must be {'positive' if least else 'at least 0'}")


def _probabilities(value: Any, name: str, shape: tuple[int, ...], axis: int | None = None) -> None:
    _array(value, name, shape, least=0)
    _require((abs(value.sum(axis=axis) - 1) < 1e-6).all(), f"{name} must sum to 1")


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(f"{message}.")


LAYOUTS: dict[type, Layout] = {
    GaussianMixture: Layout(_FLAT, _check_flat, ("feature_names", "column_steps")),
    StudentMixture: Layout(_FLAT | {"dof": "dof_"}, _check_flat, ("feature_names",)),
    DeepGaussianMixture: Layout(_DEEP, _check_deep, ("feature_names",)),
    PatchDensity: Layout(_PATCHES, _check_patches),
}
