"""Checks of a Deep GMM's structure, and its limits."""

import math
from typing import Any

import numpy as np

from deepmix._checks import check_integer
from deepmix._engine.symmetry import Symmetries

MAX_PATHS = 100_000
MAX_VALUES = 2**27  # Gaussians times columns squared: 1 GB for each table of their matrices.
MAX_COMPONENTS = 800_000  # paths times symmetries
MAX_SYMMETRIES = 64
MAX_SCALES = 256
MAX_DIAGONALS = 1024
MAX_LAYERS = 24


def check_layer_sizes(layer_sizes: Any) -> tuple[int, ...]:
    if not isinstance(layer_sizes, tuple | list | np.ndarray) or not len(layer_sizes):
        raise ValueError(
            f"layer_sizes must be a tuple of integers, such as (4, 2) or (8,); got {layer_sizes!r}."
        )
    if len(layer_sizes) > MAX_LAYERS:
        raise ValueError(
            f"layer_sizes has {len(layer_sizes)} layers, and the limit is {MAX_LAYERS}. Use fewer: "
            "more than 3 rarely help."
        )
    for size in layer_sizes:
        check_integer("Each of layer_sizes", size, 1)
    return tuple(int(size) for size in layer_sizes)


def path_limit(n_features: int, n_symmetries: int) -> int:
    return min(MAX_PATHS, MAX_VALUES // n_features**2, MAX_COMPONENTS // n_symmetries)


def check_paths(sizes: tuple[int, ...], n_features: int = 1, n_symmetries: int = 1) -> None:
    count, limit = math.prod(sizes), path_limit(n_features, n_symmetries)
    if count > limit:
        if not limit:
            raise ValueError(
                f"A deep model is limited to {math.isqrt(MAX_VALUES):,} columns; got "
                f"{n_features:,}. Use FactorMixture, or fewer columns."
            )
        case = f" for {n_features} columns and {n_symmetries} symmetries" * (limit < MAX_PATHS)
        raise ValueError(
            f"layer_sizes={sizes} has {count:,} paths, and the limit{case} is {limit:,}. Use "
            "fewer or smaller layers."
        )


def check_diagonals(n_diagonals: int, sizes: tuple[int, ...], n_features: int = 1) -> None:
    """Each path has a mean for each diagonal."""
    check_integer("n_diagonals", n_diagonals, 1)
    limit = min(MAX_DIAGONALS, MAX_VALUES // (math.prod(sizes) * n_features))
    if n_diagonals > limit:
        case = f" for layer_sizes={sizes} and {n_features} columns" * (limit < MAX_DIAGONALS)
        raise ValueError(
            f"n_diagonals is limited to {limit:,}{case}; got {n_diagonals:,}. Use fewer."
        )


def check_symmetries(symmetries: Any, d: int) -> Symmetries:
    if symmetries is None:
        return Symmetries(np.eye(d)[None])
    matrices = np.array(symmetries, dtype=np.float64, order="C")
    if matrices.shape[1:] != (d, d) or not 1 <= len(matrices) <= MAX_SYMMETRIES:
        raise ValueError(
            f"symmetries must have shape (n, {d}, {d}) for {d} columns, with n from 1 to "
            f"{MAX_SYMMETRIES}; got {matrices.shape}."
        )
    if not np.isfinite(matrices).all() or (np.linalg.matrix_rank(matrices) < d).any():
        raise ValueError("Each of symmetries must be a finite, invertible matrix.")
    return Symmetries(matrices)
