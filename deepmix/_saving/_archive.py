"""The container: an ``.npz`` of plain arrays, one of which is a JSON header with the version."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from deepmix import __version__
from deepmix._saving.migrations import FORMAT
from deepmix._targets import replacing

MAX_BYTES = 4 * 2**30  # of all arrays together
_HEADER = "deepmix"
# What zipfile, numpy and json raise on bytes that have changed.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, KeyError, TypeError, SyntaxError, TokenError),
)


def write_archive(path: str | os.PathLike[str], record: Any, arrays: dict[str, Any]) -> None:
    header = json.dumps(
        {"version": FORMAT, "release": __version__, "model": record}, allow_nan=False
    )
    members = {_HEADER: np.array(header.encode()), **arrays}
    _check_size(sum(array.nbytes for array in members.values()), "The model has")
    with replacing(path) as file:
        np.savez(file, **members)


def read_archive(path: str | os.PathLike[str]) -> tuple[Any, dict[str, np.ndarray], int]:
    """The model's record, the arrays that it refers to, and the version of the format."""
    with open(path, "rb") as file, _open_zip(file, path) as archive:
        names = archive.namelist()
        if f"{_HEADER}.npy" not in names:
            raise _foreign(path)
        with _reading(path):
            size = _declared_bytes(archive, f"{_HEADER}.npy")
        _check_size(size, f"{path} declares")
        with _reading(path):
            header = json.loads(_read_array(archive, f"{_HEADER}.npy").item())
            version = header["version"]
            if type(version) is not int or version < 1:
                raise ValueError(f"its format version is {version!r}")
        if version > FORMAT:
            raise ValueError(
                f"{path} is from a newer deepmix, {header.get('release', 'of unknown release')}: "
                f"its format is version {version}, and this release, {__version__}, reads up to "
                f"version {FORMAT}. Upgrade deepmix."
            )
        with _reading(path):
            size = sum(_declared_bytes(archive, name) for name in names)
        _check_size(size, f"{path} declares")
        with _reading(path):
            arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in names}
            return header["model"], arrays, version


def _open_zip(file: BinaryIO, path: object) -> zipfile.ZipFile:
    if not b"PK\x03\x04".startswith(file.read(4)):
        raise _foreign(path)
    with _reading(path):
        if zipfile.is_zipfile(file):
            return zipfile.ZipFile(file)
    raise ValueError(
        f"{path} is truncated: the end of the file is missing. Copy it again, or save the model "
        "again."
    )


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    """An array's size by its own header, which is what reading it would allocate."""
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(member)
    if dtype.kind not in "biufS" or min(shape, default=0) < 0:
        raise ValueError(f"{name} has dtype {dtype} and shape {shape}")
    return math.prod(shape) * dtype.itemsize


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = npy.read_array(member, allow_pickle=False)
        if member.read(1):  # zipfile verifies the checksum only on reaching the end.
            raise ValueError(f"{name} is longer than it declares")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_size(size: int, subject: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{subject} {size:,} bytes of arrays, and a model file is limited to {MAX_BYTES:,}. "
            "Use a smaller model."
        )


def _foreign(path: object) -> ValueError:
    return ValueError(
        f"{path} is not a deepmix model file. Give one that deepmix.save or `deepmix fit` wrote."
    )


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is damaged ({error}). Restore it from a copy, or save the model again."
        ) from error
