import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from deepmix import GaussianMixture, TableMixture, load, plot, save
from deepmix._cli import main
from deepmix.plot import differences
from deepmix.transport import compare_mixtures, emd_points, reduce_mixture
from deepmix.transport.internal import costliest_moves

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"


@pytest.fixture
def compare(capsys, tmp_path):
    """Save two models and run the command on them."""

    def run(first, second, options=""):
        paths = [str(tmp_path / name) for name in ("a.npz", "b.npz")]
        for model, path in zip((first, second), paths, strict=True):
            save(model, path)
        return main(["compare", *paths, *options.split()]), *capsys.readouterr()

    return run


@pytest.fixture
def ax():
    return Figure().subplots()


def blobs(means, variance=1.0, columns=None):
    means = pd.DataFrame(means, columns=columns)
    weights = np.full(len(means), 1 / len(means))
    return GaussianMixture.from_parameters(
        weights, means, np.full(len(means), variance), "spherical"
    )


def doubled():
    model = load(FIXTURES / "patches.npz")
    model.estimator_.layer_matrices_[-1] *= 2
    model.estimator_.layer_biases_[-1] *= 2
    return model


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", 27**0.5),
        ("--method wmd", 5),
        ("--method sinkhorn --epsilon 1", 27**0.5),
    ],
)
def test_two_gaussians(options, expected, compare):
    assert compare(blobs([[0, 0]]), blobs([[3, 4]], 4), options) == (0, f"{expected:.6g}\n", "")


def test_columns_are_matched_by_name(compare):
    p, q, other = (
        blobs([means], 1, list(names))
        for means, names in [([0, 9], "ab"), ([9, 0], "ba"), ([0, 9], "ac")]
    )
    assert compare(p, q)[1] == "0\n"
    status, _, err = compare(p, other)
    assert status == 1 and "same columns" in err


def test_sinkhorn_says_which_epsilon_it_chose(compare):
    model = load(FIXTURES / "full.npz")
    _, out, err = compare(model, model, "--method sinkhorn --json")
    variance = model.sample(50_000, 9)[0].var(axis=0).sum()
    assert json.loads(out)["epsilon"] == pytest.approx(variance / 1000, rel=0.05)
    assert f"--epsilon {json.loads(out)['epsilon']}" in err


def test_sinkhorn_finds_an_epsilon_for_tables(compare):
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(0, 10, 200), "kind": ["u", "v"] * 100}
    )
    model = TableMixture(GaussianMixture(1), random_state=0).fit(frame)
    out = compare(model, model, "--method sinkhorn --json")[1]
    assert json.loads(out)["epsilon"] == pytest.approx(frame["x"].var() / 1000, rel=0.1)


def test_large_models_get_bounds(compare):
    means = np.random.default_rng(0).normal(size=(4200, 2))
    p, q = blobs(means, 1e-4), blobs(means[:9] + [3, 4], 1e-4)
    exact = emd_points(p.means_, q.means_, metric="sqeuclidean").cost ** 0.5
    status, out, err = compare(p, q, "--json -q")
    result = json.loads(out)
    assert status == 0 and result["lower"] <= exact <= result["upper"] + 1e-12
    assert result["lower"] > 0.9999 * result["upper"]
    assert result["distance"] == result["upper"]
    assert list(result) == ["distance", "method", "epsilon", "lower", "upper"]
    assert f"between {result['lower']:.6g} and {result['upper']:.6g}" in err
    assert compare(p, p)[1] == "0\n"


def test_patch_models(compare):
    """Doubling every patch moves it by its own length."""
    model = load(FIXTURES / "patches.npz")
    length = np.sqrt((model.estimator_.sample(50_000, 7)[0] ** 2).sum(axis=1).mean())
    assert float(compare(model, doubled())[1]) == pytest.approx(length, rel=0.01)


