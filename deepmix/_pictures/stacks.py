"""All of a picture: every plane of a stack, and every band."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from deepmix._pictures.depths import far_cells, fill_cells, limits_of, white_level
from deepmix._pictures.picture import pixels_of
from deepmix._pictures.reading import converted_planes, reading


@dataclass(frozen=True)
class Stack:
    values: np.ndarray  # (planes, height, width, bands), at their own depth
    no_data: np.ndarray  # as the values: true in cells whose number means nothing
    alpha: int | None  # the band that is opacity
    shape: tuple[int, ...]  # as it was given
    name: str  # as the subject of a message
    white: float = 1.0

    @classmethod
    def of(cls, image: Any) -> "Stack":
        """From an array, a path or a Pillow image. Only a TIFF file has several planes."""
        if isinstance(image, cls):
            return image
        is_file = isinstance(image, str | os.PathLike)
        if is_file or isinstance(image, Image.Image):
            stack = (is_file and cls._of_tiff(image)) or cls._of_array(*pixels_of(image))
        else:
            stack = cls._of_array(np.asarray(image), "The image")
        # Floats, and the wide integers of a file, have no white, and keep their own range.
        if stack.values.dtype.kind == "f" or (is_file and stack.values.itemsize > 2):
            stack = stack.without(far_cells(stack.values) | fill_cells(stack.values))
        else:
            stack = replace(stack, white=white_level(stack.values, stack.name))
        if np.ma.is_masked(image):
            hidden = image.mask.reshape(stack.values.shape)
            values = np.where(hidden, np.nan, stack.values / stack.white)
            stack = replace(stack, values=values, white=1.0)
        return stack

    @classmethod
    def _of_array(cls, values: np.ndarray, name: str) -> "Stack":
        has_channels = values.ndim > 2 and values.shape[-1] <= 4
        whole = values if has_channels else values[..., None]
        if whole.ndim not in (3, 4) or not values.size:
            raise ValueError(
                f"{name} has shape {values.shape}; give (height, width), or (height, width, "
                "channels) with up to 4 channels, or a stack of those along axis 0."
            )
        whole = whole if whole.ndim == 4 else whole[None]
        alpha = None if whole.shape[-1] % 2 else whole.shape[-1] - 1
        return cls(whole, np.broadcast_to(False, whole.shape), alpha, values.shape, name)

    @classmethod
    def _of_tiff(cls, path: str | os.PathLike[str]) -> "Stack | None":
        name = f"The picture {path}"
        with reading(path) as (file, tiff):
            if tiff is None:
                return None
            if tiff.is_plain:
                stored = tiff.arranged(tiff.stored())
                stored = np.ascontiguousarray(stored).reshape(-1, *stored.shape[-3:])
                stack = cls(tiff.shown(stored), tiff.lacks_data(stored), tiff.alpha, (), name)
                stack = stack.without(fill_cells(stored))  # as stored, before integers are shifted
            else:
                stack = cls._of_array(np.stack(list(converted_planes(tiff, file))), name)
        count, height, width, bands = stack.values.shape
        shape = (count,) * (count > 1) + (height, width) + (bands,) * (bands > 1)
        return replace(stack, shape=shape)

    def without(self, cells: Any) -> "Stack":
        """The stack with no data in these cells too."""
        return replace(self, no_data=self.no_data | cells) if cells.any() else self

    @property
    def colours(self) -> slice | list[int]:
        """The bands but for alpha."""
        bands = self.values.shape[3]
        if self.alpha in (None, bands - 1):
            return slice(self.alpha)
        return [band for band in range(bands) if band != self.alpha]

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Those of a result: 0 and 1, or infinite for numbers that have a range of their own."""
        if self.values.dtype.kind != "f":
            return (0, 1) if self.values.itemsize <= 2 else (-np.inf, np.inf)
        return limits_of(np.where(self.no_data, np.nan, self.values)[..., self.colours])

    @property
    def bounded(self) -> bool:
        return self.limits == (0, 1)
