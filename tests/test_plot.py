import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import NotFittedError

import deepmix
from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, plot
from deepmix.patches import PatchDensity
from deepmix.transport import compare_mixtures, emd_points

RNG = np.random.default_rng(0)
X = RNG.standard_t(3, (2000, 3)) @ [[2, 0, 1.5], [0, 1, 0], [0, 0, 0.5]] + [5, 0, -5]
IMAGE = RNG.integers(256, size=(20, 31), dtype=np.uint8)


@pytest.fixture
def ax():
    return Figure().subplots()


def blobs(means, weights=(0.5, 0.5)):
    return GaussianMixture.from_parameters(weights, means, np.ones(len(means)), "spherical")


@pytest.mark.parametrize(
    "model",
    [
        *(GaussianMixture(covariance_type=kind) for kind in ("full", "tied", "diag", "spherical")),
        StudentMixture(),
        DeepGaussianMixture((1, 1)),
        mixture.GaussianMixture(),
    ],
)
def test_an_ellipse_holds_86_percent_of_its_component(model, ax):
    rows = model.set_params(random_state=0).fit(X).sample(20_000)[0]
    assert plot.ellipses(model, X, columns=(2, 0), ax=ax) is ax
    (ellipse,) = ax.patches
    unit = ellipse.get_patch_transform().inverted().transform(rows[:, [2, 0]])
    assert np.mean(np.hypot(*unit.T) < 1) == pytest.approx(0.865, abs=0.01)
    assert_array_equal(ax.collections[0].get_offsets(), X[:, [2, 0]])


