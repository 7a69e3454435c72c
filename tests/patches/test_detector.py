import itertools
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from deepmix import load, plot, save
from deepmix.patches import DefectDetector
from deepmix.patches._defects import training
from deepmix.patches._defects.scoring import loss_map

SHAPE = (96, 128)


def texture(seed, shape=SHAPE):
    noise = np.random.default_rng(seed).normal(size=shape)
    return 0.5 + 0.15 * ndimage.gaussian_filter(noise, 0.7, mode="wrap")


def fitted(form=texture, n=12, mask=None, **settings):
    detector = DefectDetector(**{"false_alarm_rate": 0.1, "random_state": 0} | settings)
    return detector.fit([form(seed) for seed in range(n)], mask=mask)


def assert_found(detector, image, row, column, mask=None):
    """Far past the threshold, and in the right place."""
    worst = detector.find(image, mask)[0]
    top, left, bottom, right = worst.box
    assert top <= row < bottom and left <= column < right
    assert worst.peak > 1.3 * detector.threshold_ and worst.area < 0.5 * np.prod(image.shape[:2])


@pytest.fixture(scope="module", autouse=True)
def few_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_ROWS", 3000)
        yield


@pytest.fixture(scope="module")
def detector():
    return fitted(n=30)


@pytest.fixture(scope="module")
def scratched():
    image = texture(99)
    image[40, 50:90] += 0.2
    return image


def test_a_scratch_one_pixel_wide(detector, scratched):
    assert_found(detector, scratched, 40, 70)


@pytest.mark.parametrize(
    "kind", ["blank", "small blank", "loud", "dark", "stretched", "at the corner"]
)
def test_other_defects(kind, detector):
    image, spot = texture(99), np.s_[36:60, 60:84]
    if kind == "at the corner":
        image[-2:, -2:] = 0
        return assert_found(detector, image, 95, 127)
    if kind == "small blank":
        image[42:54, 66:78] = 0.5
        return assert_found(detector, image, 48, 72)
    image[spot] = {
        "blank": 0.5,
        "loud": 2 * image[spot] - 0.5,
        "dark": 0.7 * image[spot],
        "stretched": np.repeat(image[spot][:, :6], 4, axis=1),
    }[kind]
    assert_found(detector, image, 48, 62 if kind == "dark" else 72)


def test_sound_pictures_raise_about_the_false_alarms_asked_for(detector):
    verdicts = detector.predict([texture(seed) for seed in range(100, 300)])
    assert 0.01 <= np.mean(verdicts == -1) <= 0.2


@pytest.mark.filterwarnings("ignore:.* the nearest training picture")  # The next test has it.
def test_the_methods_agree(detector, scratched):
    images = [texture(98), scratched, texture(97, (51, 203)), texture(96, (16, 17))]
    scores = detector.anomaly_scores(images)
    maps = [detector.anomaly_map(image) for image in images]
    assert [values.shape for values in maps] == [image.shape for image in images]
    assert_array_equal([values.max() for values in maps], scores)
    assert_array_equal(detector.score_samples(images), -scores)
    assert_array_equal(detector.predict(images), [-1 if detector.find(i) else 1 for i in images])
    assert sum(r.area for r in detector.find(scratched)) == np.sum(maps[1] > detector.threshold_)


def test_a_picture_of_another_size_is_warned_of(detector):
    detector.predict(texture(0, (80, 170)))
    detector.predict(texture(0, (64, 192)))  # Each side is just 1.5 times off.
    with pytest.warns(UserWarning, match="Image 1 is 192 x 256 .* nearest .* 96 x 128"):
        detector.predict([texture(0), texture(0, (192, 256))])


@given(st.floats(0.2, 1.25))
def test_exposure_changes_nothing(detector, gain):
    image = texture(98)
    assert_allclose(detector.anomaly_map(gain * image), detector.anomaly_map(image), atol=0.01)


def test_a_bright_surface_may_clip():
    def bright(seed, gain=1.0):
        return np.minimum(gain * (texture(seed) + 0.27), 1)

    detector = fitted(bright)
    image = bright(99, 1.2)
    assert detector.anomaly_scores(image) < 1.3 * detector.threshold_
    assert_allclose(detector.anomaly_map(0.8 * image), detector.anomaly_map(image), atol=0.01)
    image[40, 50:90] -= 0.4
    assert_found(detector, image, 40, 70)


def test_a_stain_of_another_hue():
    def cloth(seed):
        noise = np.random.default_rng(seed).normal(0, 0.01, (*SHAPE, 3))
        return texture(seed)[:, :, None] * [1, 0.9, 0.7] + noise

    image = cloth(99)
    image[40:60, 60:80] += [0.0294, -0.015, 0]  # It has no luma.
    assert_found(fitted(cloth), image, 50, 70)


