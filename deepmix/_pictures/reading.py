"""Picture files in, upright pixels at their own depth out."""

import os
import re
import struct
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PPM = re.compile(rb"P6(?:(?:\s|#[^\r\n]*)+(\d+)){3}\s")  # The group keeps the last number: white.
# What the three decoders raise on bytes that make no sense.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, RuntimeError, EOFError, struct.error),
    *(TypeError, LookupError, ArithmeticError),
    *(Image.DecompressionBombError, tifffile.TiffFileError),
)


def read_pixels(path: str | os.PathLike[str]) -> np.ndarray:
    """The first frame of a file, upright.

    Its shape is (height, width), or (height, width, channels) for grey and alpha, RGB or RGBA.
    Integers of up to 16 bits fill uint8 or uint16, from black at 0. Floats are not checked.
    """
    with open(path, "rb") as file:
        try:
            return _decode(file)
        except _DAMAGE as error:
            cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise ValueError(
                f"Cannot read the picture {path} ({cause}). Replace it, or leave it out."
            ) from error


def pillow_pixels(picture: Image.Image) -> np.ndarray:
    """As `read_pixels`, for a picture that Pillow has opened."""
    picture.load()  # This turns a TIFF upright, and drops its tag.
    if picture.mode == "I" and picture.format in ("PPM", "PNG"):
        values = np.asarray(picture).astype(np.uint16)
    elif picture.mode in ("F", "I") or picture.mode.startswith("I;16"):
        values = np.asarray(picture)
    else:
        mode = "L" if picture.mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" * picture.has_transparency_data
        values = np.asarray(picture if picture.mode == mode else picture.convert(mode))
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _upright(native, _orientation(picture))


def _decode(file: BinaryIO) -> np.ndarray:
    start = file.read(1024)
    file.seek(0)
    if start.startswith(_TIFF):
        with tifffile.TiffFile(file, name="picture.tif") as tiff:
            if not tiff.pages:
                raise ValueError("it holds no frame")
            page = tiff.pages.first
            ends = np.add(page.dataoffsets, page.databytecounts)
            if not len(ends) or ends.max() > tiff.filehandle.size:  # The rest would be black.
                raise ValueError("it is truncated")
            if _is_plain(page):
                return _upright(_tiff_pixels(page), page.tags.valueof("Orientation"))
    with Image.open(file) as picture:
        # Pillow would cut these two kinds of colour picture to 8 bits.
        if picture.format == "PNG" and start[24] == 16 and picture.mode != "I;16":
            orientation = _orientation(picture)
            file.seek(0)
            return _upright(imagecodecs.png_decode(file.read()), orientation)
        if (header := _PPM.match(start)) and int(header[1]) > 255:
            file.seek(header.end())
            values = np.frombuffer(file.read(6 * picture.width * picture.height), ">u2")
            return _filled(values.reshape(picture.height, picture.width, 3), int(header[1]))
        return pillow_pixels(picture)


def _is_plain(page: tifffile.TiffPage) -> bool:
    """Whether the samples are intensities. Pillow knows the rest: palettes, faxes, CMYK, Lab."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression == COMPRESSION.JPEG  # which decodes to RGB
    plain = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    return page.photometric in plain and page.bitspersample != 1


def _tiff_pixels(page: tifffile.TiffPage) -> np.ndarray:
    if Image.MAX_IMAGE_PIXELS and page.size > 2 * Image.MAX_IMAGE_PIXELS * page.samplesperpixel:
        raise ValueError(f"it has over {2 * Image.MAX_IMAGE_PIXELS:,} pixels")
    # Samples lie in planes, on the first axis, or side by side, on the last.
    values = np.moveaxis(page.asarray().reshape(page.shaped)[:, 0], 0, -1)
    values = values.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
    colours = 3 if page.samplesperpixel >= 3 else 1
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    values = values[:, :, : colours + (extra != EXTRASAMPLE.UNSPECIFIED)]
    white: float = 1.0
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * values.itemsize
        if values.dtype.kind == "i":
            values = values.astype(np.int32) + 2 ** (bits - 1)
        values = _filled(values, 2**bits - 1)
        white = np.iinfo(values.dtype).max
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        values[:, :, :colours] = white - values[:, :, :colours]
    if extra == EXTRASAMPLE.ASSOCALPHA and values.shape[2] > colours:
        opacity = values[:, :, colours:] / white
        plain = np.minimum(values[:, :, :colours] / np.where(opacity > 0, opacity, 1), white)
        values[:, :, :colours] = plain if white == 1 else np.rint(plain)
    return values[:, :, 0] if values.shape[2] == 1 else values


def _filled(values: np.ndarray, white: int) -> np.ndarray:
    """Integers from 0 to ``white``, stretched to fill 8 or 16 bits."""
    dtype = np.uint8 if white <= 255 else np.uint16
    if white != np.iinfo(dtype).max:
        values = np.rint(np.minimum(values, white) * (np.iinfo(dtype).max / white))
    return values.astype(dtype, copy=False)


def _orientation(picture: Image.Image) -> Any:
    """The EXIF orientation. No other tag is decoded, so an odd one does no harm."""
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None


def _upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return np.ascontiguousarray(values)
