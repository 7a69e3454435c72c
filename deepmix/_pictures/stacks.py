"""All of a picture: every plane of a stack, and every band."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from deepmix._pictures.depths import runs_from_0_to_1, white_level
from deepmix._pictures.picture import pixels_of
from deepmix._pictures.reading import reading
from deepmix._pictures.tiffs import (
    alike_pages,
    alpha_band,
    page_grid,
    page_values,
    plain_tiff,
    upright,
)


@dataclass(frozen=True)
class Stack:
    values: np.ndarray  # (planes, height, width, bands), at their own depth
    alpha: int | None  # the band that is opacity
    shape: tuple[int, ...]  # as it was given
    name: str  # as the subject of a message
    white: float = 1.0
    bounded: bool = True  # False for numbers that have a range of their own

    @classmethod
    def of(cls, image: Any) -> "Stack":
        """From an array, a path or a Pillow image. Only a TIFF file has several planes."""
        if isinstance(image, cls):
            return image
        if isinstance(image, str | os.PathLike):
            stack = cls._of_tiff(image) or cls._of_array(*pixels_of(image))
            if stack.values.dtype.kind in "iu" and stack.values.itemsize > 2:
                return replace(stack, values=stack.values.astype(np.float64), bounded=False)
        elif isinstance(image, Image.Image):
            stack = cls._of_array(*pixels_of(image))
        else:
            stack = cls._of_array(np.asarray(image), "The image")
        if stack.values.dtype.kind != "f":
            stack = replace(stack, white=white_level(stack.values, stack.name))
        if np.ma.is_masked(image):
            hidden = image.mask.reshape(stack.values.shape)
            values = np.where(hidden, np.nan, stack.values / stack.white)
            stack = replace(stack, values=values, white=1.0)
        return stack.judged()

    @classmethod
    def _of_array(cls, values: np.ndarray, name: str) -> "Stack":
        has_channels = values.ndim > 2 and values.shape[-1] <= 4
        whole = values if has_channels else values[..., None]
        if whole.ndim not in (3, 4) or not values.size:
            raise ValueError(
                f"{name} has shape {values.shape}; give (height, width), or (height, width, "
                "channels) with up to 4 channels, or a stack of those along axis 0."
            )
        alpha = None if whole.shape[-1] % 2 else whole.shape[-1] - 1
        return cls(whole if whole.ndim == 4 else whole[None], alpha, values.shape, name)

    @classmethod
    def _of_tiff(cls, path: str | os.PathLike[str]) -> "Stack | None":
        with reading(path) as file, plain_tiff(file) as tiff:
            if tiff is None:
                return None
            pages = alike_pages(tiff)
            orientation = pages[0].tags.valueof("Orientation")
            planes = [
                upright(np.dstack([page_values(pages[number]) for number in row]), orientation)
                for row in page_grid(tiff, len(pages))
            ]
            values = np.stack(planes)
            count, height, width, bands = values.shape
            shape = (count,) * (count > 1) + (height, width) + (bands,) * (bands > 1)
            return cls(values, alpha_band(pages[0]), shape, f"The picture {path}")

    @property
    def colours(self) -> slice | list[int]:
        """The bands but for alpha."""
        bands = self.values.shape[3]
        if self.alpha is None or self.alpha == bands - 1:
            return slice(self.alpha)
        return [band for band in range(bands) if band != self.alpha]

    def judged(self) -> "Stack":
        """With ``bounded`` as the values show it."""
        if self.values.dtype.kind != "f":
            return self
        return replace(self, bounded=runs_from_0_to_1(self.values[..., self.colours]))
