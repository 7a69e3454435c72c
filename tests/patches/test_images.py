import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from deepmix.patches import read_image, sample_patches

GREY = np.random.default_rng(0).integers(256, size=(12, 17), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(12, 17, 3), dtype=np.uint8)
WIDE = GREY.astype(np.uint16) * 257


def patches(images):
    return sample_patches(images, 50, patch_size=4, random_state=0)


def palette():
    picture = Image.frombytes("P", (17, 12), (255 - GREY).tobytes())
    picture.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    return picture


FILES = {
    "grey.png": Image.fromarray(GREY),
    "UPPER.PNG": Image.fromarray(GREY),
    "grey.bmp": Image.fromarray(GREY),
    "grey.pgm": Image.fromarray(GREY),
    "wide.png": Image.fromarray(WIDE),
    "wide.tif": Image.fromarray(WIDE),
    "wide.pgm": Image.fromarray(WIDE.astype(np.int32)),
    "big-endian.tif": Image.frombytes("I;16B", (17, 12), WIDE.astype(">u2").tobytes()),
    "float.tif": Image.fromarray(GREY / np.float32(255)),
    "palette.png": palette(),
    "palette.gif": palette(),
    "rgba.png": Image.fromarray(np.dstack([GREY, GREY, GREY, GREY[::-1]])),
    "la.png": Image.fromarray(np.dstack([GREY, GREY[::-1]])),
    "cmyk.tiff": Image.fromarray(GREY).convert("RGB").convert("CMYK"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_file_gives_the_same_array(name, tmp_path):
    FILES[name].save(tmp_path / name)
    values = read_image(tmp_path / name)
    assert values.dtype == np.float64
    assert_allclose(values, GREY / 255, atol=1e-7)
    assert_array_equal(patches(tmp_path), patches(GREY))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    FILES["cmyk.tiff"].save(tmp_path / "a.jpg", quality=100)
    assert_allclose(read_image(tmp_path / "a.jpg"), GREY / 255, atol=2 / 255)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, GREY[:, ::-1]), (3, GREY[::-1, ::-1]), (5, GREY.T), (6, np.rot90(GREY))],
)
def test_exif_turns_a_picture_upright(orientation, stored, suffix, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(stored).save(path, exif=exif, **({"quality": 100} if suffix == "jpg" else {}))
    assert_allclose(read_image(path), GREY / 255, atol=2 / 255)


def test_colour_becomes_luma_and_sixteen_bits_are_kept(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    luma = COLOUR @ [0.299, 0.587, 0.114]
    assert_allclose(255 * read_image(tmp_path / "a.png"), luma, atol=0.51)
    Image.fromarray(GREY.astype(np.uint16)).save(tmp_path / "b.png")
    assert_allclose(read_image(tmp_path / "b.png"), GREY / 65535)


def test_a_file_with_no_known_white_is_refused(tmp_path):
    Image.fromarray(GREY.astype(np.int32)).save(tmp_path / "deep.tif")
    with pytest.raises(ValueError, match="deep.tif has dtype int32.*rescale"):
        read_image(tmp_path / "deep.tif")


@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_every_form_of_an_array_gives_the_same_patches(image):
    forms = [image / 255, image / np.float32(255), image.astype(np.uint16) * 257]
    forms += [np.asfortranarray(image), Image.fromarray(image), [image], image[None], iter([image])]
    forms.append(np.dstack([image, GREY[::-1]]))  # with alpha
    for form in forms:
        assert_array_equal(patches(form), patches(image))


def test_grey_as_colour_and_booleans():
    assert_array_equal(patches(np.dstack([GREY] * 3)), patches(GREY))
    assert_array_equal(patches(GREY[:, :, None]), patches(GREY))
    assert_array_equal(patches(GREY > 99), patches(np.uint8(255) * (GREY > 99)))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (GREY.astype(float), "rescale"),
        (GREY / 255 - 0.5, "rescale"),
        (np.where(GREY > 9, 0.5, np.nan), "NaN"),
        (GREY.astype(np.int64), "int64.*uint8"),
        ([GREY, GREY[:3]], "Image 1 is 3 x 17 pixels, smaller than a patch"),
        (GREY[0], "shape"),
        ([np.zeros((9, 9, 5))], "channels"),
        ([], "No images"),
        (None, "arrays, paths or a folder"),
    ],
)
def test_bad_arrays(images, cause):
    with pytest.raises(ValueError, match=cause):
        patches(images)


def test_a_folder_skips_other_files_and_names_a_broken_picture(tmp_path):
    for name in (".DS_Store", "notes.txt", "._b.png"):
        (tmp_path / name).write_bytes(b"\0\1 not a picture")
    (tmp_path / "folder.png").mkdir()
    with pytest.raises(ValueError, match="holds no picture"):
        patches(tmp_path)
    Image.fromarray(GREY).save(tmp_path / "b.png")
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    assert_array_equal(patches(str(tmp_path)), patches([COLOUR, GREY]))
    Image.fromarray(COLOUR).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-60])
    with pytest.raises(ValueError, match="cut.jpg.*leave it out"):
        patches(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent.png"):
        patches(tmp_path / "absent.png")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "tif", "webp", "ppm"])
def test_a_picture_cut_short_is_named_or_whole(suffix, tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / f"cut.{suffix}")
    whole, expected = path.read_bytes(), read_image(path)
    for length in range(0, len(whole), 19):
        path.write_bytes(whole[:length])
        try:
            assert_array_equal(read_image(path), expected)
        except ValueError as error:
            assert path.name in str(error)
