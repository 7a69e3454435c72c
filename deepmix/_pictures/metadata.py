"""What a file says of its picture, as the options of Pillow's ``save`` that say it again."""

from contextlib import suppress
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin

from deepmix._pictures.reading import DAMAGE, orientation_of

TEXT_TAGS = (269, 271, 272, 285, 305, 306, 315, 316, 33432)  # in TIFF and EXIF: maker, date, rights
_GROUPS = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop)
_NAMES = {"icc_profile": "colour profile", "dpi": "pixel size", "xmp": "XMP", "photoshop": "IPTC"}
# The chunks of a PNG that hold whatever its pixels become: how to show them, and text.
_CHUNKS = b"gAMA cHRM sRGB cICP mDCV cLLI pCAL sCAL oFFs tEXt zTXt iTXt".split()


def metadata_of(picture: Image.Image, file: BinaryIO) -> tuple[dict[str, Any], set[str]]:
    """The options for the picture once it is upright, and names for all that the file says."""
    options = {key: picture.info[key] for key in (*_NAMES, "comment") if picture.info.get(key)}
    dpi = tuple(map(float, options.pop("dpi", (1, 1))))  # Pillow gives a TIFF 1 for none.
    if dpi != (1, 1) and all(0 < each < 1e7 for each in dpi):
        options["dpi"] = dpi[::-1] if orientation_of(picture) in (5, 6, 7, 8) else dpi
    names = {_NAMES.get(key, key) for key in options}
    try:
        exif = _upright_exif(picture)
        options |= {"exif": exif.tobytes()} if exif else {}
        tags = (tag for tag in exif if tag in (*TEXT_TAGS, 270) or tag >= 2**15)
        names |= {f"EXIF's {ExifTags.TAGS.get(tag, tag)}" for tag in tags}
    except DAMAGE:
        names.add("damaged EXIF data")
    chunks = options["pnginfo"] = PngImagePlugin.PngInfo()
    if picture.format == "PNG":
        _copy_chunks(file, chunks)
        names |= {f"PNG's {kind.decode()}" for kind, *_ in chunks.chunks}
        return options, names
    if "xmp" in options:
        chunks.add_itxt("XML:com.adobe.xmp", options["xmp"])
    if "comment" in options:
        chunks.add_text("comment", options["comment"])
    return options, names


def _upright_exif(picture: Image.Image) -> Image.Exif:
    given, exif = picture.getexif(), Image.Exif()

    def copied(tag: int, value: Any) -> Any:
        if tag in _GROUPS:
            return {inner: copied(inner, each) for inner, each in given.get_ifd(tag).items()}
        # Pillow reads text as Latin-1 but writes it as ASCII, so the rest goes back as bytes.
        return value.encode("latin-1") if isinstance(value, str) and not value.isascii() else value

    for tag in given:
        if picture.format != "TIFF" or tag in (*TEXT_TAGS, *_GROUPS):
            exif[tag] = 1 if tag == ExifTags.Base.Orientation else copied(tag, given[tag])
    return exif


def _copy_chunks(file: BinaryIO, chunks: PngImagePlugin.PngInfo) -> None:
    file.seek(8)
    stream = PngImagePlugin.ChunkStream(file)
    with suppress(*DAMAGE):  # The pixels may be whole in a file that lacks its end.
        for kind, start, length in iter(stream.read, None):
            if kind in _CHUNKS:
                chunks.add(kind, file.read(length))
            file.seek(start + length + 4)