def test_a_faint_defect_in_a_narrow_range_of_sixteen_bits():
    def sensor(image):
        return np.uint16(40_000 + 200 * image)

    image = texture(99)
    image[40:46, 60:66] += 0.25
    assert_found(fitted(lambda seed: sensor(texture(seed))), sensor(image), 43, 63)


def test_a_rim_that_varies_is_not_taken_for_a_defect(scratched):
    def rimmed(seed, image=None):
        image = texture(seed) if image is None else image.copy()
        image[:, : 1 + seed % 5] *= np.random.default_rng(seed).random()
        return image

    with pytest.warns(UserWarning, match="Image 3 scores"):  # Its rim is both wide and black.
        detector = fitted(rimmed, n=30)
    assert_found(detector, rimmed(99, scratched), 40, 70)


DISC = np.hypot(*np.ogrid[-48:48, -64:64]) < 46


def test_nothing_off_the_mask_counts_in_fitting_or_in_scoring(scratched):
    white = fitted(lambda seed: np.where(DISC, texture(seed), 1), mask=DISC)
    plain = fitted(mask=[DISC] * 12)
    assert white.threshold_ == plain.threshold_
    values = white.anomaly_map(np.where(DISC, scratched, 0), DISC)
    assert_array_equal(values, plain.anomaly_map(scratched, DISC))
    assert not values[~DISC].any() and values.max() == plain.anomaly_scores(scratched, DISC)
    assert_found(white, scratched, 40, 70, DISC)


def test_a_mask_that_is_new_at_scoring_raises_no_alarms_of_its_own(detector):
    images = [np.where(DISC, texture(seed), 1) for seed in range(100, 130)]
    assert np.mean(detector.predict(images, DISC) == -1) <= 0.2
    assert np.all(detector.predict(images) == -1)


def test_a_box_for_a_mask_is_a_crop(detector, scratched, tmp_path):
    framed, mask = np.pad(scratched, 9, constant_values=1), np.pad(np.ones(SHAPE, bool), 9)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    for form in (mask, np.uint8(255) * mask, mask.tolist(), tmp_path / "mask.png", mask[None]):
        expected = np.pad(detector.anomaly_map(scratched), 9)
        assert_array_equal(detector.anomaly_map(framed, form), expected)


@pytest.mark.parametrize(("n", "words"), [(5, "rests on 5 pictures"), (1, "4 quarters")])
def test_too_few_pictures_say_what_was_assumed(n, words, scratched):
    with pytest.warns(UserWarning, match=f"takes 99 sound pictures.*{words}.*exponentially"):
        detector = fitted(n=n, false_alarm_rate=0.01)
    assert np.mean(detector.predict([texture(seed) for seed in range(100, 120)]) == 1) >= 0.9
    image = texture(99)
    image[36:60, 60:84] = 0.5
    assert detector.predict(image) == -1


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_flat_pictures(level, detector):
    flat = np.full(SHAPE, level)
    assert detector.predict(flat) == -1
    marked = flat.copy()
    marked[40:44, 60:64] = abs(level - 0.2)
    with pytest.warns(UserWarning, match="4 quarters"):  # The nine are one picture.
        assert_array_equal(fitted(lambda _: flat, 9).predict([flat, marked]), [1, -1])


def test_it_repeats_on_any_number_of_threads(scratched):
    one = fitted(n=9, n_jobs=1)
    two = clone(one).set_params(n_jobs=2).fit([texture(seed) for seed in range(9)])
    assert one.threshold_ == two.threshold_
    assert_array_equal(one.anomaly_map(scratched), two.anomaly_map(scratched))


