"""A file comes back from the commands as it went in, in every layout."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

from deepmix._cli import main
from deepmix.patches import read_image
from deepmix.restore import denoise, estimate_noise, inpaint

SIZE = (16, 32)
GREY, RGB = {"photometric": "minisblack"}, {"photometric": "rgb"}
PLANAR = {"planarconfig": "separate"}
pytestmark = pytest.mark.filterwarnings("always:.*will not keep")  # The command prints it.


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(capsys):
    """Send a file through `inpaint` with an empty mask, and return what it did not keep."""

    def run(name, target, size=SIZE):
        Image.new("L", size[::-1]).save("mask.png")
        assert main(["inpaint", name, "--mask", "mask.png", "-o", target, "-q"]) == 0
        return capsys.readouterr().err.partition(f"of {name}: ")[2]

    return run


def random(shape, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 0.01, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def ome(axes):
    return {"ome": True, "metadata": {"axes": axes}}


LAYOUTS = {
    "one plane": (SIZE, {}),
    "white at 0": (SIZE, {"photometric": "miniswhite"}),
    "tiles, big-endian": (SIZE, {"tile": (16, 16), "byteorder": ">", "bigtiff": True}),
    "planar colour": ((3, *SIZE), RGB | PLANAR),
    "alpha": ((*SIZE, 4), RGB | {"extrasamples": ["unassalpha"]}),
    "premultiplied": ((*SIZE, 4), RGB | {"extrasamples": ["assocalpha"]}),
    "grey and alpha": ((2, *SIZE), GREY | PLANAR | {"extrasamples": ["unassalpha"]}),
    "6 bands": ((*SIZE, 6), GREY | {"planarconfig": "contig"}),
    "bands last, over pages": ((*SIZE, 9), GREY | {"metadata": {"axes": "YXC"}}),
    "bare pages": ((5, *SIZE), {"metadata": None}),
    "5 axes": ((2, 1, 3, *SIZE), GREY),
    "a stack in colour": ((2, 3, *SIZE), RGB | PLANAR),
    "one page for all": ((5, *SIZE), {"truncate": True}),
    "volume": ((5, *SIZE), {"volumetric": True, "tile": (2, 16, 16)}),
    "volume in colour": ((2, *SIZE, 3), RGB | {"volumetric": True}),
    "ImageJ": ((3, 2, *SIZE), {"imagej": True, "metadata": {"axes": "ZCYX", "spacing": 0.4}}),
    "large ImageJ": ((6, *SIZE), {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    "OME": ((2, 3, *SIZE), GREY | ome("CZYX")),
    "turned": ((2, *SIZE[::-1]), {"extratags": [(274, 3, 1, 6, False)]}),
}
TYPES = ["u1", "i1", "i2", "u4", "i8", "u8", "f2", "f8"]
CASES = [(layout, dtype) for layout in LAYOUTS for dtype in ("u2", "f4")]
CASES += [(layout, dtype) for layout in ("white at 0", "alpha") for dtype in TYPES]


@pytest.mark.parametrize("layout, dtype", CASES)
def test_a_tiff_keeps_its_values_and_axes(layout, dtype, copy):
    shape, settings = LAYOUTS[layout]
    tifffile.imwrite("a.tif", values := random(shape, dtype), **settings)
    assert not copy("a.tif", "b.tif")
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("b.tif") as after:
        assert_array_equal(after.asarray(), values, strict=True)
        assert [each.axes for each in after.series] == [before.series[0].axes]
        assert after.imagej_metadata == before.imagej_metadata
        for name in ("photometric", "extrasamples", "planarconfig"):
            assert getattr(after.pages[0], name) == getattr(before.pages[0], name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_plane_and_band_is_restored_in_its_place(layout):
    shape, settings = LAYOUTS[layout]
    truth = np.random.default_rng(0).uniform(5000, 30000, [1 if n >= 16 else n for n in shape])
    values = np.broadcast_to(truth, shape).astype(np.uint16)
    marked = np.zeros(SIZE[::-1] if layout == "turned" else SIZE, bool)
    marked[3:5, 6:8] = True
    scratched = values.copy()
    scratched[marked.reshape([n if n >= 16 else 1 for n in shape]) & (values > 0)] //= 2
    if "extrasamples" in settings:  # Alpha is not restored.
        alpha = np.s_[1] if layout == "grey and alpha" else np.s_[..., 3]
        scratched[alpha] = values[alpha] = 40000
    tifffile.imwrite("a.tif", scratched, **settings)
    Image.fromarray(np.rot90(marked, -1) if layout == "turned" else marked).save("mask.png")
    assert main(["inpaint", "a.tif", "--mask", "mask.png", "-q"]) == 0
    assert_allclose(tifffile.imread("a.inpainted.tif"), values, atol=200)


MODES = {
    "png": "1 L LA P RGB RGBA I;16",
    "tif": "1 L LA P PA RGB RGBA CMYK YCbCr I;16 I;16B",
    "bmp": "1 L P RGB",
    "ppm": "1 L RGB I;16",
    "jp2": "L LA RGB RGBA I;16",
    "jpg": "L RGB CMYK",
    "gif": "L P",
    "webp": "RGB RGBA",
    "avif": "RGB",
}


@pytest.mark.parametrize("suffix, mode", [(s, m) for s in MODES for m in MODES[s].split()])
def test_what_pillow_writes_shows_the_same(suffix, mode, copy):
    if "16" in mode:
        picture = Image.frombytes(mode, SIZE[::-1], random(SIZE, "u2").tobytes())
    else:
        picture = Image.fromarray(random((*SIZE, 4 if "A" in mode else 3), "u1")).convert(mode)
    # Older releases of Pillow cannot read back their own uncompressed YCbCr.
    picture.save(name := f"a.{suffix}", **({"compression": "jpeg"} if mode == "YCbCr" else {}))
    for target in ("b.png", "b.tif"):
        copy(name, target)
        with Image.open(name) as before, Image.open(target) as after:
            if "16" not in mode:
                before, after = before.convert("RGBA"), after.convert("RGBA")
            assert_array_equal(np.asarray(after), np.asarray(before))


@pytest.mark.parametrize("mode", ["1", "P", "CMYK"])
def test_every_page_of_a_converted_tiff_is_kept(mode, copy):
    pages = [Image.fromarray(each).convert(mode) for each in random((3, *SIZE, 3), "u1")]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    assert copy("a.tif", "b.tif")
    expected = [page.convert("L" if mode == "1" else "RGB") for page in pages]
    assert_array_equal(tifffile.imread("b.tif"), expected)


def test_planes_that_were_appended_are_all_kept(copy):
    values = random((8, *SIZE), "u2")
    for part in (values[:5], values[5], values[6:]):
        tifffile.imwrite("a.tif", part, append=True)
    assert not copy("a.tif", "b.tif")
    assert_array_equal(tifffile.imread("b.tif", key=slice(None)), values)


@pytest.mark.parametrize("layout", ["bare pages", "large ImageJ"])
def test_a_stack_that_was_cut_short_does_not_pass_for_one_plane(layout, copy):
    tifffile.imwrite("a.tif", random(LAYOUTS[layout][0], "u2"), **LAYOUTS[layout][1])
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:3000])
    assert "cut short" in copy("a.tif", "b.tif")


def test_one_file_of_a_set_keeps_its_own_planes(copy):
    xml = tifffile.OmeXml()
    xml.addimage("uint16", (5, *SIZE), (5, 1, 1, *SIZE, 1), axes="ZYX")
    values, text = random((2, *SIZE), "u2"), xml.tostring().replace('Count="5"', 'Count="2"')
    tifffile.imwrite("a.tif", values, description=text, metadata=None)
    assert not copy("a.tif", "b.tif")
    assert_array_equal(tifffile.imread("b.tif", is_ome=False), values)


@pytest.mark.parametrize("thumbnail_first", [False, True])
@pytest.mark.parametrize("metadata", [None, {}])
def test_the_picture_is_found_beside_its_smaller_copy(thumbnail_first, metadata, copy):
    values = random(SIZE, "u2")
    first, second = [(values, 0), (values[::2, ::2], 1)][:: -1 if thumbnail_first else 1]
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(first[0], subfiletype=first[1], subifds=1, metadata=metadata)
        writer.write(second[0], subfiletype=second[1], metadata=metadata)
    assert ("another size" if thumbnail_first else "levels") in copy("a.tif", "b.tif")
    assert_array_equal(tifffile.imread("b.tif"), values)
    assert_array_equal(read_image("a.tif"), values / 65535)


@pytest.mark.parametrize(
    "dtype, mark, tag",
    [
        ("f4", -9999, "-9999"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.finfo("f8").min, "-1.7976931348623157e+308"),
        ("f4", np.nan, None),
        ("f4", np.finfo("f4").min, None),
        ("f8", np.finfo("f8").min, None),
        ("i4", -(2**31), None),
        ("f4", -9999, None),
        ("i2", -(2**15), None),
        ("i2", -32768, "-32768"),
        ("u2", 0, "0"),
    ],
)
def test_cells_with_no_data_stay_and_are_no_part_of_the_estimate(dtype, mark, tag, noisy):
    truth, empty = np.tile(np.linspace(1000, 3000, 64), (48, 1)), np.tri(48, 64, -10, dtype=bool)
    values = np.where(empty, mark, noisy(truth, 200)).astype(dtype)
    tifffile.imwrite("a.tif", values, extratags=[(42113, 2, 0, tag, False)] if tag else [])
    assert main(["denoise", "a.tif", "-q"]) == 0
    result = tifffile.imread("a.denoised.tif")
    assert_array_equal(result[empty], values[empty])
    assert np.std(result[~empty] - truth[~empty]) < 50
    white = 65535 if dtype[1] == "2" else 1
    assert estimate_noise("a.tif").sigma * white == pytest.approx(200, rel=0.1)


def test_only_the_mask_fills_cells_with_no_data_and_no_result_becomes_one():
    values = np.ones(SIZE, np.uint8)
    values[:, 20:], values[2:4, 2:4], values[10:] = 255, 0, 0
    tifffile.imwrite("a.tif", values, extratags=[(42113, 2, 0, "0", False)])
    Image.fromarray(np.indices(SIZE)[0] < 5).save("mask.png")
    assert main(["inpaint", "a.tif", "--mask", "mask.png", "-q"]) == 0
    assert main(["deblur", "a.tif", "--gaussian", "1", "--sigma", "1", "-q"]) == 0
    assert_array_equal(tifffile.imread("a.inpainted.tif") == 0, np.indices(SIZE)[0] >= 10)
    assert_array_equal(tifffile.imread("a.deblurred.tif") == 0, values == 0)


@pytest.mark.parametrize("offset", [0.5, 0.2, 0])
def test_floats_are_clipped_alike_at_every_scale(offset, grey, noisy, psnr):
    truth, mask = 0.7 * grey[:32, :32] - 0.7 * grey.min() - offset, np.eye(32, dtype=bool)
    image = noisy(truth, 0.03)
    results = [denoise(scale * image, 0.03 * scale) / scale for scale in (1e-6, 0.02, 1, 500)]
    assert np.ptp([psnr(result, truth) for result in results]) < 0.3
    assert [result.min() < 0 for result in results] == [offset > 0] * 4
    assert_array_equal(inpaint(0.02 * image, mask)[~mask], 0.02 * image[~mask])


@pytest.mark.parametrize("white", [1023, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_a_deep_netpbm_keeps_its_numbers(magic, white, copy):
    values = random((*SIZE, 3) if magic in ("P3", "P6") else SIZE, "u2") & white
    text = " ".join(map(str, values.ravel())).encode()
    data = text if magic in ("P2", "P3") else values.astype(">u2").tobytes()
    Path("a.pnm").write_bytes(f"{magic}\n# a camera\n32 16\n{white}\n".encode() + data)
    assert ("10 bits" in copy("a.pnm", "b.tif")) == (white == 1023)
    assert_array_equal(tifffile.imread("b.tif"), values)


def test_a_png_keeps_its_gamma_its_text_and_its_transparent_level(copy):
    chunks, values = PngImagePlugin.PngInfo(), random(SIZE, "u2")
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    chunks.add_text("Author", "Zoë")
    Image.fromarray(values).save("a.png", pnginfo=chunks, transparency=int(values[1, 2]))
    assert not copy("a.png", "b.png")
    with Image.open("b.png") as result:
        assert (result.info["gamma"], result.info["Author"]) == (1, "Zoë")
    expected = np.dstack([values, 65535 * (values != values[1, 2])])
    assert_array_equal(imagecodecs.png_decode(Path("b.png").read_bytes()), expected)
    assert "gAMA" in copy("a.png", "b.tif")


@pytest.mark.parametrize("target", ["b.jpg", "b.png", "b.tif", "b.webp"])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_text_beyond_ascii_is_kept(name, target, copy):
    exif = Image.Exif()
    exif.update({315: "Zoë".encode(), 33432: "© 2020".encode("latin-1")})
    Image.fromarray(random((*SIZE, 3), "u1")).save(name, exif=exif)
    assert "EXIF" not in copy(name, target)
    assert all(text in Path(target).read_bytes() for text in exif.values())


def test_a_jpegs_comment_and_xmp_go_into_a_png(copy):
    Image.fromarray(random(SIZE, "u1")).save("a.jpg", comment="©".encode("latin-1"), xmp=b"<x/>")
    assert not copy("a.jpg", "b.png")
    with Image.open("b.png") as result:
        assert (result.info["comment"], result.info["xmp"]) == ("©", b"<x/>")


@pytest.mark.parametrize("target", ["b.png", "b.tif"])
def test_a_resolution_of_no_number_does_no_harm(target, copy):
    tifffile.imwrite("a.tif", values := random(SIZE, "u1"))
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        for name in ("XResolution", "YResolution"):
            file.pages[0].tags[name].overwrite((0, 0))
    copy("a.tif", target)
    assert_array_equal(read_image(target), values / 255)


def test_a_tag_that_is_not_kept_is_named(copy):
    tags = [(33550, 12, 3, (1, 1, 0), False), (65000, 2, 0, "mine", False)]
    tifffile.imwrite("a.tif", random(SIZE, "u1"), extratags=tags)
    assert copy("a.tif", "b.tif") == "TIFF's 65000.\n"
    assert "ModelPixelScale" in copy("a.tif", "b.png")


def test_a_plane_with_no_data_is_not_filled_from_nothing(tmp_path):
    planes = np.float32([np.full((16, 16), 0.5), np.full((16, 16), np.nan)])
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack")
    np.testing.assert_allclose(inpaint(tmp_path / "a.tif", np.eye(16)), planes, atol=1e-3)


def test_sharpening_stays_within_half_floats(tmp_path):
    edge = np.tile(np.repeat(np.float16([0, 65000]), 16), (32, 1))
    tifffile.imwrite(path := tmp_path / "a.tif", edge)
    assert main(["deblur", str(path), "--gaussian", "1", "--sigma", "200", "-q"]) == 0
    assert tifffile.imread(tmp_path / "a.deblurred.tif").max() == np.finfo(np.float16).max
