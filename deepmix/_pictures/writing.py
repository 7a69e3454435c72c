"""A picture, written as its original was: with the same numbers, bands, planes and metadata."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from deepmix._pictures.encoding import DESCRIBING_TAGS, encode, encode_like
from deepmix._pictures.metadata import TEXT_TAGS, metadata_of
from deepmix._pictures.reading import DAMAGE, netpbm_white, reading
from deepmix._pictures.stacks import Stack
from deepmix._pictures.tiffs import Tiff
from deepmix._targets import replacing

LOSSLESS = (".png", ".tif", ".tiff")
_MODES = {(1, None): "L", (2, 1): "LA", (3, None): "RGB", (4, 3): "RGBA"}  # by bands and alpha
_CONVERTED = {"1": "one bit a pixel", "P": "palette", "PA": "palette", "CMYK": "CMYK", "LAB": "Lab"}


class ResultFile:
    """Made before the work: it refuses a format that would lose pixels, and warns of the rest."""

    def __init__(self, original: Path, stack: Stack, target: Path) -> None:
        self.original, self.stack, self.target = original, stack, target
        self.kind = Image.registered_extensions()[target.suffix.lower()]
        self.dtype = stack.values.dtype
        self.levels = (0, int(stack.white)) if stack.white > 1 else None  # of black and white
        self.metadata: dict[str, Any] = {}
        with reading(original) as (file, tiff):
            if tiff and tiff.is_plain:
                self.dtype, self.levels = np.dtype(tiff.page.dtype), tiff.levels
            self.is_copy = bool(tiff and tiff.is_plain and self.kind == "TIFF")
            said, lost = (set(), set()) if self.is_copy else self._read_metadata(file)
            lost |= self._lost_of(tiff) if tiff else set()
        lost |= set() if self.is_copy else said - self._try_out()
        if self.levels and (span := self.levels[1] - self.levels[0]) not in (255, 65535):
            lost.add(f"packing in {span.bit_length()} bits (the scale is kept)")
        if lost:
            message = f"{target} will not keep, of {original}: {'; '.join(sorted(lost))}."
            warnings.warn(message, stacklevel=2)

    def write(self, restored: np.ndarray) -> None:
        """Write restored floats, which are overwritten on the way."""
        restored = restored.reshape(self.stack.values.shape)
        with reading(self.original) as (_, tiff):
            if tiff and self.is_copy:
                data = encode_like(tiff, self._stored_in(tiff, restored))
            else:
                data = encode(self._scaled(restored), self.metadata, self.kind)
        with replacing(self.target) as file:
            file.write(data)

    def _stored_in(self, tiff: Tiff, restored: np.ndarray) -> np.ndarray:
        """The original's values, of which those that were not restored stay exactly as they are."""
        planes = tiff.arranged(stored := tiff.stored())
        indices = np.ndindex(planes.shape[:-3])
        for index, before, after in zip(indices, self.stack.values, restored, strict=True):
            changed = (after != before / self.stack.white) & np.isfinite(after)
            colours = after[..., : tiff.alpha]
            if tiff.is_premultiplied:
                colours *= after[..., tiff.alpha, None]
            if tiff.is_inverted:
                colours[...] = 1 - colours
            values = self._scaled(after)
            if self.dtype.kind in "iu":  # A restored value must not come to mean "no data".
                values ^= tiff.lacks_data(values)
            np.copyto(planes[index], values, where=changed)
        return stored

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self.levels:
            values *= self.levels[1] - self.levels[0]
            values += self.levels[0]
        if self.dtype.kind in "iu":
            low, high = np.iinfo(self.dtype).min, np.nextafter(np.iinfo(self.dtype).max + 1.0, 0)
            return np.clip(np.rint(values, out=values), low, high, out=values).astype(self.dtype)
        most = np.finfo(self.dtype).max  # Sharpening can pass that of float16.
        return np.clip(values, -most, most, out=values).astype(self.dtype)

    def _read_metadata(self, file: BinaryIO) -> tuple[set[str], set[str]]:
        """Names for what Pillow finds in the original, and for what reading it has lost."""
        with suppress(*DAMAGE), Image.open(file) as picture:  # It cannot open every TIFF.
            if (white := netpbm_white(picture)) > 255:
                self.levels = (0, white)
            self.metadata, said = metadata_of(picture, file)
            return said, {name for mode, name in _CONVERTED.items() if mode == picture.mode}
        return set(), set()

    def _try_out(self) -> set[str]:
        """Refuse a format that cannot hold the pixels. Else, name the metadata that it holds."""
        planes, _, _, bands = self.stack.values.shape
        mode = _MODES.get((bands, self.stack.alpha))
        if self.metadata.get("icc_profile", b"")[16:20] != (b"RGB " if bands > 2 else b"GRAY"):
            self.metadata.pop("icc_profile", None)  # as that of a CMYK picture, which is now RGB
        fits_png = planes == 1 and bool(mode) and self.dtype in (np.uint8, np.uint16)
        if self.kind == "TIFF" or (fits_png and (self.kind == "PNG" or self.dtype == np.uint8)):
            with suppress(OSError, ValueError, KeyError):
                blank = np.zeros((1, 8, 8, bands), np.uint8)
                trial = Image.open(file := io.BytesIO(encode(blank, self.metadata, self.kind)))
                if trial.mode == mode:
                    return metadata_of(trial, file)[1]
        raise ValueError(
            f"{self.target} cannot hold a picture of {bands} x {self.dtype} a pixel"
            f"{f', in {planes} planes' * (planes > 1)}. Name a {'.png or ' * fits_png}.tif file."
        )

    def _lost_of(self, tiff: Tiff) -> set[str]:
        page = tiff.page
        kept = {*DESCRIBING_TAGS, 32997, 32998}  # The last two give a volume's depth.
        if not self.is_copy:
            told = (*TEXT_TAGS, 700, 34665, 34675, 34853) if self.metadata else ()  # by `_try_out`
            kept = {*told, 274, 297, 270 * page.is_shaped}
        tags = [tag for tag in page.tags if tag.code in DESCRIBING_TAGS or tag.code >= 2**15]
        losses = {f"TIFF's {tag.name}": tag.code not in kept for tag in tags} | {
            "pixel size": not (self.is_copy or "dpi" in self.metadata or page.resolution == (1, 1)),
            "the planes past a place where it is cut short": tiff.is_cut(),
            "pages of another size or type": not tiff.is_whole,
            "the smaller levels of its pyramid": tiff.series[0].is_pyramidal,
        }
        return {name for name, is_lost in losses.items() if is_lost}
