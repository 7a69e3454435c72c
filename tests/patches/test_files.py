"""Files as cameras, microscopes and scanners write them."""

import struct

import imagecodecs
import numpy as np
import PIL
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from deepmix._pictures.reading import read_pixels
from deepmix.patches import read_image

RGB = np.random.default_rng(0).random((12, 16, 3))
GREY, ALPHA = RGB[:, :, 0], 0.5 + RGB[:, :, 1] / 2


def bits(values, n):
    return np.rint(values * (2**n - 1)).astype(np.uint8 if n <= 8 else np.uint16)


WHITE_IS_ZERO, IN_COLOUR = {"photometric": "miniswhite"}, {"photometric": "rgb"}
TIFFS = {  # what is stored, how, what it shows, and to how many bits
    "16 bits, white as zero": (bits(1 - GREY, 16), WHITE_IS_ZERO, GREY, 16),
    "8 bits, white as zero": (bits(1 - GREY, 8), WHITE_IS_ZERO, GREY, 8),
    "float, white as zero": (np.float32(1 - GREY), WHITE_IS_ZERO, GREY, 22),
    "one bit, white as zero": (GREY < 0.5, WHITE_IS_ZERO, GREY >= 0.5, 22),
    "16-bit RGB": (bits(RGB, 16), IN_COLOUR, RGB, 16),
    "planar": (bits(RGB, 16).transpose(2, 0, 1), IN_COLOUR | {"planarconfig": 2}, RGB, 16),
    "signed 8 bits": (np.int8(bits(GREY, 8) - np.int16(128)), {}, GREY, 8),
    "signed 16 bits": (np.int16(bits(GREY, 16) - np.int32(32768)), {}, GREY, 16),
    "float16": (np.float16(GREY), {}, GREY, 11),
    "float64": (GREY, {}, GREY, 50),
    "float RGB": (np.float32(RGB), IN_COLOUR, RGB, 22),
    "grey and alpha": (bits(np.dstack([GREY, ALPHA]), 16), {"extrasamples": [2]}, GREY, 16),
    "premultiplied": (
        bits(np.dstack([RGB * ALPHA[:, :, None], ALPHA]), 16),
        IN_COLOUR | {"extrasamples": [1]},
        RGB,
        14,
    ),
    "big-endian BigTIFF": (bits(GREY, 16), {"bigtiff": True, "byteorder": ">"}, GREY, 16),
    "LZW": (bits(RGB, 16), IN_COLOUR | {"compression": "lzw", "predictor": True}, RGB, 16),
    "tiles": (bits(GREY, 16), {"tile": (16, 16), "compression": "zlib"}, GREY, 16),
    "JPEG": (
        bits(np.dstack([GREY] * 3), 8),
        IN_COLOUR | {"compression": "jpeg", "compressionargs": {"level": 100}},
        GREY,
        6,
    ),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_shows_its_picture_at_full_depth(kind, tmp_path):
    stored, options, shown, depth = TIFFS[kind]
    tifffile.imwrite(path := tmp_path / "a.tif", stored, **options)
    colour = shown if shown.ndim == 3 else np.dstack([shown] * 3)
    assert_allclose(read_image(path, color=True), colour, atol=0.51 / (2**depth - 1))
    assert_allclose(read_image(path), colour @ [0.299, 0.587, 0.114], atol=1 / 2**depth)


def test_a_stack_gives_its_first_plane_and_says_so(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", bits(np.stack([GREY, ALPHA]), 16))
    with pytest.warns(UserWarning, match="first of the 2 planes"):
        assert_allclose(read_image(path), GREY, atol=0.51 / 65535)


@pytest.mark.parametrize("depth", [4, 10, 12, 14])
def test_packed_samples_reach_white(depth, tmp_path):
    stream = (bits(GREY, depth)[:, :, None] >> np.arange(depth)[::-1]) & 1
    data = np.packbits(stream.astype(np.uint8)).tobytes()
    tags = {256: 16, 257: 12, 258: depth, 259: 1, 262: 1, 273: 8, 278: 12, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path = tmp_path / "a.tif"
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)
    assert_allclose(read_image(path), bits(GREY, depth) / (2**depth - 1), atol=1e-5)


@pytest.mark.parametrize("compression", ["group4", "packbits"])
def test_a_fax(compression, tmp_path):
    Image.fromarray(GREY > 0.5).save(tmp_path / "a.tif", compression=compression)
    assert_array_equal(read_image(tmp_path / "a.tif"), GREY > 0.5)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_png_keeps_sixteen_bits_in_every_channel(channels, tmp_path):
    stored = bits(np.dstack([RGB, ALPHA])[:, :, :channels], 16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(stored))
    assert_array_equal(read_pixels(tmp_path / "a.png"), stored)


def test_a_deep_ppm(tmp_path):
    data = bits(RGB, 12).astype(">u2").tobytes()
    (tmp_path / "a.ppm").write_bytes(b"P6\n# 1 camera\n16 12\n4095\n" + data)
    assert_allclose(read_image(tmp_path / "a.ppm", color=True), bits(RGB, 12) / 4095, atol=1e-5)


@pytest.mark.parametrize("suffix", ["avif", "jp2", "webp"])
def test_newer_formats(suffix, tmp_path):
    Image.fromarray(bits(GREY, 8)).save(path := tmp_path / f"a.{suffix}", quality=100)
    assert_allclose(read_image(path), GREY, atol=0.03)


@pytest.mark.parametrize("depth", [10, 12, 16])
@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize("scale", [1, 0.05])
def test_a_deep_jpeg_2000(container, depth, scale, tmp_path):
    stored = bits((2 * scale * RGB).clip(0, 1), depth)
    data = imagecodecs.jpeg2k_encode(stored, bitspersample=depth, codecformat=container)
    (path := tmp_path / "a.jp2").write_bytes(data)
    assert_allclose(read_image(path, color=True), stored / (2**depth - 1), atol=1e-5)


def test_a_deep_avif(tmp_path):
    data = imagecodecs.avif_encode(bits(RGB, 10), bitspersample=10)
    (path := tmp_path / "a.avif").write_bytes(data)
    assert_allclose(read_image(path, color=True), bits(RGB, 10) / 1023, atol=1e-5)


def test_deep_colour_that_is_read_at_8_bits_is_warned_of(tmp_path):
    inks = bits(np.dstack([1 - RGB, 0 * GREY]), 16)
    tifffile.imwrite(path := tmp_path / "a.tif", inks, photometric="separated")
    with pytest.warns(UserWarning, match="16 bits a value, and is read at 8"):
        assert_allclose(read_image(path, color=True), RGB, atol=0.005)


def test_planar_ycbcr_has_its_colours(tmp_path):
    colour = Image.new("RGB", (16, 16), (200, 50, 20))
    planes = np.moveaxis(np.asarray(colour.convert("YCbCr")), 2, 0)
    settings = {"photometric": "ycbcr", "planarconfig": "separate", "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "a.tif", planes, **settings)
    assert_allclose(read_pixels(tmp_path / "a.tif"), np.asarray(colour, float), atol=3)


@pytest.mark.skipif(int(PIL.__version__.split(".")[0]) < 13, reason="Pillow mended it in 13")
def test_a_run_length_bmp_with_an_odd_run(tmp_path):
    palette = b"".join(bytes([17 * i, 17 * i, 17 * i, 0]) for i in range(16))
    data = bytes([0, 3, 0x12, 0x30, 2, 0x45, 0, 0, 0, 1])  # 3 given pixels, and a run of 2
    info = struct.pack("<IiiHHIIiiII", 40, 5, 1, 1, 4, 2, len(data), 0, 0, 16, 0)
    header = b"BM" + struct.pack("<III", 118 + len(data), 0, 118)
    (tmp_path / "a.bmp").write_bytes(header + info + palette + data)
    assert_allclose(read_image(tmp_path / "a.bmp"), [np.arange(1, 6) / 15])


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "palette.tif"])
def test_every_orientation_is_pillows(orientation, name, tmp_path):
    picture = Image.fromarray(bits(RGB, 8))
    picture = picture.quantize() if "palette" in name else picture
    picture.getexif()[0x0112] = orientation
    picture.save(tmp_path / name, exif=picture.getexif())
    expected = ImageOps.exif_transpose(picture).convert("RGB")
    assert_array_equal(read_pixels(tmp_path / name), expected)


def exif(*entries, tail=b""):
    """A block that turns a picture clockwise, with more entries; ``tail`` starts at byte 38."""
    entries = [struct.pack("<HHII", *entry) for entry in [(0x0112, 3, 1, 6), *entries]]
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + b"".join(entries) + bytes(4) + tail


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("block", "turns"),
    [
        (exif((0x011A, 2, 3, 0x3237)), -1),
        (exif((0x011A, 5, 1, 38), tail=bytes(8)), -1),
        (exif((0x8825, 4, 1, 38), tail=struct.pack("<HHHIII", 1, 5, 2, 2, 0x30, 0)), -1),
        (b"Exif\0\0" + bytes(64), 0),
    ],
    ids=["resolution as text", "0/0", "altitude as text", "zeros"],
)
def test_an_odd_exif_tag_does_no_harm(block, turns, suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(bits(GREY, 8)).save(path, exif=block, quality=100, lossless=True)
    assert_allclose(read_image(path), np.rot90(GREY, turns), atol=0.01)


def test_a_tiff_past_the_limit_is_refused(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", bits(GREY, 16))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    with pytest.raises(ValueError, match="a.tif.*over 100 pixels"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["LZW", "tiles", "planar"])
def test_a_tiff_cut_short_is_named(kind, tmp_path):
    stored, options, *_ = TIFFS[kind]
    tifffile.imwrite(path := tmp_path / "cut.tif", stored, **options)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut.tif"):
            read_image(path)
