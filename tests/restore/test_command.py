"""`deepmix denoise`, `deblur` and `inpaint`."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from imagecodecs import png_decode, png_encode
from PIL import Image, ImageCms, JpegImagePlugin
from scipy.ndimage import gaussian_filter

from deepmix import GaussianMixture, save
from deepmix._cli import main
from deepmix.patches import PatchDensity, read_image
from deepmix.restore import deblur, denoise, inpaint


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def values(colour, noisy):
    return np.dstack([noisy(colour), colour[::-1, :, 0]]).clip(0, 1)[:16, :20]


@pytest.fixture
def picture(values):
    pixels = np.rint(values[:, :, :3] * 255).astype(np.uint8)
    Image.fromarray(pixels).save("a.png")
    return pixels


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize("channels", [0, [0, 3], [0, 1, 2], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize(
    "name, dtype",
    [("a.png", np.uint8), ("a.png", np.uint16), ("a.TIF", np.uint16), ("a.tiff", "f4")],
)
def test_size_depth_and_channels_are_kept(values, channels, name, dtype, tmp_path, capsys):
    white = 1 if dtype == "f4" else np.iinfo(dtype).max
    pixels = np.ascontiguousarray(values[:, :, channels] * white).astype(dtype)
    if name == "a.png":
        (tmp_path / name).write_bytes(png_encode(pixels))
    else:
        kind, alpha = "rgb" if np.size(channels) > 2 else "minisblack", np.size(channels) % 2 == 0
        tifffile.imwrite(name, pixels, photometric=kind, extrasamples=[2] if alpha else None)
    assert main(["denoise", name, "-o", "out", "--sigma", "25.5", "-q"]) == 0
    printed = capsys.readouterr()
    assert printed.out.strip().endswith(name) and not printed.err
    target = tmp_path / "out" / name
    result = png_decode(target.read_bytes()) if name == "a.png" else tifffile.imread(target)
    assert (result.dtype, result.shape) == (pixels.dtype, pixels.shape)
    np.testing.assert_allclose(result, denoise(pixels, 0.1) * white, atol=0.501 if white > 1 else 0)


@pytest.mark.parametrize("name", ["b.png", "b.tif", "b.jpg"])
def test_a_photograph_comes_out_upright_with_its_profile(picture, name):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[274] = 6
    Image.fromarray(picture).save("a.jpg", icc_profile=profile, exif=exif)
    assert main(["denoise", "a.jpg", "-o", name]) == 0
    with Image.open(name) as result:
        assert (result.size, result.mode, result.info["icc_profile"]) == ((16, 20), "RGB", profile)


def test_a_batch_goes_on_past_a_broken_picture_and_names_do_not_clash(picture, tmp_path, capsys):
    Image.fromarray(picture).save("a.jpg")
    (tmp_path / "0.png").write_bytes(b"not a picture")
    assert main(["denoise", ".", "-o", "out", "-q"]) == 1
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a-2.png", "a.png"]
    assert "0.png" in capsys.readouterr().err


def test_a_prior_of_ones_own_is_used(picture, colour):
    prior = PatchDensity(GaussianMixture(), patch_size=4, n_patches=500, random_state=0).fit(colour)
    save(prior, "prior.npz")
    assert main(["denoise", "a.png", "-o", "b.png", "--prior", "prior.npz"]) == 0
    np.testing.assert_array_equal(read("b.png"), np.rint(255 * denoise(picture, prior=prior)))


@pytest.mark.parametrize("name", ["b.gif", "b.png", "b.webp", "b.avif"])
def test_an_animation_is_refused(picture, name, capsys):
    Image.fromarray(picture).save(name, save_all=True, append_images=[Image.fromarray(~picture)])
    assert main(["denoise", name, "-o", "c.tif"]) == 1 and not Path("c.tif").exists()
    assert "animation; save each of its frames" in capsys.readouterr().err
    for job in (denoise, read_image, PatchDensity().fit, lambda mask: inpaint(picture, mask)):
        with pytest.raises(ValueError, match=f"{name}.*animation"):
            job(name)


def test_a_photograph_with_a_preview_is_no_animation(picture):
    preview = Image.fromarray(picture[::2, ::2])
    Image.fromarray(picture).save("a.jpg", "MPO", save_all=True, append_images=[preview])
    assert denoise("a.jpg").shape == picture.shape


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("a.png -o a.png", "overwrite an input"),
        ("a.png -o .", "overwrite an input"),
        ("a.png -o . --overwrite", "overwrite an input"),
        ("a.png -o link.png", "overwrite an input"),
        ("a.png deep.png -o b.png", "need a folder"),
        ("deep.png -o b.jpg", "cannot hold"),
        ("a.png -o no/b.png", "folder does not exist"),
        ("a.png -o notes.txt", "neither a folder nor a picture"),
        ("a.png -o b.png --prior a.png", "not a deepmix model"),
    ],
)
def test_a_refusal_writes_nothing(picture, arguments, message, tmp_path, capsys):
    (tmp_path / "link.png").hardlink_to("a.png")
    (tmp_path / "notes.txt").write_text("mine")
    Image.fromarray(picture[:, :, 0].astype(np.uint16)).save("deep.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["denoise", *arguments.split()]) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("arguments", ["a.jpg -o .", "in -o .", "a.jpg"])
def test_a_file_that_was_not_named_is_replaced_only_on_request(picture, arguments, capsys):
    Path("in").mkdir()
    for name in ("a.jpg", "in/a.png"):
        Image.fromarray(~picture).save(name)
    Path("a.denoised.png").symlink_to("a.png")
    assert main(["denoise", *arguments.split()]) == 1
    assert "--overwrite" in capsys.readouterr().err
    np.testing.assert_array_equal(read("a.png"), picture)
    assert main(["denoise", *arguments.split(), "--overwrite"]) == 0
    assert not np.array_equal(read("a.png"), picture)


@pytest.mark.parametrize("sigma", ["-1", "300", "much"])
def test_sigma_is_in_grey_levels(sigma, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["denoise", "a.png", "-o", "b.png", "--sigma", sigma])
    assert "--sigma" in capsys.readouterr().err


def test_without_an_output_the_result_lies_beside_the_picture(picture, tmp_path, capsys):
    Image.fromarray(picture).save("b.jpg", quality=100, subsampling=0)
    Image.new("L", (16, 16), 90).save("flat.png")
    for _ in range(2):  # The second run passes over what the first one wrote.
        assert main(["denoise", "."]) == 0
        printed = capsys.readouterr()
        assert printed.out.split() == ["a.denoised.png", "b.denoised.png", "flat.denoised.png"]
    assert "a.png: noise of deviation 0.1" in printed.err
    assert "flat.png: no noise was found" in printed.err


def test_deblur_takes_a_kernel_in_each_form(picture, capsys):
    kernel = gaussian_filter(np.pad([[1.0]], 4), 1.0)
    np.save("kernel.npy", kernel)
    Image.fromarray(np.uint16(kernel / kernel.max() * 65535)).save("kernel.png")
    expected = 255 * deblur(picture, kernel, 0.1)
    for blur in ("--gaussian 1", "--kernel kernel.npy", "--kernel kernel.png"):
        assert main(["deblur", "a.png", "--sigma", "25.5", *blur.split()]) == 0
        assert np.abs(read("a.deblurred.png") - expected).mean() < 0.3
    assert main(["deblur", "a.png", "--kernel", "kernel.png", "-o", "kernel.png"]) == 1
    assert "overwrite an input" in capsys.readouterr().err


def test_deblur_tells_the_noise_of_each_plane(capsys):
    deviations = np.array([0.01, 0.1])[:, None, None]
    tifffile.imwrite("a.tif", np.random.default_rng(0).normal(0.5, deviations, (2, 64, 64)))
    assert main(["deblur", "a.tif", "--gaussian", "1", "-q"]) == 0
    found = re.findall(r"deviation ([\d.]+)", capsys.readouterr().err)
    assert list(map(float, found)) == pytest.approx([0.01, 0.1], rel=0.2)


def test_inpaint_fills_what_its_mask_marks(picture):
    mask = np.eye(16, 20, dtype=bool)
    Image.fromarray(mask).save("mask.png")
    assert main(["inpaint", "a.png", "--mask", "mask.png"]) == 0
    np.testing.assert_array_equal(read("a.inpainted.png"), np.rint(255 * inpaint(picture, mask)))


PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
GREY_BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
TIFFS = {
    "int16": ((16, 20), "i2", {}),
    "int32": ((16, 20), ">i4", {"byteorder": ">"}),
    "12 bits": ((16, 20), "u2", {"bitspersample": 12}),
    "white at 0": ((16, 20), "u2", {"photometric": "miniswhite"}),
    "2 bands": ((16, 20, 2), "u2", GREY_BANDS),
    "4 bands": ((16, 20, 4), "u2", GREY_BANDS),
    "5 bands": ((5, 16, 20), "u2", GREY_BANDS | {"planarconfig": "separate"}),
    "infrared": ((16, 20, 4), "u2", {"photometric": "rgb", "extrasamples": [0]}),
    "stack": ((5, 16, 20), "u2", {}),
    "channels on pages": ((3, 2, 16, 20), "u2", {"imagej": True, "metadata": {"spacing": 0.4}}),
    "floats": ((16, 20, 3), "f4", {"photometric": "rgb", "iccprofile": PROFILE}),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_comes_back_as_it_went_in(kind, recwarn):
    shape, dtype, settings = TIFFS[kind]
    rng = np.random.default_rng(0)
    side_axes = [axis for axis, side in enumerate(shape) if side >= 16]
    truth = rng.uniform(500, 3000, [1 if axis in side_axes else n for axis, n in enumerate(shape)])
    truth -= 2000 * (dtype == "i2")
    values = (truth + rng.normal(0, 50, shape)).astype(dtype)
    maker = [(271, 2, 0, "A maker", False)]
    stored = {"data": values}
    if kind == "12 bits":  # Older releases of imagecodecs can unpack bits, but not pack them.
        bits = np.unpackbits(values.astype(">u2").view("u1")).reshape(-1, 16)[:, 4:]
        stored = {"data": iter([np.packbits(bits).tobytes()]), "shape": shape, "dtype": dtype}
    tifffile.imwrite("a.tif", resolution=(3.5, 7), extratags=maker, **stored, **settings)
    assert np.array_equal(tifffile.imread("a.tif"), values)
    assert main(["denoise", "a.tif", "-q"]) == 0
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("a.denoised.tif") as after:
        result = after.asarray()
        assert (result.shape, result.dtype) == (shape, before.asarray().dtype)
        assert after.imagej_metadata == before.imagej_metadata
        for name in ("photometric", "extrasamples", "resolution", "resolutionunit", "iccprofile"):
            assert getattr(after.pages[0], name) == getattr(before.pages[0], name)
        assert after.pages[0].tags.valueof("Make") == "A maker"
    assert np.sqrt(np.mean((result - truth) ** 2, axis=tuple(side_axes))).max() < 20


@pytest.mark.parametrize("name", ["b.jpg", "b.png"])
def test_exif_and_the_size_of_a_pixel_are_kept(picture, name, capsys):
    exif = Image.Exif()
    exif.update({274: 6, 271: "A maker", 0x8769: {34855: 6400}})
    Image.fromarray(picture).save("a.jpg", exif=exif, dpi=(300, 150))
    assert main(["denoise", "a.jpg", "-o", name]) == 0
    assert "warning" not in capsys.readouterr().err
    with Image.open(name) as result:
        kept = result.getexif()
        assert (kept[274], kept[271], kept.get_ifd(0x8769)[34855]) == (1, "A maker", 6400)
        assert result.info["dpi"] == pytest.approx((150, 300), abs=0.1)
        assert name == "b.png" or JpegImagePlugin.get_sampling(result) == 0


def test_what_cannot_be_kept_is_refused_or_named(picture, capsys, recwarn):
    tifffile.imwrite("stack.tif", np.stack([picture] * 2))
    assert main(["denoise", "stack.tif", "-o", "b.png"]) == 1
    assert "in 2 planes" in capsys.readouterr().err
    Image.fromarray(picture).save("a.jpg", icc_profile=PROFILE)
    assert main(["denoise", "a.jpg", "-o", "b.bmp"]) == 0
    assert "will not keep, of a.jpg: colour profile" in capsys.readouterr().err