def test_differences_show_the_pair_and_the_columns_that_moved(ax):
    p = blobs([[0, 0, 0], [20, 0, 0], [40, 0, 0]], 1, ["a", "b", "c"])
    q = blobs([[0, 0, 0], [4, 3, 20], [0, 0, 41]], 1, ["c", "b", "a"])
    differences(p, q, n_pairs=1, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "b")
    assert [patch.center for patch in ax.patches] == [(4, 3), (0, 0)]
    assert ax.patches[0].width == pytest.approx(4)
    assert ax.texts[-1].get_text() == f"p1 to q1: {25 / 26:.0%}"


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_differences_show_a_change_beside_wider_columns(unit, kind, ax):
    def fitted(seed, rise):
        income, debt, price = np.random.default_rng(seed).normal(size=(3, 2000))
        table = {"income": 3e4 * np.exp(income / 2), "debt": 8e3 * np.exp(debt / 2)}
        table["price"] = unit * (100 + 15 * (price - price.mean()) / price.std() + rise)
        model = GaussianMixture(3, covariance_type=kind, random_state=0)
        return model.fit(pd.DataFrame(table))

    p, q = fitted(0, 0), fitted(1, 7.5)
    assert differences(p, q, ax=ax).get_xlabel() == "price"
    title = differences(p, q, columns=("income", "debt"), ax=ax).get_title()
    assert title.endswith("price, in deviations: mean +0.50, spread +0.00")


def test_differences_show_components_that_move_where_no_whole_column_does(ax):
    p = blobs([[5, 0, 0, 0.1], [5, 0, 50, 0.3]], 1e-4)
    q = blobs([[5, 0, 0, 0.3], [5, 0, 50, 0.1]], 1e-4)
    assert differences(p, q, ax=ax).get_xlabel() == "column 3"


def test_the_whole_moments_of_a_deep_model_are_those_of_its_merger(layered):
    p, q = layered(0), layered(1)
    moves = costliest_moves(p, q, compare_mixtures(p, q), 1)
    merged = reduce_mixture(q, 1)
    np.testing.assert_allclose(moves.centres[1], merged.means_[0], atol=1e-12)
    np.testing.assert_allclose(moves.variances[1], merged.covariances_[0].diagonal())


def test_differences_of_patch_models_show_each_patch_beside_its_image(ax):
    differences(load(FIXTURES / "patches.npz"), doubled(), n_pairs=2, ax=ax)
    picture = ax.images[0].get_array().filled(np.nan) / 2
    size = (len(picture) - 1) // 2
    before, after = picture[:size, :size], picture[:size, 7 * (size + 1) :][:, :size]
    np.testing.assert_allclose(after, (2 * before).clip(-0.5, 0.5), atol=1e-9)
    assert np.ptp(before) > 0.05


def test_differences_refuse_what_does_not_fit(ax):
    p, q = blobs([[0, 0]]), blobs([[0, 0], [9, 0]])
    for options, cause in [
        ({"comparison": compare_mixtures(q, p)}, "in that order"),
        ({"n_pairs": 65}, "limited to 64"),
        ({"patches": True}, "sample_patches"),
        ({"columns": (0, 5)}, "two different columns"),
    ]:
        with pytest.raises(ValueError, match=cause):
            differences(p, q, ax=ax, **options)


def test_matching_finds_columns_by_name(ax):
    plot.matching(blobs([[1, 2]], 1, ["a", "b"]), blobs([[5, 1]], 1, ["b", "a"]), ax=ax)
    assert ax.collections[-1].get_segments()[0].tolist() == [[1, 2], [1, 5]]


def test_a_plan_between_frames_is_drawn_by_name(ax):
    x, y = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [5], "a": [1]})
    plot.transport_plan(emd_points(x, y), x, y, ax=ax)
    assert ax.collections[0].get_segments()[0].tolist() == [[1, 2], [1, 5]]


def test_a_large_plan_is_drawn_without_its_matrix(ax):
    x = np.random.default_rng(0).random((70_000, 2))
    x[:, 0].sort()
    result = emd_points(x[:, 0], x[:, 1])
    with pytest.warns(UserWarning, match="5,000 heaviest of 70,000 moves"):
        plot.transport_plan(result, x, x + 1, ax=ax)
    assert len(ax.collections[0].get_segments()) == 5000
    assert np.mean(ax.collections[0].get_segments(), axis=0)[0] == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="Pass x and y"):
        plot.transport_plan(result, ax=ax)
