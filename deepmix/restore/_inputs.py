"""Pictures, masks, kernels and noise levels, checked."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from deepmix._pictures import Stack, read_mask
from deepmix.restore._noise import Noise


@dataclass(frozen=True)
class Source:
    """Pictures at their own depth."""

    stack: Stack
    # The bands to restore (planes, height, width, channels). Grey that is stored as RGB is one
    # channel here, since its three noises are the same.
    pixels: np.ndarray

    @classmethod
    def of(cls, image: Any) -> "Source":
        stack = Stack.of(image)
        pixels = stack.values[..., stack.colours]
        rows = (row for plane in pixels for row in plane)
        copies = pixels.shape[3] == 3 and all((row == row[:, :1]).all() for row in rows)
        return cls(stack, pixels[..., :1] if copies else pixels)

    def without(self, missing: np.ndarray) -> "Source":
        """What the missing pixels hold, such as a fill value, says nothing of the range."""
        if self.pixels.dtype.kind != "f" or self.stack.bounded:
            return self
        values = np.where(missing[..., None], np.nan, self.stack.values)
        bounded = replace(self.stack, values=values).judged().bounded
        return replace(self, stack=replace(self.stack, bounded=bounded))

    def check(self, side: int, missing: np.ndarray | None = None) -> None:
        """It must hold a patch, and be a picture wherever it is not missing."""
        name, (_, height, width, _) = self.stack.name, self.pixels.shape
        if min(height, width) < side:
            raise ValueError(
                f"{name} is {height} x {width} pixels, smaller than the prior's patch of "
                f"{side} x {side}. Use a larger image, or a prior with a smaller patch_size."
            )
        known = np.True_ if missing is None else ~missing[..., None]
        if self.pixels.dtype.kind == "f" and not np.isfinite(self.pixels).all(where=known):
            problem = f"{name} has NaN, infinite or masked values"
            if missing is None:
                raise ValueError(f"{problem}. Fill them first, with inpaint.")
            raise ValueError(f"{problem} outside the mask. Add them to the mask.")

    def blank(self) -> np.ndarray:
        """Zeros for the channels to restore."""
        single = self.pixels.dtype.kind == "f" and self.pixels.itemsize <= 4
        return np.zeros(self.pixels.shape, np.float32 if single else np.float64)

    def result(self, restored: np.ndarray) -> np.ndarray:
        """Those channels in the shape that was given, with its alpha."""
        stack = self.stack
        if restored.shape != stack.values.shape:
            whole = np.empty(stack.values.shape, restored.dtype)
            whole[..., stack.colours] = restored
            if stack.alpha is not None:
                alpha = stack.values[..., stack.alpha] / stack.white
                whole[..., stack.alpha] = np.nan_to_num(alpha, nan=1.0)
            restored = whole
        if stack.bounded:
            np.clip(restored, 0, 1, out=restored)
        return restored.reshape(stack.shape)


def check_sigma(sigma: Any, source: Source) -> Noise | float | None:
    if sigma is None:
        return None
    if isinstance(sigma, Noise):
        return sigma._for_channels(source.pixels.shape[3])
    is_number = isinstance(sigma, Real) and not isinstance(sigma, bool)
    if is_number and 0 <= sigma < np.inf and (float(sigma) <= 1 or not source.stack.bounded):
        return float(sigma)
    if source.stack.bounded:
        raise ValueError(
            f"sigma must be None, a Noise, or a number from 0 to 1; got {sigma!r}. It is a share "
            "of white, so 25 grey levels of 255 are 25 / 255."
        )
    raise ValueError(
        f"sigma must be None, a Noise, or a number from 0, in the picture's units; got {sigma!r}."
    )


def check_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A mask for each plane of ``shape``, which is (planes, height, width)."""
    each = isinstance(mask, np.ndarray) and mask.shape == shape
    masks = np.array([read_mask(one, of_missing=True) for one in (mask if each else [mask])])
    if masks.shape[1:] != shape[1:]:
        raise ValueError(
            f"mask has shape {masks.shape[1:]}, and must have the image's height and width, "
            f"{shape[1:]}."
        )
    if masks.all(axis=(1, 2)).any():
        raise ValueError(
            "mask leaves no pixel to go by. It must be true only where a pixel is missing."
        )
    return np.broadcast_to(masks, shape)


def check_kernel(kernel: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The kernel, scaled to sum to 1."""
    kernel = np.asarray(kernel)
    if kernel.ndim != 2 or kernel.dtype.kind not in "biuf" or not np.isfinite(kernel).all():
        raise ValueError(
            f"kernel must be a 2-D array of finite numbers; got shape {kernel.shape} and dtype "
            f"{kernel.dtype}. A blur along rows has shape (1, length)."
        )
    kernel = kernel.astype(np.float64)
    if abs(kernel.sum()) <= 1e-6 * np.abs(kernel).sum():
        raise ValueError(
            "kernel sums to 0, so it would erase the picture's brightness. Give the blur itself, "
            "which is the image of one bright point."
        )
    if np.greater(kernel.shape, shape).any():
        raise ValueError(
            f"kernel has shape {kernel.shape}, larger than the image's {shape}. Crop it "
            "around its centre."
        )
    return kernel / kernel.sum()
