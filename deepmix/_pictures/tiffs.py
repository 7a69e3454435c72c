"""The picture in a TIFF, by the series, axes and levels that tifffile finds."""

from typing import Any, BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from deepmix._pictures.depths import filled


def open_tiff(file: BinaryIO) -> "Tiff | None":
    """None for any other kind of file. Closing ``file`` closes the TIFF."""
    if file.read(4) not in TiffImagePlugin.PREFIXES:
        return None
    tiff = TiffFile(file, offset=0)
    if any(page is None or page.parent is not tiff for series in tiff.series for page in series):
        tiff = TiffFile(file, offset=0, is_ome=False, is_mmstack=False)  # It is one file of a set.
    return Tiff(tiff)


class Tiff:
    """The first series that is no thumbnail, with all others whose pages are like its own."""

    def __init__(self, file: TiffFile) -> None:
        if not file.series:
            raise ValueError("it holds no frame")
        largest = max(map(_area, file.series))
        if Image.MAX_IMAGE_PIXELS and largest > 2 * Image.MAX_IMAGE_PIXELS:
            raise ValueError(f"it has over {2 * Image.MAX_IMAGE_PIXELS:,} pixels")
        main = min(file.series, key=lambda s: (s.keyframe.is_reduced, 4 * _area(s) <= largest))
        self.file, self.page = file, main.keyframe
        self.series: list[Any] = [each for each in file.series if _kind(each) == _kind(main)]
        self.n_planes = sum(series.size for series in self.series) // self.page.size
        self.is_whole = len(self.series) == len(file.series)
        for page in (page for series in self.series for page in series):
            ends = np.add(page.dataoffsets, page.databytecounts)
            if not len(ends) or ends.max() > file.filehandle.size:  # The rest would be black.
                raise ValueError("it is truncated")
        page, dtype = self.page, np.dtype(self.page.dtype)
        self.is_plain = _gives_intensities(page)
        self.levels = _levels(page) if dtype.kind in "iu" and dtype.itemsize <= 2 else None
        self.shape, self.axes = (-1, *page.shape), "I" + page.axes
        if len(self.series) == 1 and {"Y", "X"} <= set(main.axes):
            self.shape, self.axes = main.shape, main.axes
        extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
        has_alpha = extra != EXTRASAMPLE.UNSPECIFIED and {"S", "C"} & set(self.axes)
        self.alpha = page.samplesperpixel - len(page.extrasamples) if has_alpha else None
        self.is_premultiplied = bool(self.alpha) and extra == EXTRASAMPLE.ASSOCALPHA
        has_white = bool(self.levels) or dtype.kind == "f"
        self.is_inverted = has_white and page.photometric == PHOTOMETRIC.MINISWHITE

    def is_cut(self) -> bool:
        """Whether the last page points to another, or ImageJ counts more planes than there are."""
        file = self.file
        file.filehandle.seek(file.pages.next_page_offset or 0)
        goes_on = any(file.filehandle.read(file.tiff.offsetsize))
        counted = (file.imagej_metadata or {}).get("images", 1)
        return goes_on or counted > self.n_planes * self.page.samplesperpixel

    def stored(self) -> np.ndarray:
        """All the values, along the file's own axes."""
        parts = [series.asarray().ravel() for series in self.series]
        return (np.concatenate(parts) if parts[1:] else parts[0]).reshape(self.shape)

    def first_plane(self) -> np.ndarray:
        """As `arranged`, without reading the rest of a stack whose pages are its planes."""
        part = self.page if self.axes.endswith(("YX", "YXS")) else self.series[0]
        values = self.arranged(part.asarray(), part.axes)
        return values[(0,) * (values.ndim - 3)]

    def arranged(self, stored: np.ndarray, axes: str = "") -> np.ndarray:
        """An upright view (..., height, width, bands). A microscope's channels are bands."""
        axes = axes or self.axes
        band = "S" if "S" in axes else "C"
        if band not in axes:
            stored, axes = stored[..., None], axes + band
        values = np.moveaxis(stored, [axes.index(axis) for axis in f"YX{band}"], [-3, -2, -1])
        return upright(values, self.page.tags.valueof("Orientation"))

    def shown(self, values: np.ndarray) -> np.ndarray:
        """Arranged values from black at 0, with straight alpha. Integers fill 8 or 16 bits."""
        white: float = 1.0
        if self.levels:
            black, top = self.levels
            values = filled(values.astype(np.int32) - black if black else values, top - black)
            white = np.iinfo(values.dtype).max
        elif values.dtype == np.float16:
            values = values.astype(np.float32)
        if self.is_inverted or self.is_premultiplied:
            values = values.copy()
        colours = values[..., : self.alpha]
        if self.is_inverted:
            colours[...] = white - colours
        if self.is_premultiplied:
            opacity = values[..., self.alpha, None] / white
            straight = colours / np.where(opacity > 0, opacity, 1)
            colours[...] = np.rint(np.minimum(straight, white)) if self.levels else straight
        return values

    def lacks_data(self, stored: np.ndarray) -> np.ndarray:
        """Where stored values are not finite, or are the one that GDAL's tag names."""
        mark = float(self.page.tags.valueof("GDAL_NODATA", "").replace(",", ".") or "nan")
        with np.errstate(over="ignore"):  # The tag is text, and its last digits may be missing.
            return np.isclose(stored, mark, 2e-6, 0) | ~np.isfinite(stored)


def upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    """A view of (..., height, width, bands), turned as TIFF's and EXIF's orientation tag says."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(-3, -2)
    if orientation in (3, 4, 7, 8):
        values = np.flip(values, -3)
    if orientation in (2, 3, 6, 7):
        values = np.flip(values, -2)
    return values


def _gives_intensities(page: TiffPage) -> bool:
    """Unlike a palette, a fax, CMYK or Lab. tifffile decodes one kind of YCbCr to RGB."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return (page.compression, page.planarconfig) == (COMPRESSION.JPEG, PLANARCONFIG.CONTIG)
    plain = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    return page.photometric in plain and page.bitspersample != 1


def _levels(page: TiffPage) -> tuple[int, int]:
    """The stored integers of black and white."""
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    black = -(2 ** (bits - 1)) if np.dtype(page.dtype).kind == "i" else 0
    return black, black + 2**bits - 1


def _area(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _kind(series: Any) -> tuple[Any, ...]:
    page = series.keyframe
    return page.shape, page.dtype, page.photometric, page.is_reduced