def test_no_picture_is_scored_by_a_density_that_was_fitted_to_it(monkeypatch):
    """Only one picture is striped, so only a density that has seen it finds it likely."""
    medians = {}

    def spy(view, density, surface):
        losses = loss_map(view, density, surface)
        if view is training.TRAINED["patches_1"]:
            medians[surface.picture.name] = np.median(losses)
        return losses

    monkeypatch.setattr(training, "loss_map", spy)
    striped = texture(0) + np.tile([0.1, -0.1], SHAPE[1] // 2)
    fitted(lambda seed: texture(seed) if seed else striped, n=3, false_alarm_rate=0.5)
    assert medians["Image 0"] > medians["Image 1"] + 100


@pytest.mark.kernels
def test_a_map_is_the_same_without_kernels(detector, scratched, both_ways):
    for mask in (None, DISC):
        assert_allclose(*both_ways(partial(detector.anomaly_map, scratched, mask)), atol=0.01)


def test_a_flawed_picture_among_few_sound_ones_is_named(scratched):
    with pytest.warns(UserWarning, match="Image 4 scores .* is it sound"):
        fitted(lambda seed: scratched if seed == 4 else texture(seed), n=6)


def test_odd_training_pictures_neither_set_the_threshold_nor_teach(detector, scratched, tmp_path):
    half_black = texture(3)
    half_black[:, 64:] = 0
    odd = {3: half_black, 17: scratched}
    with pytest.warns(UserWarning, match="2 training .* Image 3 scores .* Image 17 scores"):
        spoiled = fitted(lambda seed: odd.get(seed, texture(seed)), n=30)
    assert (spoiled.suspects_, detector.suspects_) == ([3, 17], [])
    assert spoiled.threshold_ == pytest.approx(detector.threshold_, rel=0.15)
    assert spoiled.anomaly_scores(half_black) > 0.5 * detector.anomaly_scores(half_black)
    assert_found(spoiled, scratched, 40, 70)
    save(spoiled, tmp_path / "a.npz")
    assert load(tmp_path / "a.npz").suspects_ == [3, 17]


def test_a_sliver_of_black_fill_along_an_edge_is_no_defect(detector):
    image = texture(98)
    image[0, 30:], image[1, 90:] = 0, 0
    assert detector.anomaly_scores(image) < 1.5 * detector.threshold_
    old, state = DefectDetector(), detector.__getstate__() | {"_format": 2}
    del state["_fields"]["notes"], state["_fields"]["keeps_fill"]
    old.__setstate__(state)
    assert old.anomaly_scores(image) > 5 * detector.threshold_ and old.suspects_ == []


def test_a_time_limit_leaves_pictures_unread(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(training, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    with pytest.warns(UserWarning, match="rests on 6 pictures"):
        fitted(n=40, max_time=1)


def test_the_final_densities_see_every_sampled_picture_when_calibration_is_cut_short(monkeypatch):
    ticks = itertools.chain([0] * 41, itertools.repeat(99))  # Time runs out after the sampling.
    monkeypatch.setattr(training, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    fit, tables = training.Training._fit, []
    monkeypatch.setattr(training.Training, "_fit", lambda *a: tables.append(a[2]) or fit(*a))
    with pytest.warns(UserWarning, match="rests on 6 pictures"):
        fitted(n=40, max_time=1)
    folds, final = tables  # Each row is in two of the three folds of its view.
    assert 2 * sum(map(len, final)) == sum(map(len, folds))


def test_copies_of_a_picture_count_once(tmp_path):
    arrays = [np.uint8(255 * texture(seed)) for seed in range(9)]
    arrays[4][30:60, 40:70] = 0
    paths = [tmp_path / f"{index:02}.png" for index in range(18)]
    for index, path in enumerate(paths):
        Image.fromarray(arrays[index // 2]).save(path)
    with pytest.warns(UserWarning, match="1 training picture"):
        once, twice = fitted(arrays.__getitem__, 9), fitted(paths.__getitem__, 18)
    assert (once.threshold_, once.suspects_, twice.suspects_) == (twice.threshold_, [4], [8])


def test_it_saves_and_pickles(detector, scratched, tmp_path):
    save(detector, tmp_path / "a.npz")
    for copy in (load(tmp_path / "a.npz"), pickle.loads(pickle.dumps(detector))):
        assert copy.threshold_ == detector.threshold_ and copy.get_params() == detector.get_params()
        assert_allclose(copy.anomaly_map(scratched), detector.anomaly_map(scratched), atol=1e-3)
    copy._baselines = copy._baselines[1:]
    with pytest.raises(ValueError, match="baselines"):
        save(copy, tmp_path / "a.npz")


def test_the_plot_boxes_each_region(detector, scratched):
    from matplotlib.figure import Figure

    ax = plot.defects(detector, scratched, ax=Figure().subplots())
    boxes = [np.add(patch.get_bbox().extents, 0.5)[[1, 0, 3, 2]] for patch in ax.patches]
    assert_array_equal(boxes, [region.box for region in detector.find(scratched)])
    assert ax.get_title().startswith("Defective") and ax.get_xlim() == (-0.5, 127.5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"false_alarm_rate": 0}, "between 0 and 1"),
        ({"false_alarm_rate": 5}, "between 0 and 1"),
        ({"max_time": -1}, "max_time"),
        ({"mask": DISC.T}, r"Image \d+ has shape \(96, 128\), and its mask"),
        ({"mask": [DISC]}, "1 masks for 12"),
        ({"mask": DISC & False}, "true where to look"),
        ({"mask": np.indices(SHAPE).sum(axis=0) % 2}, "true where to look"),
        ({"mask": 1}, "A mask must be"),
        ({"form": lambda seed: texture(seed)[:15]}, "15 x 128 pixels"),
        ({"form": lambda seed: texture(seed)[:20], "n": 1}, "too small to hold out"),
        ({"form": lambda seed: texture(seed)[:16, :16], "n": 3}, "too small to learn"),
    ],
)
def test_bad_input(settings, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(**settings)


def test_a_failed_fit_loses_nothing(detector, scratched):
    with pytest.raises(NotFittedError):
        DefectDetector().find(scratched)
    before = detector.anomaly_scores(scratched)
    with pytest.raises(ValueError, match="Image 3 .* rescale"):
        detector.fit([scratched, scratched, scratched, 255 * scratched])
    assert detector.anomaly_scores(scratched) == before
