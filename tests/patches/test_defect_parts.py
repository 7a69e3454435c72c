"""The detector's kernels and its threshold, against scipy and numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

from deepmix import GaussianMixture
from deepmix.patches._defects import filters
from deepmix.patches._defects.scoring import N_BANDS, baseline, combine, loss_map
from deepmix.patches._defects.surface import Surface, eroded
from deepmix.patches._defects.verdict import (
    Region,
    regions,
    robust_threshold,
    suspects_among,
    threshold,
    tint,
)
from deepmix.patches._defects.views import VIEWS, View
from deepmix.patches.internal import Geometry

IMAGE = np.random.default_rng(0).random((45, 70, 3))


@pytest.mark.kernels
@given(st.integers(1, 13), st.integers(1, 300))
def test_log_densities(both_ways, d, n):
    rng = np.random.default_rng(d)
    weights, means, roots = [0.3, 0.7], rng.normal(size=(2, d)), rng.normal(size=(2, d, d))
    covariances = roots @ roots.transpose(0, 2, 1) + np.eye(d)
    rows = rng.standard_normal((n, d), np.float32)
    parts = [stats.multivariate_normal(means[k], covariances[k]).pdf(rows) for k in range(2)]
    density = GaussianMixture.from_parameters(weights, means, covariances)
    view = View(lambda _: (np.ones((n, 1), bool), lambda i, j: rows[i]), 8, d)
    for found in both_ways(lambda: -loss_map(view, density, None)[:, 0]):
        assert_allclose(
            found - d / 2 * np.log(2 * np.pi), np.log(np.dot(weights, parts)), atol=1e-4
        )


@pytest.mark.kernels
@pytest.mark.parametrize("lines", [False, True])
def test_energies(lines, both_ways):
    image, seen = IMAGE[:, :, 0].astype(np.float32), IMAGE[:, :, 1] > 0.2
    ends = [np.outer([0, 1, 0], [1, 0, 1]), np.outer([1, 0, 1], [0, 1, 0]), np.diag([1, 0, 1])]
    centre = np.diag([0, 2, 0])
    bends = [ndimage.correlate(image, each - centre) for each in [*ends, ends[2][::-1]]]
    twist = ndimage.correlate(image, np.outer([1, 0, -1], [1, 0, -1]))
    responses = [*np.maximum(bends, 0), *np.minimum(bends, 0)] if lines else [*bends[:2], twist]
    counted = np.pad(seen[1:-1, 1:-1], 1)
    squares = np.dstack([counted * np.square(each) for each in [1, *responses]])
    expected = squares[:44, :68].reshape(11, 4, 17, 4, -1).sum(axis=(1, 3))
    for found in both_ways(lambda: filters.energy_sums(image, seen[1:-1, 1:-1].copy(), lines, 4)):
        assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "top", "left"), [("patches_1", 11, 19), ("colour_4", 3, 5)])
def test_patch_rows_are_the_geometrys(name, top, left):
    surface, geometry = Surface(IMAGE), Geometry(2, True) if "colour" in name else Geometry(6)
    windows = geometry.windows(surface.colours if geometry.color else surface.grey[0])
    _, rows = VIEWS[name].features(surface)
    expected = geometry.to_rows(windows[[top, 0, -1], [left, 0, -1]])
    assert_allclose(rows(np.array([3, 0, -1]), np.array([5, 0, -1])), expected, atol=1e-6)


def test_grain_has_the_change_of_its_energies_across_each_place():
    _, rows = VIEWS["grain_1"].features(Surface(IMAGE))
    found = rows(np.array([2, 4, 0, 2, 2]), np.array([3, 3, 3, 5, 1]))
    here, below, above, right, left = found[:, :12]
    assert_allclose(found[0], np.hstack([here, below - above, right - left]))


@pytest.mark.parametrize(("name", "deviation"), [("patches_1", 1), ("grain_1", 0)])
def test_losses_are_pooled_where_places_lie_close(name, deviation):
    view, surface = VIEWS[name], Surface(IMAGE)
    density = GaussianMixture.from_parameters([1], np.zeros((1, view.width)), [np.eye(view.width)])
    valid, rows = view.features(surface)
    losses = np.zeros(valid.shape)
    losses[valid] = np.square(rows(*np.nonzero(valid))).sum(axis=1) / 2
    sums, counts = (
        ndimage.gaussian_filter(each, deviation, mode="constant", radius=3)[valid]
        for each in (losses, 1.0 * valid)
    )
    found = loss_map(view, density, surface)
    assert_allclose(found[valid], sums / counts, rtol=1e-4)
    assert np.isnan(found[~valid]).all()


def losses(n_pictures=20):
    return np.random.default_rng(0).normal(5, 2, (n_pictures, 40, 40))


def test_a_baseline_is_the_mean_and_deviation_whatever_one_flaw_scores():
    flawed = losses()
    flawed[0, 20, 20] = 1e6
    means, deviations = baseline(list(flawed))
    assert_allclose(means, 5, atol=0.8)
    assert_allclose(deviations, 2, atol=0.4)


def test_a_zone_that_never_varied_is_held_to_the_usual_deviation():
    steady = losses()
    steady[:, :4] = steady[:, -4:] = 5
    assert baseline(list(steady))[1].min() > 1.8


def test_the_edge_of_a_mask_has_the_zones_of_a_pictures_edge():
    framed = np.pad(losses(), [(0, 0), (3, 9), (20, 1)], constant_values=np.nan)
    assert_allclose(baseline(list(framed)), baseline(list(losses())))


def test_a_score_is_the_length_of_the_deviations_above_minus_one():
    usual = np.full((N_BANDS, N_BANDS), 5.0), np.full((N_BANDS, N_BANDS), 2.0)
    deviations = {"patches_1": 2, "patches_4": 3, "roughness_2": -4}
    maps = {name: np.float32([[5 + 2 * z]]) for name, z in deviations.items()}
    score = combine(maps, np.array([usual] * 3), np.ones((1, 1), bool))
    assert_allclose(score, np.hypot(3, 4))


@pytest.mark.parametrize("size", [2, 3, 5, 6])
def test_erosion(size):
    mask = IMAGE[:, :, 0] > 0.03
    squares = np.lib.stride_tricks.sliding_window_view(mask, (size, size))
    assert_array_equal(eroded(mask, size), squares.all(axis=(2, 3)))


@pytest.mark.parametrize(("n", "rate"), [(9, 0.1), (30, 0.1), (150, 0.01), (30, 0.01), (10, 0.01)])
def test_the_threshold_gives_the_rate_on_average(n, rate):
    law = stats.gumbel_r(6, 0.7)
    rates = law.sf([threshold(scores, rate) for scores in law.rvs((2000, n), random_state=0)])
    assert 0.5 * rate < rates.mean() < (1.1 if rate * (n + 1) >= 1 else 1.6) * rate


@pytest.mark.parametrize("n", [10, 30, 150])
def test_sound_scores_seldom_hold_a_suspect_and_keep_their_rate(n):
    law = stats.gumbel_r(6, 0.7)
    samples = law.rvs((300, n), random_state=0)
    odd = [suspects_among(scores) for scores in samples]
    limits = [robust_threshold(x[~left], 0.01) for x, left in zip(samples, odd, strict=True)]
    assert np.mean(np.any(odd, axis=1)) < 0.08 and 0.005 < law.sf(limits).mean() < 0.016


def test_faint_flaws_among_the_scores_lift_the_threshold_little():
    sound = stats.gumbel_r(6, 0.7).ppf(np.arange(1, 191) / 191)
    scores = np.append(sound, np.linspace(10.5, 12.5, 10))
    assert not suspects_among(scores).any()
    assert robust_threshold(scores, 0.01) < 11 < 12 < threshold(scores, 0.01)


def test_the_worst_place_is_plain_to_see_whether_or_not_it_passes():
    values = np.ones((9, 9))
    values[4, 4] = 3
    (red, _, blue, opacity), clear = tint(values, 20)[4, 4], tint(values, 20)[0, 0]
    assert blue > red and opacity > 100 and not clear[3]
    assert not tint(values, 20, mark_sound=False)[:, :, 3].any()
    assert_array_equal(tint(values, 1.5)[4, 4], [255, 0, 0, 125])


def test_a_glaring_peak_sheds_its_halo_but_hides_no_distant_defect():
    values = np.zeros((9, 200))
    values[:, :20], values[4, 10], values[2, 150] = 5, 100, 5
    assert [region.box for region in regions(values, 1)] == [(4, 10, 5, 11), (2, 150, 3, 151)]


def test_regions():
    values = np.zeros((9, 9))
    values[1, 1], values[2, 2], values[5:7, 4:9], values[0, 8] = 3, 2, 4, 1
    assert regions(values, 1) == [Region((5, 4, 7, 9), 10, 4), Region((1, 1, 3, 3), 2, 3)]
