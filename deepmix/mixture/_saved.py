"""The fields that the mixtures save, and their checks."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from deepmix._checks import check_amount, check_choice, check_integer
from deepmix._models.covariance.parameters import check_definite
from deepmix._models.covariance.regularise import NAMED_AMOUNTS
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.deep.settings import check_diagonals, check_paths, check_symmetries
from deepmix._state import (
    COLUMN_FIELDS,
    Fields,
    check_columns,
    check_floats,
    check_probabilities,
    is_list,
    require,
)

MIXTURE_FIELDS = COLUMN_FIELDS | {
    "weights": "weights_",
    "converged": "converged_",
    "n_iter": "n_iter_",
    "weight_seen": "_weight_seen",
    "weighted": "_weighted",
    "column_steps": "_resolution",
}
FLAT_FIELDS = MIXTURE_FIELDS | {
    "covariance_type": "_covariance_type",
    "means": "means_",
    "covariances": "covariances_",
    "lower_bound": "lower_bound_",
    "lower_bounds": "lower_bounds_",
    "prior_root": "_prior_root",
}
DEEP_FIELDS = MIXTURE_FIELDS | {
    "diagonals": "diagonals_",
    "diagonal_biases": "diagonal_biases_",
    "diagonal_weights": "diagonal_weights_",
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
MAX_LENGTH = 1e125  # of a mean or a deviation, whose square must stay finite


def check_mixture(fields: Fields) -> int:
    """The checks that all mixtures share. Returns the width."""
    d = check_columns(fields)
    check_integer("n_iter", fields["n_iter"], 0)
    check_amount("weight_seen", fields["weight_seen"])
    require(isinstance(fields["converged"], bool), "converged must be true or false")
    if "column_steps" in fields:
        check_floats(fields["column_steps"], "column_steps", (d,), least=0)
    return d


def check_flat(fields: Fields, kinds: Collection[str]) -> None:
    d, k = check_mixture(fields), np.size(fields["weights"])
    check_choice("covariance_type", fields["covariance_type"], kinds)
    kind = COVARIANCE_TYPES[fields["covariance_type"]]
    check_probabilities(fields["weights"], "weights", (k,))
    check_floats(fields["means"], "means", (k, d), most=MAX_LENGTH)
    check_floats(fields["covariances"], "covariances", kind.shape(k, d))
    check_definite("covariances", fields["covariances"], kind, k, d)
    variances = kind.variances(fields["covariances"], k, d)
    require(
        float(variances.min()) >= MAX_LENGTH**-2, f"variances must be at least {MAX_LENGTH**-2:g}"
    )
    if "prior_root" in fields:
        root = fields["prior_root"]
        check_floats(root, "prior_root", (d,) if kind.diagonal else (d, d), most=MAX_LENGTH)
        require((root if kind.diagonal else root.diagonal()).all(), "prior_root must be invertible")
    if "dof" in fields:
        check_floats(fields["dof"], "dof", (k,), least=math.ulp(0))
    require(isinstance(fields["lower_bound"], float), "lower_bound must be a float")
    require(is_list(fields["lower_bounds"], float), "lower_bounds must be a list of floats")


def check_deep(fields: Fields) -> None:
    d, sizes = check_mixture(fields), np.shape(fields["weights"])
    check_probabilities(fields["weights"], "weights", sizes)
    check_paths(sizes, d)
    for name, shape in [("layer_matrices", (d, d)), ("layer_biases", (d,))]:
        layers = fields[name]
        require(
            isinstance(layers, list) and len(layers) == len(sizes) > 0,
            f"{name} must have an array for each axis of weights",
        )
        for index, size in enumerate(sizes):
            check_floats(layers[index], f"{name}[{index}]", (size, *shape), most=MAX_LENGTH)
    n_scales, n_symmetries = np.size(fields["scales"]), np.size(fields["symmetry_weights"])
    check_floats(fields["scales"], "scales", (n_scales,), least=math.ulp(0))
    check_probabilities(fields["scale_weights"], "scale_weights", (sizes[0], n_scales), axis=1)
    check_probabilities(fields["symmetry_weights"], "symmetry_weights", (n_symmetries,))
    check_floats(fields["symmetries"], "symmetries", (n_symmetries, d, d))
    check_symmetries(fields["symmetries"], d)
    check_floats(fields["prior_centre"], "prior_centre", (d,))
    check_floats(fields["prior_root"], "prior_root", (d, d))
    for matrices in (*fields["layer_matrices"], fields["prior_root"]):
        require(np.linalg.slogdet(matrices)[0].all(), "Each of its matrices must be invertible")
    # A path's deviations are about the products of these, and their squares must stay finite.
    top, *lower = fields["layer_matrices"]
    stretches = [np.log(np.abs(top).max(axis=2)), np.log(fields["scales"])]
    stretches += [np.linalg.slogdet(A)[1] / d for A in lower]
    _check_diagonals(fields, sizes, d)
    stretches.append(np.log(fields["diagonals"]))
    reach = sum(float(np.abs(logs).max()) for logs in stretches)
    require(reach <= math.log(MAX_LENGTH), f"Its layers must scale by under {MAX_LENGTH:g}")
    check_floats(fields["noise"], "noise", (d,), least=0)
    check_amount("noise_setting", fields["noise_setting"], NAMED_AMOUNTS)
    types: dict[str, Any] = {
        "objective": float,
        "layer_sizes": tuple,
        "event": str | None,
        "seconds": float,
    }
    require(
        is_list(fields["history"], dict)
        and all(isinstance(entry[key], types[key]) for entry in fields["history"] for key in types),
        f"Each entry of history must hold {', '.join(types)}",
    )


def _check_diagonals(fields: Fields, sizes: tuple[int, ...], d: int) -> None:
    count = np.size(fields["diagonal_weights"]) // sizes[0]
    check_diagonals(count, sizes, d)
    check_probabilities(fields["diagonal_weights"], "diagonal_weights", (sizes[0], count), axis=1)
    deviations, biases = fields["diagonals"], fields["diagonal_biases"]
    check_floats(deviations, "diagonals", (sizes[0], count, d), least=math.ulp(0))
    check_floats(biases, "diagonal_biases", (sizes[0], count, d), most=MAX_LENGTH)
    identity = (deviations == 1).all() and not biases.any()
    require(count > 1 or identity, "A node's only diagonal must be the identity")
