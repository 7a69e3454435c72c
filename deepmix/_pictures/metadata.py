"""What a file says of its picture, beside the pixels."""

import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import ExifTags, Image, TiffImagePlugin
from tifffile import RESUNIT, TiffPage

# TIFF tags that describe a picture, and not its layout: its maker, date and rights, XMP and IPTC,
# its place on a map, and ImageJ's notes. The first row is text, and EXIF has it too.
TEXT_TAGS = (269, 271, 272, 285, 305, 306, 315, 316, 33432)
_OTHER_TAGS = (286, 287, 700, 33550, 33723, 33922, 34264, 34735, 34736, 34737, 42112, 42113)
_IMAGEJ_TAGS = (50838, 50839)
_EXIF_GROUPS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_UNITS_AN_INCH = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54, RESUNIT.MILLIMETER: 25.4}
_DAMAGE = (SyntaxError, ValueError, TypeError, KeyError, struct.error)


@dataclass(frozen=True)
class Metadata:
    """For the picture once it is upright."""

    profile: bytes | None = None  # ICC
    dpi: tuple[float, float] | None = None  # across and down
    exif: Image.Exif = field(default_factory=Image.Exif)
    has_exif_groups: bool = False  # the exposure or the place, which lie apart from other tags

    @classmethod
    def of_picture(cls, picture: Image.Image) -> "Metadata":
        exif, turned = Image.Exif(), False
        with suppress(*_DAMAGE):
            given = picture.getexif()
            turned = given.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            if picture.format == "TIFF":
                exif.update({tag: given[tag] for tag in TEXT_TAGS if tag in given})
                exif.update({tag: given.get_ifd(tag) for tag in _EXIF_GROUPS if tag in given})
            elif given:
                exif.load(given.tobytes())
            if ExifTags.Base.Orientation in exif:
                exif[ExifTags.Base.Orientation] = 1
        dpi = picture.info.get("dpi")
        if dpi and min(dpi) > 0:
            across, down = map(float, dpi)
            dpi = (down, across) if turned else (across, down)
        else:
            dpi = None
        has_groups = any(tag in exif for tag in _EXIF_GROUPS)
        return cls(picture.info.get("icc_profile") or None, dpi, exif, has_groups)

    @classmethod
    def of_page(cls, page: TiffPage, exif: Image.Exif) -> "Metadata":
        across, down = resolution_of(page)
        units = _UNITS_AN_INCH.get(RESUNIT(page.resolutionunit))
        dpi = (units * across, units * down) if units and "XResolution" in page.tags else None
        has_groups = any(tag in page.tags for tag in _EXIF_GROUPS)
        return cls(page.tags.valueof(TiffImagePlugin.ICCPROFILE), dpi, exif, has_groups)


def resolution_of(page: TiffPage) -> tuple[float, float]:
    """Pixels a unit, across and down, once the page is upright."""
    across, down = page.resolution
    return (down, across) if is_turned(page) else (across, down)


def is_turned(page: TiffPage) -> bool:
    return page.tags.valueof("Orientation") in (5, 6, 7, 8)


def describing_tags(page: TiffPage) -> list[tuple[Any, ...]]:
    """The tags to copy, as tifffile writes them. Their bytes are in the page's order."""
    codes = (*TEXT_TAGS, *_OTHER_TAGS, *_IMAGEJ_TAGS)
    return [(*tag.astuple()[:4], False) for tag in page.tags if tag.code in codes]
