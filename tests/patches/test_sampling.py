import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

from deepmix.patches import patch_symmetries, sample_patches
from deepmix.patches.internal import Geometry

IMAGE = np.random.default_rng(0).integers(256, size=(7, 9), dtype=np.uint8)


def row_of(patch):
    return (patch - patch.mean()).ravel()[:-1] / 256


def windows(image, size):
    places = np.ndindex(image.shape[0] - size + 1, image.shape[1] - size + 1)
    return [image[i : i + size, j : j + size] for i, j in places]


def turns(patch):
    return [np.rot90(side, k) for side in (patch, np.fliplr(patch)) for k in range(4)]


def origins(rows, patches):
    """The patch that each row came from, which it must match to within the noise."""
    gaps = cdist(rows, [row_of(patch) for patch in patches], "chebyshev")
    assert gaps.min(axis=1).max() < 1 / 256
    return gaps.argmin(axis=1)


def test_rows_follow_the_protocol():
    rng, patches = np.random.default_rng(1), windows(IMAGE, 4)
    rows = sample_patches(IMAGE, 12_000, patch_size=4, random_state=0)
    chosen = origins(rows, patches)
    assert stats.chisquare(np.bincount(chosen, minlength=len(patches))).pvalue > 1e-3
    noise = rows - np.array([row_of(patch) for patch in patches])[chosen]
    expected = np.array([row_of(rng.random((4, 4))) for _ in range(5000)])
    for column in (0, 7, 14):
        assert stats.ks_2samp(noise[:, column], expected[:, column]).pvalue > 1e-3
    assert_allclose(np.cov(noise.T) * 256**2 * 12, np.eye(15) - 1 / 16, atol=0.04)


def test_images_count_equally_whatever_their_size_and_are_mixed():
    small = IMAGE[:4, :4].T
    rows = sample_patches([small, IMAGE], 200, patch_size=4, random_state=0)
    from_small = origins(rows, [small, *windows(IMAGE, 4)]) == 0
    assert from_small.sum() == 100
    assert 30 < from_small[:100].sum() < 70


def test_fewer_patches_than_images_favours_none():
    patches = windows(IMAGE, 4)[:4]
    rows = [sample_patches(patches, 1, patch_size=4, random_state=seed)[0] for seed in range(40)]
    assert set(origins(rows, patches)) == {0, 1, 2, 3}


def test_augment_gives_all_eight_turns_evenly():
    rows = sample_patches(IMAGE[:4, :4], 4000, patch_size=4, augment=True, random_state=0)
    counts = np.bincount(origins(rows, turns(IMAGE[:4, :4])), minlength=8)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_seeds(seed):
    a, b, c = (sample_patches(IMAGE, 9, patch_size=3, random_state=seed(n)) for n in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)


@given(st.integers(2, 7), st.integers(1, 1500), st.integers(0, 127))
def test_brightness_does_not_matter(size, n, shift):
    dark, bright = (
        sample_patches(IMAGE // 2 + np.uint8(s), n, patch_size=size, random_state=0)
        for s in (0, shift)
    )
    assert dark.shape == (n, size**2 - 1)
    assert_allclose(dark, bright, atol=1e-13)


@given(st.integers(2, 9), st.integers(0, 99))
def test_symmetries_are_the_rotations_and_flips(size, seed):
    patch, matrices = np.random.default_rng(seed).random((size, size)), patch_symmetries(size)
    assert sorted(origins(256e3 * matrices @ row_of(patch), turns(256e3 * patch))) == [*range(8)]
    expected = [row_of(np.rot90(side, k)) for side in (patch, patch.T) for k in range(4)]
    assert_allclose(matrices @ row_of(patch), expected, atol=1e-14)
    assert_allclose(np.abs(np.linalg.det(matrices)), 1)


@pytest.mark.parametrize("size", [1, 33, 4.0, None])
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="patch_size"):
        patch_symmetries(size)
    with pytest.raises(ValueError, match="patch_size"):
        sample_patches(np.zeros((40, 40)), 5, patch_size=size)
    with pytest.raises(ValueError, match="n_patches"):
        sample_patches(IMAGE, 0, patch_size=2)


@given(st.integers(2, 5), st.booleans())
def test_a_geometry_takes_patches_to_rows_and_back(size, color):
    geometry = Geometry(size, color)
    image = np.random.default_rng(0).random((9, 12, 3) if color else (9, 12))
    patch = geometry.windows(image, 2)[1, 3]
    assert_array_equal(patch, image[2 : 2 + size, 6 : 6 + size])
    assert geometry.windows(image, 2).shape[:2] == geometry.map_shape(image.shape, 2)
    rows = geometry.to_rows(patch[None])
    assert Geometry.of_width(rows.shape[1]) == geometry
    assert_allclose(geometry.to_patches(rows)[0], patch - patch.mean(), atol=1e-14)
    turned = geometry.to_patches(geometry.symmetries() @ rows[0])
    assert_allclose(turned[1], np.rot90(patch) - patch.mean(), atol=1e-14)
    assert_allclose(turned[4], patch.swapaxes(0, 1) - patch.mean(), atol=1e-14)
