"""Pixels and metadata in, the bytes of a file out."""

import io
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, TiffPage, TiffWriter, imwrite

from deepmix._pictures.metadata import TEXT_TAGS
from deepmix._pictures.tiffs import Tiff

# The tags that describe a picture, and not its layout.
DESCRIBING_TAGS = {
    *(*TEXT_TAGS, 270, 274, 286, 287, 297, 700, 33723),  # text, orientation, place, XMP and IPTC
    *(301, 318, 319, 34675, 50838, 50839),  # colour, and ImageJ's notes
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113, 50844),  # GeoTIFF and GDAL
}
_PNG_HEADER = 33  # bytes: the signature, and the first chunk
_BIG_TIFF = 2**32 - 2**26  # bytes
_BEST = {"quality": 95, "subsampling": "4:4:4", "lossless": True}  # each where a format knows it


def encode(planes: np.ndarray, metadata: dict[str, Any], kind: str) -> bytes:
    """``planes`` has the shape (planes, height, width, bands). Only a TIFF takes several."""
    bands, buffer = planes.shape[3], io.BytesIO()
    planes = planes[..., 0] if bands == 1 else planes
    if kind == "PNG":  # Pillow writes no colour at 16 bits, and imagecodecs no metadata.
        Image.new("L", (1, 1)).save(buffer, kind, **metadata)
        chunks = buffer.getvalue()[_PNG_HEADER : buffer.getvalue().rindex(b"IDAT") - 4]
        data = bytes(imagecodecs.png_encode(planes[0]))
        return data[:_PNG_HEADER] + chunks + data[_PNG_HEADER:]
    if kind == "TIFF":
        exif = Image.Exif()
        exif.load(metadata.get("exif", b""))
        texts = {tag: str(exif[tag]).encode("latin-1") for tag in (*TEXT_TAGS, 270) if tag in exif}
        imwrite(
            buffer,
            planes,
            photometric="rgb" if bands >= 3 else "minisblack",
            extrasamples=None if bands % 2 else ["unassalpha"],
            resolution=metadata.get("dpi"),
            iccprofile=metadata.get("icc_profile"),
            extratags=[(tag, 2, 0, text, False) for tag, text in texts.items()],
            compression="zlib",
            software=False,
            metadata=None,
        )
    else:
        Image.fromarray(planes[0]).save(buffer, kind, **_BEST, **metadata)
    return buffer.getvalue()


def encode_like(tiff: Tiff, stored: np.ndarray) -> bytes:
    """New values along a TIFF's own axes, on pages like its own, in their order."""
    values = stored.reshape(-1, *tiff.page.shape)
    # A large stack may have one page for all of its planes.
    pages = [s[i % len(s)] for s in tiff.series for i in range(s.size // tiff.page.size)]
    described = set(pages if tiff.file.is_ome and not tiff.is_whole else ())
    buffer, big = io.BytesIO(), stored.nbytes > _BIG_TIFF
    with TiffWriter(buffer, byteorder=tiff.file.byteorder, bigtiff=big) as writer:
        for page, plane in sorted(zip(pages, values, strict=True), key=lambda x: x[0].treeindex):
            # A description that lists the pages stands once, and only if they all do.
            codes = DESCRIBING_TAGS - ({270, 50838, 50839} if page in described else set())
            writer.write(plane, compression="zlib", **_arguments_of(page.aspage(), codes))
            described.add(page)
    return buffer.getvalue()


def _arguments_of(page: TiffPage, codes: set[int]) -> dict[str, Any]:
    tags: list[Any] = [tag.astuple() for tag in page.tags if tag.code in codes]
    whole = (b'"truncated": true', b'"truncated":false')  # tifffile's note of a stack on one page
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    return {
        "photometric": PHOTOMETRIC.RGB if is_ycbcr else page.photometric,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "extrasamples": page.extrasamples or None,
        "volumetric": page.is_volumetric,
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "extratags": [(*tag[:3], tag[3].replace(*whole), False) for tag in tags],
        "software": False,
        "metadata": None,
    }
