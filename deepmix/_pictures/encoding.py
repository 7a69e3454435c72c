"""Pixels and metadata in, the bytes of a file out."""

import io
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from deepmix._pictures.metadata import (
    TEXT_TAGS,
    Metadata,
    describing_tags,
    is_turned,
    resolution_of,
)
from deepmix._pictures.tiffs import alike_pages, alpha_band, page_grid

_PNG_HEADER = 33  # bytes: the signature, and the first chunk
_BIG_TIFF = 2**32 - 2**26  # bytes
# These formats would otherwise keep colour at half the resolution.
_FULL_COLOUR: dict[str, dict[str, Any]] = {
    "JPEG": {"subsampling": "4:4:4"},
    "AVIF": {"subsampling": "4:4:4"},
    "WEBP": {"lossless": True},
}


def encode_png(pixels: np.ndarray, metadata: Metadata) -> bytes:
    """Pillow writes neither colour nor alpha at 16 bits."""
    chunks = []
    if metadata.profile:
        chunks.append(b"iCCP" + b"ICC\0\0" + zlib.compress(metadata.profile))
    if metadata.dpi:
        across, down = (min(round(each / 0.0254), 2**31 - 1) for each in metadata.dpi)
        chunks.append(b"pHYs" + struct.pack(">IIB", across, down, 1))
    if metadata.exif:
        chunks.append(b"eXIf" + metadata.exif.tobytes().removeprefix(b"Exif\0\0"))
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    data = bytes(imagecodecs.png_encode(_squeezed(pixels)))
    return data[:_PNG_HEADER] + b"".join(framed) + data[_PNG_HEADER:]


def encode_with_pillow(pixels: np.ndarray, metadata: Metadata, suffix: str) -> bytes:
    kind = Image.registered_extensions()[suffix]
    given = {"icc_profile": metadata.profile, "dpi": metadata.dpi, "exif": metadata.exif}
    options = {name: value for name, value in given.items() if value} | _FULL_COLOUR.get(kind, {})
    buffer = io.BytesIO()
    Image.fromarray(_squeezed(pixels)).save(buffer, kind, quality=95, **options)
    return buffer.getvalue()


@dataclass(frozen=True)
class TiffLayout:
    """How planes and bands lie on the pages of a TIFF, and what each page says of itself."""

    grid: np.ndarray  # as `page_grid` gives it
    pages: list[dict[str, Any]]  # arguments of tifffile's writer
    byteorder: Any = "<"
    alpha: int | None = None

    @classmethod
    def of(cls, tiff: tifffile.TiffFile) -> "TiffLayout":
        pages = alike_pages(tiff)
        whole = len(pages) == len(tiff.pages) and not is_turned(pages[0])
        arguments = [_arguments_of(page, whole) for page in pages]
        return cls(page_grid(tiff, len(pages)), arguments, tiff.byteorder, alpha_band(pages[0]))

    @classmethod
    def single(cls, bands: int, metadata: Metadata) -> "TiffLayout":
        """For a picture from another kind of file."""
        texts = {tag: metadata.exif.get(tag) for tag in TEXT_TAGS}
        page = {
            "photometric": PHOTOMETRIC.RGB if bands >= 3 else PHOTOMETRIC.MINISBLACK,
            "extrasamples": None if bands % 2 else [EXTRASAMPLE.UNASSALPHA],
            "resolution": metadata.dpi,
            "extratags": [(t, 2, 0, v.encode(), False) for t, v in texts.items() if type(v) is str],
        }
        return cls(np.zeros((1, 1), int), [page])

    @property
    def inverted(self) -> bool:
        return self.pages[0]["photometric"] == PHOTOMETRIC.MINISWHITE

    def encode(self, stack: np.ndarray, profile: bytes | None) -> bytes:
        """``stack`` has the shape (planes, height, width, bands)."""
        extra = [(TiffImagePlugin.ICCPROFILE, 7, None, profile, False)] if profile else []
        places = np.unravel_index(np.argsort(self.grid, axis=None), self.grid.shape)
        buffer, big = io.BytesIO(), stack.nbytes > _BIG_TIFF
        with tifffile.TiffWriter(buffer, byteorder=self.byteorder, bigtiff=big) as writer:
            for page, plane, channel in zip(self.pages, *places, strict=True):
                values = _squeezed(np.split(stack[plane], self.grid.shape[1], axis=2)[channel])
                if page.get("planarconfig") == PLANARCONFIG.SEPARATE:
                    values = np.moveaxis(values, 2, 0)
                arguments = page | {"extratags": page["extratags"] + extra}
                writer.write(values, compression="zlib", software=False, metadata=None, **arguments)
        return buffer.getvalue()


def _arguments_of(page: tifffile.TiffPage, whole: bool) -> dict[str, Any]:
    """A description may list the pages and their shapes, so it stays only if they all do."""
    straight = {EXTRASAMPLE.ASSOCALPHA.value: EXTRASAMPLE.UNASSALPHA}
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    return {
        "photometric": PHOTOMETRIC.RGB if is_ycbcr else page.photometric,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": [straight.get(each, each) for each in page.extrasamples] or None,
        "resolution": resolution_of(page),
        "resolutionunit": page.resolutionunit,
        "description": page.description.encode() if whole and page.description else None,
        "extratags": describing_tags(page),
    }


def _squeezed(pixels: np.ndarray) -> np.ndarray:
    return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels
