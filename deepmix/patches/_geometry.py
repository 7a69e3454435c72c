"""The shape of a patch, and how its pixels become a row."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepmix._checks import check_flag, check_integer

MAX_PATCH_SIZE = 32  # A covariance then has a million values, or nine in colour.


@dataclass(frozen=True)
class Geometry:
    """A square patch of one channel or of three.

    Its *values* run along rows of pixels, with a pixel's channels side by side. Its *row* is those
    values less their one mean, and without the last, which the others then determine. So a row
    has no brightness, but keeps its hue.
    """

    size: int
    color: bool = False

    def __post_init__(self) -> None:
        check_integer("patch_size", self.size, 2, MAX_PATCH_SIZE)
        object.__setattr__(self, "size", int(self.size))  # numpy's small integers overflow.
        check_flag("color", self.color)

    @classmethod
    def of_width(cls, width: int) -> Self:
        """The geometry whose rows have so many columns. No square is three times another."""
        for channels in (1, 3):
            size = math.isqrt((width + 1) // channels)
            if size > 1 and channels * size**2 - 1 == width:
                return cls(size, channels == 3)
        raise ValueError(
            f"The model has {width} columns, and a patch has patch_size**2 - 1, or "
            "3 * patch_size**2 - 1 in colour. Fit it to rows of sample_patches."
        )

    @property
    def channels(self) -> int:
        return 3 if self.color else 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.color else (self.size, self.size)

    @property
    def n_values(self) -> int:
        return self.channels * self.size**2

    @property
    def width(self) -> int:
        """The columns of a row."""
        return self.n_values - 1

    def map_shape(self, shape: tuple[int, ...], stride: int = 1) -> tuple[int, int]:
        """How many patches fit down and across an image."""
        return (shape[0] - self.size) // stride + 1, (shape[1] - self.size) // stride + 1

    def windows(self, image: np.ndarray, stride: int = 1) -> np.ndarray:
        """A view of every patch, with shape ``map_shape + shape``."""
        windows = sliding_window_view(image, self.shape)[::stride, ::stride]
        return windows[:, :, 0] if self.color else windows

    def to_rows(self, patches: np.ndarray) -> np.ndarray:
        """Rows from a stack of float patches, flattened or not."""
        values = patches.reshape(-1, self.n_values)
        average = np.full(self.n_values, 1 / self.n_values, values.dtype)
        return values[:, :-1] - (values @ average)[:, None]

    def to_patches(self, rows: np.ndarray) -> np.ndarray:
        """The stack of patches, each of mean 0, that have these rows."""
        return np.column_stack([rows, -rows.sum(axis=1)]).reshape(-1, *self.shape)

    def basis(self) -> np.ndarray:
        """The matrix of shape (n_values, width) that takes a row to its patch's values."""
        return np.vstack([np.eye(self.width), -np.ones(self.width)])

    def permutations(self) -> np.ndarray:
        """The 8 rotations and flips, as orders of the values; see `patch_symmetries`."""
        grid = np.arange(self.n_values).reshape(self.shape)
        sides = (grid, grid.swapaxes(0, 1))
        return np.array([np.rot90(side, k).ravel() for side in sides for k in range(4)])

    def symmetries(self) -> np.ndarray:
        """The same 8, as matrices that act on rows."""
        return self.basis()[self.permutations()[:, :-1]]
