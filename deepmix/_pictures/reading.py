"""Picture files in, upright pixels at their own depth out."""

import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

from deepmix._pictures.depths import filled
from deepmix._pictures.tiffs import alpha_band, page_values, plain_tiff, upright

# The group keeps the header's last number, which is white.
_PNM = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*)+(\d+)){3}\s")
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
    with reading(path) as file:
        return _decode(file)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The open file. Whatever a decoder raises becomes one error that names it."""
    with open(path, "rb") as file:
        try:
            yield file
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
    return upright(native, _orientation(picture))


def stated_white(file: BinaryIO) -> int | None:
    """The level of white that the header of a PGM or a PPM gives."""
    header = _PNM.match(file.read(1024))
    file.seek(0)
    return int(header[1]) if header else None


def _decode(file: BinaryIO) -> np.ndarray:
    with plain_tiff(file) as tiff:
        if tiff is not None:
            page = tiff.pages.first
            colours = 3 if page.samplesperpixel >= 3 else 1
            values = page_values(page)[:, :, : colours + (alpha_band(page) is not None)]
            values = values[:, :, 0] if values.shape[2] == 1 else values
            return upright(values, page.tags.valueof("Orientation"))
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    with Image.open(file) as picture:
        # Pillow would cut these two kinds of colour picture to 8 bits.
        if picture.format == "PNG" and start[24] == 16 and picture.mode != "I;16":
            orientation = _orientation(picture)
            file.seek(0)
            return upright(imagecodecs.png_decode(file.read()), orientation)
        if start[:2] == b"P6" and (header := _PNM.match(start)) and int(header[1]) > 255:
            file.seek(header.end())
            values = np.frombuffer(file.read(6 * picture.width * picture.height), ">u2")
            return filled(values.reshape(picture.height, picture.width, 3), int(header[1]))
        values = pillow_pixels(picture)
        if values.dtype == np.uint8 and (bits := _stated_bits(picture, start)) > 8:
            if picture.format == "JPEG2000":  # Pillow would also turn its whites to black.
                file.seek(0)
                return filled(imagecodecs.jpeg2k_decode(file.read()), 2**bits - 1)
            warnings.warn(
                f"{file.name} has {bits} bits a value, and is read at 8. Convert it to an RGB TIFF "
                "or PNG to keep its depth.",
                stacklevel=2,
            )
        return values


def _stated_bits(picture: Image.Image, start: bytes) -> int:
    """The depth in the header of those formats whose colour Pillow reads at 8 bits."""
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        return int(np.max(picture.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 8)))
    if picture.format == "AVIF" and (box := re.search(rb"pixi.{5}(.)", start, re.S)):
        return box[1][0]
    if picture.format == "JPEG2000" and (box := re.search(rb"ihdr.{10}(.)", start, re.S)):
        return (box[1][0] & 0x7F) + 1
    return 8


def _orientation(picture: Image.Image) -> Any:
    """The EXIF orientation. No other tag is decoded, so an odd one does no harm."""
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None
