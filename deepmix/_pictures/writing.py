"""A picture, written as its original was: with the same numbers, bands, planes and metadata."""

import io
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from deepmix._pictures.encoding import TiffLayout, encode_png, encode_with_pillow
from deepmix._pictures.metadata import Metadata
from deepmix._pictures.reading import reading, stated_white
from deepmix._pictures.stacks import Stack
from deepmix._pictures.tiffs import plain_tiff, stored_levels
from deepmix._targets import replacing

_TIFF = (".tif", ".tiff")
LOSSLESS = (".png", *_TIFF)
_CONVERTED = {"1": "one bit a pixel", "P": "palette", "PA": "palette", "CMYK": "CMYK", "LAB": "Lab"}


@dataclass(frozen=True)
class PixelFormat:
    """What a file keeps of its original."""

    path: str | os.PathLike[str]
    shape: tuple[int, ...]  # (planes, height, width, bands)
    dtype: np.dtype  # as it is stored
    levels: tuple[int, int] | None  # of black and white; None for numbers that need no scaling
    metadata: Metadata
    layout: TiffLayout | None  # if the original is a TIFF
    lost: tuple[str, ...]  # whatever the target is

    @classmethod
    def of(cls, path: str | os.PathLike[str], stack: Stack) -> "PixelFormat":
        """``stack`` is what was read from the file."""
        dtype, layout = stack.values.dtype, None
        levels = (0, int(stack.white)) if dtype.kind == "u" else None
        with reading(path) as file:
            if white := stated_white(file):
                levels = (0, white) if white > 255 else levels
            metadata, lost = _seen_by_pillow(path)
            with plain_tiff(file) as tiff:
                if tiff is not None:
                    page, layout = tiff.pages.first, TiffLayout.of(tiff)
                    dtype, levels = np.dtype(page.dtype), stored_levels(page)
                    metadata = Metadata.of_page(page, metadata.exif)
                    lost = ["pages of another size or type"] * (len(tiff.pages) > len(layout.pages))
                    if levels and levels[1] - levels[0] not in (255, 65535):
                        lost.append(f"packing in {page.bitspersample} bits (the scale is kept)")
        # A CMYK picture was read as RGB, so its profile no longer describes it.
        if metadata.profile and metadata.profile[16:20] not in _spaces(stack, layout):
            metadata, lost = replace(metadata, profile=None), [*lost, "colour profile"]
        return cls(path, stack.values.shape, dtype, levels, metadata, layout, tuple(lost))

    def check(self, target: Path) -> None:
        """Before the work, refuse a format that would lose pixels, and warn of any other loss."""
        suffix = target.suffix.lower()
        if not self._fits(suffix):
            planes, _, _, bands = self.shape
            raise ValueError(
                f"{target} cannot hold a picture of {bands} x {self.dtype} a pixel"
                f"{f', in {planes} planes' * (planes > 1)}. End its name in "
                f"{'.png or ' * self._fits('.png')}.tif."
            )
        if lost := [*self.lost, *self._lost_in(suffix)]:
            warnings.warn(
                f"{target} will not keep, of {self.path}: {'; '.join(lost)}.", stacklevel=2
            )

    def write(self, values: np.ndarray, target: Path) -> None:
        """Write restored floats, which are overwritten on the way."""
        suffix, values = target.suffix.lower(), values.reshape(self.shape)
        if suffix in _TIFF and self.layout and self.layout.inverted:
            values[..., : self.layout.alpha] = 1 - values[..., : self.layout.alpha]
        if self.levels:
            black, white = self.levels
            values *= white - black
            values += black
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            np.clip(np.rint(values, out=values), limits.min, limits.max, out=values)
        data = self._encode(values.astype(self.dtype), suffix)
        with replacing(target) as file:
            file.write(data)

    def _encode(self, stack: np.ndarray, suffix: str) -> bytes:
        if suffix in _TIFF:
            layout = self.layout or TiffLayout.single(self.shape[3], self.metadata)
            return layout.encode(stack, self.metadata.profile)
        if suffix == ".png":
            return encode_png(stack[0], self.metadata)
        return encode_with_pillow(stack[0], self.metadata, suffix)

    def _trial(self, suffix: str) -> Image.Image:
        blank = np.zeros((1, 8, 8, self.shape[3]), self.dtype)
        return Image.open(io.BytesIO(self._encode(blank, suffix)))

    def _fits(self, suffix: str) -> bool:
        if suffix in _TIFF:
            return True
        planes, _, _, bands = self.shape
        alpha = None if bands % 2 else bands - 1
        if planes > 1 or bands > 4 or (self.layout and self.layout.alpha != alpha):
            return False
        if suffix == ".png":
            return self.dtype in (np.uint8, np.uint16)
        with suppress(OSError, ValueError, KeyError):
            mode = ("L", "LA", "RGB", "RGBA")[bands - 1]
            return self.dtype == np.uint8 and self._trial(suffix).mode == mode
        return False

    def _lost_in(self, suffix: str) -> list[str]:
        given = self.metadata
        if suffix in _TIFF:
            return ["EXIF data of the exposure and the place"] * given.has_exif_groups
        kept = Metadata.of_picture(self._trial(suffix))
        page = self.layout.pages[0] if self.layout else {}
        has_size = given.dpi or page.get("resolution", (1, 1)) != (1, 1)
        losses = {
            "colour profile": given.profile and not kept.profile,
            "pixel size": has_size and not (given.dpi and kept.dpi),
            "EXIF data": (given.exif and not kept.exif)
            or given.has_exif_groups > kept.has_exif_groups,
            "TIFF tags": any(tag[0] not in given.exif for tag in page.get("extratags", ())),
        }
        return [name for name, is_lost in losses.items() if is_lost]


def _seen_by_pillow(path: str | os.PathLike[str]) -> tuple[Metadata, list[str]]:
    """The metadata, and what reading has lost."""
    with suppress(OSError, ValueError), Image.open(path) as picture:  # It cannot open every TIFF.
        lost = [_CONVERTED[picture.mode]] if picture.mode in _CONVERTED else []
        metadata = Metadata.of_picture(picture)
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            lost.append("further frames. Only the first is restored")
        return metadata, lost
    return Metadata(), []


def _spaces(stack: Stack, layout: TiffLayout | None) -> tuple[bytes, ...]:
    """The colour spaces of the profiles that can describe the bands as they are written."""
    if layout:
        return b"RGB ", b"GRAY"
    return (b"RGB " if stack.values.shape[3] >= 3 else b"GRAY",)
