"""`deepmix denoise`."""

import numpy as np
import pytest
import tifffile
from imagecodecs import png_decode, png_encode
from PIL import Image, ImageCms

from deepmix import GaussianMixture, save
from deepmix._cli import main
from deepmix.patches import PatchDensity
from deepmix.restore import denoise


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


def test_further_frames_are_not_dropped_in_silence(picture, capsys, recwarn):
    Image.fromarray(picture).save("a.tif", save_all=True, append_images=[Image.fromarray(picture)])
    assert main(["denoise", "a.tif", "-o", "b.tif"]) == 0
    assert "Only the first" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("a.png -o a.png", "overwrite an input"),
        ("a.png -o .", "overwrite an input"),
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


@pytest.mark.parametrize("sigma", ["-1", "300", "much"])
def test_sigma_is_in_grey_levels(sigma, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["denoise", "a.png", "-o", "b.png", "--sigma", sigma])
    assert "--sigma" in capsys.readouterr().err
