"""Pictures, masks, kernels and noise levels, checked."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from deepmix._pictures import Stack, read_mask
from deepmix.restore._noise.blocks import SIDE, Blocks
from deepmix.restore._noise.model import Noise
from deepmix.restore._problems.masked import fill_smoothly

_SIZES = 1e-140, 1e150  # of a picture's largest value, within which float64 holds its variances


@dataclass(frozen=True)
class Original:
    """The picture or the stack that was given."""

    stack: Stack
    # The bands to restore (planes, height, width, channels). Grey that is stored as RGB is one
    # channel here, since its three noises are the same.
    pixels: np.ndarray
    white: float
    holes: np.ndarray | None  # (planes, height, width): where a value is unknown, and a guess
    kept: np.ndarray  # the cells that a result leaves as they are

    @classmethod
    def of(cls, stack: Stack, missing: np.ndarray | None = None) -> "Original":
        """``missing`` marks pixels that may hold anything, as cells with no data may."""
        kept = stack.no_data
        if missing is not None:
            stack = stack.without(missing[..., None])
            empty = stack.no_data.all(axis=(1, 2), keepdims=True)  # Nothing can fill those.
            kept = ~missing[..., None] | empty
        pixels, white, holes = stack.values[..., stack.colours], stack.white, None
        known = ~stack.no_data[..., stack.colours]
        if pixels.dtype.kind == "f":
            _check_size(np.abs(pixels).max(where=known, initial=0), stack.name, missing is not None)
        if not known.all():
            pixels, white, holes = _filled(stack, known), 1.0, np.any(~known, axis=3)
        rows = (row for plane in pixels for row in plane)
        copies = pixels.shape[3] == 3 and all((row == row[:, :1]).all() for row in rows)
        return cls(stack, pixels[..., :1] if copies else pixels, white, holes, kept)

    def check(self, side: int) -> None:
        name, (_, height, width, _) = self.stack.name, self.pixels.shape
        if min(height, width) < side:
            raise ValueError(
                f"{name} is {height} x {width} pixels, smaller than the prior's patch of "
                f"{side} x {side}. Use a larger image, or a prior with a smaller patch_size."
            )

    def blocks(self, planes: slice, side: int = SIDE) -> Blocks:
        holes = None if self.holes is None else self.holes[planes]
        return Blocks.of(self.pixels[planes], self.white, holes, side)

    def result(self, restored: np.ndarray) -> np.ndarray:
        """Those channels in the shape that was given, but with its own alpha and ``kept`` cells."""
        stack = self.stack
        whole = np.clip(restored, *stack.limits, out=restored)
        if restored.shape != stack.values.shape:
            whole = np.empty(stack.values.shape, restored.dtype)
            whole[..., stack.colours] = restored
            if stack.alpha is not None:
                alpha = stack.values[..., stack.alpha] / stack.white
                whole[..., stack.alpha] = np.nan_to_num(alpha, nan=1.0)
        np.divide(stack.values, stack.white, out=whole, where=self.kept)
        return whole.reshape(stack.shape)


def _check_size(largest: np.floating, name: str, has_mask: bool) -> None:
    if not np.isfinite(largest):
        remedy = "Fill them first, with inpaint"
        remedy = "They lie outside the mask: add them to it" if has_mask else remedy
        raise ValueError(f"{name} has NaN, infinite or masked values. {remedy}.")
    if largest and not _SIZES[0] <= largest.item() <= _SIZES[1]:
        raise ValueError(
            f"{name} has values of up to {np.format_float_scientific(largest, 1)} in size, and "
            f"that must lie from {_SIZES[0]:g} to {_SIZES[1]:g}. Rescale it."
        )


def _filled(stack: Stack, known: np.ndarray) -> np.ndarray:
    """A first guess, over the whole picture, since a hole may be larger than a tile."""
    is_single = stack.bounded and stack.values.itemsize <= 4
    guess = np.zeros(known.shape, np.float32 if is_single else np.float64)
    colours = stack.values[..., stack.colours]
    np.divide(colours, stack.white, out=guess, where=known, casting="same_kind")
    for plane, channel in np.argwhere(known.any(axis=(1, 2))):
        fill_smoothly(guess[plane, :, :, channel], ~known[plane, :, :, channel])
    return guess


def check_sigma(sigma: Any, original: Original) -> Noise:
    if isinstance(sigma, Noise):
        if len(sigma._growths) not in (0, channels := original.pixels.shape[3]):
            raise ValueError(
                f"sigma is the noise of {len(sigma._growths)} channel(s), and the picture has "
                f"{channels}; equal channels count as one. Estimate the noise from a picture of "
                "the same kind, or give its .sigma, for white noise."
            )
        return sigma
    bounded = original.stack.bounded
    most = 1.0 if bounded else float(original.pixels.max()) - float(original.pixels.min()) or 1.0
    if isinstance(sigma, Real) and not isinstance(sigma, bool) and 0 <= float(sigma) <= most:
        return Noise(float(sigma))
    units = "a share of white, so 25 grey levels of 255 are 25 / 255"
    units = units if bounded else "in the picture's units, since its numbers have their own range"
    raise ValueError(
        f"sigma must be None, a Noise, or a number from 0 to {most:g}; got {sigma!r}. "
        f"It is {units}."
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
