"""The pages of a TIFF whose samples are intensities."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from deepmix._pictures.depths import filled

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def plain_tiff(file: BinaryIO) -> Iterator[tifffile.TiffFile | None]:
    """None for any other file. Pillow knows the rest: palettes, faxes, CMYK, Lab."""
    is_tiff = file.read(4) in _SIGNATURES
    file.seek(0)
    if not is_tiff:
        yield None
        return
    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        if not tiff.pages:
            raise ValueError("it holds no frame")
        _check_whole(tiff.pages.first)
        yield tiff if _is_plain(tiff.pages.first) else None


def page_values(page: TiffPage) -> np.ndarray:
    """All bands (height, width, bands), as they are stored but for their scale.

    Integers of up to 16 bits fill uint8 or uint16, from black at 0.
    """
    _check_whole(page)
    if Image.MAX_IMAGE_PIXELS and page.size > 2 * Image.MAX_IMAGE_PIXELS * page.samplesperpixel:
        raise ValueError(f"it has over {2 * Image.MAX_IMAGE_PIXELS:,} pixels")
    # Samples lie in planes, on the first axis, or side by side, on the last.
    values = np.moveaxis(page.asarray().reshape(page.shaped)[:, 0], 0, -1)
    values = values.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    white: float = 1.0
    if levels := stored_levels(page):
        black, top = levels
        values = filled(values.astype(np.int32) - black if black else values, top - black)
        white = np.iinfo(values.dtype).max
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    alpha = alpha_band(page)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        values[:, :, :alpha] = white - values[:, :, :alpha]
    if alpha is not None and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:
        opacity = values[:, :, alpha, None] / white
        plain = np.minimum(values[:, :, :alpha] / np.where(opacity > 0, opacity, 1), white)
        values[:, :, :alpha] = plain if white == 1 else np.rint(plain)
    return values


def stored_levels(page: TiffPage) -> tuple[int, int] | None:
    """The stored values of black and white, for integers of up to 16 bits."""
    if page.dtype is None or page.dtype.kind not in "iu" or page.dtype.itemsize > 2:
        return None
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * page.dtype.itemsize
    black = -(2 ** (bits - 1)) if page.dtype.kind == "i" else 0
    return black, black + 2**bits - 1


def alpha_band(page: TiffPage) -> int | None:
    band = page.samplesperpixel - len(page.extrasamples)
    is_alpha = page.extrasamples and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    return band if is_alpha and band > 0 else None


def alike_pages(tiff: tifffile.TiffFile) -> list[TiffPage]:
    """The first page and those of its shape and type, which leaves out thumbnails."""
    first = tiff.pages.first
    pages = (page.aspage() for page in tiff.pages)
    return [page for page in pages if (page.shape, page.dtype) == (first.shape, first.dtype)]


def page_grid(tiff: tifffile.TiffFile, n_pages: int) -> np.ndarray:
    """The number of each page, by plane and by channel. A microscope gives each channel a page."""
    numbers = np.arange(n_pages)
    if n_pages > 1 and tiff.pages.first.samplesperpixel == 1:
        series = tiff.series[0]
        if "C" in series.axes[:-2] and np.prod(series.shape[:-2]) == n_pages:
            grid = np.moveaxis(numbers.reshape(series.shape[:-2]), series.axes.index("C"), -1)
            return grid.reshape(-1, grid.shape[-1])
    return numbers[:, None]


def upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    """The values, turned as TIFF's orientation tag says. EXIF has the same tag."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return np.ascontiguousarray(values)


def _check_whole(page: TiffPage) -> None:
    ends = np.add(page.dataoffsets, page.databytecounts)
    if not len(ends) or ends.max() > page.parent.filehandle.size:  # The rest would be black.
        raise ValueError("it is truncated")


def _is_plain(page: TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression == COMPRESSION.JPEG  # which decodes to RGB
    plain = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    return page.photometric in plain and page.bitspersample != 1
