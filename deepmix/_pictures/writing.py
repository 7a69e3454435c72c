"""A picture, written with the depth, channels and colour profile of its original."""

import io
import os
import struct
import warnings
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from deepmix._pictures.reading import read_pixels
from deepmix._targets import replacing

LOSSLESS = (".png", ".tif", ".tiff")
_ICC_TAG = 34675
_PNG_HEADER = 33  # bytes: the signature, and the first chunk


@dataclass(frozen=True)
class PixelFormat:
    """What a file keeps of its original: the type of number, the channels and the ICC profile."""

    dtype: np.dtype
    channels: int
    profile: bytes | None

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "PixelFormat":
        pixels = np.atleast_3d(read_pixels(path))
        channels = pixels.shape[2]
        profile = None
        with suppress(OSError), Image.open(path) as picture:  # Pillow cannot open every TIFF.
            profile = picture.info.get("icc_profile")
            if picture.format != "MPO" and getattr(picture, "is_animated", False):
                warnings.warn(f"{path} has several frames. Only the first is kept.", stacklevel=2)
        # A CMYK picture was read as RGB, so its profile no longer describes it.
        fits = profile and profile[16:20] == (b"RGB " if channels >= 3 else b"GRAY")
        return cls(pixels.dtype, channels, profile if fits else None)

    def check(self, target: Path) -> None:
        """Before the work, refuse a format that would lose depth or channels."""
        suffix = target.suffix.lower()
        kept = suffix in (".tif", ".tiff") or (suffix == ".png" and self.dtype.kind == "u")
        if suffix not in LOSSLESS and self.dtype == np.uint8:
            with suppress(OSError, ValueError, KeyError):
                trial = self._encode(np.zeros((8, 8, self.channels), np.uint8), suffix)
                with Image.open(io.BytesIO(trial)) as picture:
                    kept = picture.mode == ("L", "LA", "RGB", "RGBA")[self.channels - 1]
        if not kept:
            raise ValueError(
                f"{target} cannot hold a picture of {self.channels} x {self.dtype} a pixel. End "
                f"its name in {'.png or ' * (self.dtype.kind == 'u')}.tif."
            )

    def write(self, values: np.ndarray, target: Path) -> None:
        """Write floats in [0, 1], which are overwritten on the way."""
        if self.dtype.kind == "u":
            values *= np.iinfo(self.dtype).max
            np.rint(values, out=values)
        data = self._encode(np.atleast_3d(values.astype(self.dtype)), target.suffix.lower())
        with replacing(target) as file:
            file.write(data)

    def _encode(self, pixels: np.ndarray, suffix: str) -> bytes:
        if self.channels == 1:
            pixels = pixels[:, :, 0]
        if suffix == ".png":  # Pillow writes neither colour nor alpha at 16 bits.
            data = bytes(imagecodecs.png_encode(pixels))
            if not self.profile:
                return data
            chunk = b"iCCP" + b"ICC\0\0" + zlib.compress(self.profile)
            chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            return data[:_PNG_HEADER] + chunk + data[_PNG_HEADER:]
        buffer = io.BytesIO()
        if suffix in LOSSLESS:
            tifffile.imwrite(
                buffer,
                pixels,
                photometric="rgb" if self.channels >= 3 else "minisblack",
                extrasamples=None if self.channels % 2 else ["unassalpha"],
                compression="zlib",
                metadata=None,
                extratags=[(_ICC_TAG, 7, None, self.profile, True)] if self.profile else None,
            )
        else:
            kind = Image.registered_extensions()[suffix]
            Image.fromarray(pixels).save(buffer, kind, quality=95, icc_profile=self.profile)
        return buffer.getvalue()
