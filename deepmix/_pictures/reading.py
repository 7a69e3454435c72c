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
from PIL import ExifTags, Image, ImageFile
from tifffile import PHOTOMETRIC, TiffFileError

from deepmix._pictures.depths import filled
from deepmix._pictures.tiffs import Tiff, open_tiff, upright

# What the three decoders raise on bytes that make no sense.
DAMAGE = (
    *(OSError, SyntaxError, ValueError, RuntimeError, EOFError, struct.error),
    *(TypeError, LookupError, ArithmeticError, Image.DecompressionBombError, TiffFileError),
)


def read_pixels(path: str | os.PathLike[str]) -> np.ndarray:
    """The picture in a file, upright.

    Its shape is (height, width), or (height, width, channels) for grey and alpha, RGB or RGBA.
    Integers of up to 16 bits fill uint8 or uint16, from black at 0. Floats are not checked.
    """
    with reading(path) as (file, tiff):
        if tiff is None:
            with Image.open(file) as picture:
                # The further frames of these two are a camera's previews, and layers.
                if getattr(picture, "is_animated", False) and picture.format not in ("MPO", "PSD"):
                    raise ValueError("it is an animation; save each of its frames as a picture")
                return _squeezed(_at_full_depth(picture, file))
        if tiff.n_planes > 1:
            warnings.warn(
                f"Only the first of the {tiff.n_planes} planes of {path} is read. To use them all, "
                "give them as an array, or as a file each.",
                stacklevel=2,
            )
        if not tiff.is_plain:
            return _squeezed(next(converted_planes(tiff, file)))
        values = tiff.shown(tiff.first_plane())
        n_colours = 3 if tiff.page.samplesperpixel >= 3 else 1
        return _squeezed(values[:, :, : n_colours + (tiff.alpha is not None)])


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Tiff | None]]:
    """The open file. Whatever a decoder raises becomes one error that names it."""
    with open(path, "rb") as file:
        try:
            yield file, open_tiff(file)
        except DAMAGE as error:
            cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise ValueError(
                f"Cannot read the picture {path} ({cause}). Replace it, or leave it out."
            ) from error


def pillow_pixels(picture: Image.Image) -> np.ndarray:
    """As `read_pixels`, for a picture that Pillow has opened."""
    picture.load()  # This turns a TIFF upright, and drops its tag.
    return _squeezed(upright(_decoded(picture), orientation_of(picture)))


def converted_planes(tiff: Tiff, file: BinaryIO) -> Iterator[np.ndarray]:
    """The planes (height, width, bands) of a TIFF that is not plain, in grey or in RGB."""
    page = tiff.page
    if page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1:
        colours = (np.asarray(page.colormap).T >> 8).astype(np.uint8)
        for plane in tiff.stored().reshape(-1, page.imagelength, page.imagewidth):
            yield tiff.arranged(np.take(colours, plane, axis=0), "YXS")
    elif page.is_subifd or page.is_volumetric or tiff.series[0].is_truncated:
        raise ValueError("this layout is read only in grey, in RGB or with a palette")
    else:
        with Image.open(file) as picture:
            for each in (each for series in tiff.series for each in series):
                picture.seek(each.index)
                _warn_of_depth(picture, file)
                yield np.atleast_3d(pillow_pixels(picture))


def netpbm_white(picture: ImageFile.ImageFile) -> int:
    """The level of white of a PGM or a PPM that Pillow would rescale, and else 0."""
    arguments: Any = picture.tile[0].args if picture.format == "PPM" else ()
    return arguments[1] if isinstance(arguments, tuple) and len(arguments) == 2 else 0


def orientation_of(picture: Image.Image) -> Any:
    """The EXIF orientation. No other tag is decoded, so an odd one does no harm."""
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None


def _at_full_depth(picture: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray:
    """Pillow holds colour and alpha at 8 bits, so deeper ones are decoded apart."""
    if picture.mode == "RGB" and (white := netpbm_white(picture)) > 255:
        file.seek(picture.tile[0].offset)
        is_text, size = picture.tile[0].codec_name == "ppm_plain", 3 * np.prod(picture.size)
        data = file.read()
        samples = np.array(data.split(), np.uint16) if is_text else np.frombuffer(data, ">u2", size)
        return filled(samples[:size].reshape(picture.height, picture.width, 3), white)
    if picture.format == "PNG" and _is_deep(picture):
        file.seek(0)
        values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    else:
        _warn_of_depth(picture, file)
        values = _decoded(picture)
    if picture.format in ("AVIF", "JPEG2000") and values.dtype == np.uint8:
        file.seek(0)
        is_avif, data = picture.format == "AVIF", file.read()
        raw = imagecodecs.avif_decode(data, 0) if is_avif else imagecodecs.jpeg2k_decode(data)
        if raw.itemsize > 1:
            values = _deepened(values, np.atleast_3d(raw))
    return upright(values, orientation_of(picture))


def _deepened(shallow: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """imagecodecs gives the raw values and Pillow their top 8 bits, so their ratio is the depth."""
    if raw.dtype != np.uint16:
        raise ValueError("its depth is unknown; convert it to TIFF or PNG")
    lit = (shallow[:, :, 0] > 0) & (raw[:, :, 0] > 0)
    ratio = np.median(raw[lit, 0] / shallow[lit, 0]) if lit.any() else 2
    return filled(raw, 2 ** max(8 + round(np.log2(ratio)), int(raw.max()).bit_length()) - 1)


def _decoded(picture: Image.Image) -> np.ndarray:
    if picture.mode == "I" and picture.format in ("PPM", "PNG"):
        values = np.asarray(picture).astype(np.uint16)
    elif picture.mode in ("F", "I") or picture.mode.startswith("I;16"):
        values = np.asarray(picture)
    else:
        mode = "L" if picture.mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" * picture.has_transparency_data
        values = np.asarray(picture if picture.mode == mode else picture.convert(mode))
    return np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False))


def _is_deep(picture: ImageFile.ImageFile) -> bool:
    """Whether the decoder that Pillow has chosen reads 16 bits a value."""
    return bool(re.search(r";16[BLN]|SGI16", str(picture.tile[:1])))


def _warn_of_depth(picture: ImageFile.ImageFile, file: BinaryIO) -> None:
    if _is_deep(picture) and not picture.mode.startswith("I"):
        warnings.warn(
            f"{file.name} has 16 bits a value, and is read at 8. Convert it to an RGB TIFF or PNG "
            "to keep its depth.",
            stacklevel=2,
        )


def _squeezed(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values[:, :, 0] if values.shape[2] == 1 else values)