def test_columns_go_by_name(ax):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    plot.ellipses(GaussianMixture().fit(frame), frame[["c", "b", "a"]], columns=("c", 0), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")
    assert_allclose(ax.patches[0].center, X.mean(axis=0)[[2, 0]])
    assert_array_equal(ax.collections[0].get_offsets(), X[:, [2, 0]])


@pytest.mark.parametrize(
    ("names", "library"),
    [([2, 0, 1], pd.DataFrame), (["a", "b", "c"], pa.table), (["a", "b", "c"], pl.DataFrame)],
)
def test_the_rows_are_drawn_in_the_models_order_of_columns(names, library, ax):
    columns = dict(zip(names, X.T, strict=True))
    model, turned = GaussianMixture().fit(library(columns)), dict(reversed(columns.items()))
    plot.ellipses(model, library(turned), ax=ax)
    assert_array_equal(ax.collections[0].get_offsets(), X[:, :2])
    grid = plot.pairs(model, library(turned if library is pd.DataFrame else columns), fig=Figure())
    assert_array_equal(grid[1, 0].collections[0].get_offsets(), X[:, :2])


def test_without_axes_a_new_figure_shows_every_component():
    ax = plot.ellipses(blobs([[0, 0], [50, -30]]))
    pyplot.close(ax.figure)
    assert ax.get_xlim()[0] < -2 and ax.get_xlim()[1] > 52 and ax.get_ylim()[0] < -32


@pytest.mark.stops_early
def test_training_curves(ax):
    flat = GaussianMixture(2, random_state=0).fit(X)
    assert_array_equal(plot.training_curve(flat, ax=ax).lines[0].get_ydata(), flat.lower_bounds_)
    deep = DeepGaussianMixture((2, 2), max_iter=8, random_state=0).fit(X)
    history = pd.DataFrame(deep.history_)
    assert_array_equal(plot.training_curve(deep, ax=ax).lines[1].get_ydata(), history.objective)
    grew = history.index[history.event == "grew"] + 1
    assert len(grew) and list(ax.collections[0].get_offsets()[:, 0]) == list(grew)


@pytest.mark.parametrize(("size", "stride"), [(8, 1), (4, 3), (5, 7)])
def test_a_map_value_lies_at_the_centre_of_its_patch(size, stride, ax):
    tops, lefts = range(0, 21 - size, stride), range(0, 32 - size, stride)
    values = RNG.random((len(tops), len(lefts)))
    plot.overlay(values, IMAGE, patch_size=size, stride=stride, vmax=3, ax=ax)
    photograph, shown = ax.images
    left, right, bottom, top = shown.get_extent()
    for start, end, corners in [(left, right, lefts), (top, bottom, tops)]:
        centres = np.linspace(start, end, 2 * len(corners) + 1)[1::2]
        assert_allclose(centres, [np.mean(range(c, c + size)) for c in corners])
    assert_array_equal(photograph.get_array(), IMAGE)
    assert_allclose(shown.get_array(), values, rtol=1e-6)
    assert (ax.get_xlim(), ax.get_ylim(), shown.norm.vmax) == ((-0.5, 30.5), (19.5, -0.5), 3)


def test_sampled_patches_are_whole_and_upright(ax):
    patch = np.array([[-4, -3, -2], [-1, 0, 1], [2, 3, 4]])
    model = GaussianMixture.from_parameters([1], [patch.ravel()[:-1]], [1e-12], "spherical")
    grid = plot.sampled_patches(model, 5, ax=ax).images[0].get_array()
    assert grid.shape == (7, 11) and grid.count() == 5 * 9
    assert_allclose(grid[4:7, 4:7], patch / 4, atol=1e-4)


def test_unstretched_patches_rise_in_contrast(ax):
    model = PatchDensity(GaussianMixture(), patch_size=2, n_patches=200).fit(IMAGE)
    grid = plot.sampled_patches(model, 4, stretch=False, random_state=0, ax=ax).images[0]
    contrasts = [grid.get_array()[i : i + 2, j : j + 2].std() for i in (0, 3) for j in (0, 3)]
    assert contrasts == sorted(set(contrasts))


def test_a_plan_as_lines_and_as_a_matrix(ax):
    x, y = [[0, 0], [0, 5]], [[2, 5], [2, 0]]
    result = emd_points(x, y, [0.75, 0.25], [0.25, 0.75])
    lines = plot.transport_plan(result, x, y, ax=ax).collections[0]
    assert_array_equal(lines.get_segments(), [[[0, 5], [2, 5]], [[0, 0], [2, 0]]])
    assert lines.get_linewidths()[1] == pytest.approx(3 * lines.get_linewidths()[0])
    shown = plot.transport_plan(result.sparse_plan, ax=ax).images[0]
    assert_allclose(shown.get_array(), [[0, 0.75], [0.25, 0]])


def test_matching_joins_the_nearest_components(ax):
    plot.matching(blobs([[0, 0], [9, 0]]), blobs([[9, 2], [0, 2]]), ax=ax)
    ends = sorted(segment.tolist() for segment in ax.collections[-1].get_segments())
    assert ends == [[[0, 0], [0, 2]], [[9, 0], [9, 2]]]
    assert len(ax.patches) == 4 and ax.get_title() == "distance 2"


def test_bad_input_opens_no_figure():
    model, one, before = blobs([[0, 0], [9, 0]]), blobs([[0, 0]], [1]), pyplot.get_fignums()
    for call, cause in [
        (lambda: plot.ellipses(model, columns=(0, 2)), "two different columns"),
        (lambda: plot.ellipses(model, columns=(0, -2)), "two different columns"),
        (lambda: plot.ellipses(model, X), r"shape \(n, 2\)"),
        (lambda: plot.ellipses(blobs(np.zeros((5000, 2)), [2e-4] * 5000)), "at most 4,096"),
        (lambda: plot.training_curve(model), "no record"),
        (lambda: plot.overlay(np.zeros((4, 6)), IMAGE), "stride"),
        (lambda: plot.sampled_patches(model), "sample_patches"),
        (lambda: plot.transport_plan([[-1.0]]), "masses"),
        (lambda: plot.transport_plan(np.eye(2), X[:2], X[:2]), "two columns"),
        (lambda: plot.matching(model, one, compare_mixtures(one, model)), "in that order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(NotFittedError):
        plot.ellipses(GaussianMixture())
    assert pyplot.get_fignums() == before


def test_matplotlib_is_optional():
    code = """import sys, deepmix, deepmix._cli
print("matplotlib" in sys.modules, "numba" in sys.modules)
sys.modules["matplotlib"] = None
from deepmix import plot"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "False False\n"
    assert "pip install matplotlib" in result.stderr.splitlines()[-1]


def test_layers_show_how_each_node_moves_and_stretches_the_columns():
    X = np.random.default_rng(0).normal(size=(600, 2)) + np.outer(np.arange(600) % 2, [9, 0])
    model = DeepGaussianMixture((2, 2), n_diagonals=2, tol=0.01, random_state=0).fit(X)
    grid = plot.layers(model)
    shifts, stretches = (ax.images[0].get_array() for ax in grid[1])
    assert grid.shape == (3, 2) and grid[0, 0].get_title().startswith("diagonals")
    np.testing.assert_allclose(np.abs(shifts), [[0.98, 0]] * 2, atol=0.15)
    np.testing.assert_allclose(stretches, [[-2.2, 0]] * 2, atol=0.25)
    with pytest.raises(ValueError, match="has no layers"):
        plot.layers(GaussianMixture().fit(X))


def test_layers_of_patches_pass_the_same_draws_through_each_node():
    picture = np.random.default_rng(0).random((40, 40))
    model = DeepGaussianMixture((3, 2), tol=1.0)
    density = PatchDensity(model, patch_size=3, n_patches=3000, random_state=0).fit(picture)
    (top,), (lower,) = plot.layers(density)
    assert top.images[0].get_array().shape == (15, 11)
    drawn = np.ma.filled(lower.images[0].get_array(), 0)
    assert np.corrcoef(drawn[:, :3].ravel(), drawn[:, 4:].ravel())[0, 1] > 0.8


def test_ellipses_stay_near_the_rows_under_a_rare_wide_scale():
    X = np.random.default_rng(0).normal(size=(500, 2))
    model = DeepGaussianMixture((1,), n_scales=2, tol=0.1).fit(X)
    model.scales_, model.scale_weights_ = np.array([1.0, 40.0]), np.array([[0.999, 0.001]])
    assert np.abs(plot.ellipses(model, X).get_xlim()).max() < 5


def test_pairs_of_one_column_have_the_fitted_curve():
    rows = np.random.default_rng(0).gamma(3, size=(400, 1))
    table = deepmix.TableMixture(deepmix.GaussianMixture(1), random_state=0)
    for model in deepmix.GaussianMixture(2), deepmix.StudentMixture(1), table:
        ((ax,),) = plot.pairs(model.fit(rows), rows, fig=Figure())
        x, heights = ax.lines[0].get_data()
        width = ax.patches[0].get_width()
        # A table's curve is the mean over each bin, and its density has steps at a warp's knots.
        offsets = np.linspace(-0.49, 0.49, 50) * width if model is table else [0]
        densities = [np.exp(model.score_samples(x[:, None] + each)) for each in offsets]
        expected = 400 * width * np.mean(densities, axis=0)
        np.testing.assert_allclose(heights, expected, atol=1 if model is table else 1e-6)


def test_the_criterion_joins_no_fit_that_was_stopped():
    rows = np.random.default_rng(0).normal(size=(90, 1)) + 9 * (np.arange(90) % 2)[:, None]
    search = deepmix.MixtureSearch([1, 2, 3], models=["full"], random_state=0).fit(rows)
    search.results_["status"] = np.array(["converged", "converged", "stopped"])
    (lone, joined), values = (
        plot.criterion(search, ax=Figure().subplots()).lines,
        search.results_["bic"],
    )
    np.testing.assert_array_equal(joined.get_ydata(), [*values[:2], np.nan])
    assert lone.get_xydata()[-1].tolist() == [3, values[2]] and lone.get_linestyle() == "None"
