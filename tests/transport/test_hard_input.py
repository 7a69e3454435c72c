"""Input that users bring: missing values, frames, counts, float32, and extremes of size."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gensim.corpora import Dictionary
from gensim.models import FastText, KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from deepmix.transport import (
    WMDNeighbors,
    _costs,
    emd,
    emd_1d,
    emd_multi,
    emd_points,
    round_plan,
    rwmd,
    sinkhorn,
    sinkhorn_divergence,
    wcd,
    wmd,
)

VECTORS = {"a": [0.0], "b": [1.0], "c": [10.0]}
X, Y = np.random.default_rng(0).normal(size=(2, 9, 2))
TAKERS = {
    "weights": lambda v: emd(v, None, np.ones((2, 2))),
    "line": lambda v: emd_1d(v, [1, 1]),
    "positions": lambda v: emd_1d([1, 0], [0, 1], v),
    "points": lambda v: emd_points(v, [0, 1]),
    "entropic": lambda v: sinkhorn([1, 1], v, np.ones((2, 2)), 1),
    "divergence": lambda v: sinkhorn_divergence([0, 1], v, epsilon=1),
    "rounding": lambda v: round_plan(np.eye(2), v, [1, 1]),
    "vectors": lambda v: wmd("a", "b", {"a": v, "b": [0, 0]}),
}
MISSING = {
    "masked": np.ma.masked_equal([1.0, 7.0], 7),
    "nullable": pd.Series([1, pd.NA], dtype="Float64"),
    "object": pd.Series([1, pd.NA], dtype=object),
    "polars": pl.Series([1.0, None]),
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize("missing", MISSING)
def test_a_missing_value_is_an_error(taker, missing):
    with pytest.raises(ValueError, match="missing|finite|NAType"):
        TAKERS[taker](MISSING[missing])


def test_a_masked_entry_of_a_matrix_is_an_error():
    masked = np.ma.masked_equal([[1.0, 7.0], [1.0, 1.0]], 7)
    for call in (lambda m: emd(None, None, m), emd_multi, lambda m: emd_points(list(m), X)):
        with pytest.raises(ValueError, match="missing"):
            call(masked)


@pytest.mark.parametrize(
    "frame",
    [
        lambda rows, names: pd.DataFrame(rows, columns=names).astype("Float64"),
        lambda rows, names: pd.DataFrame(rows, columns=names).astype(object),
        lambda rows, names: pl.DataFrame(rows, schema=names),
    ],
)
def test_frames_of_points_are_matched_by_name(frame):
    x, y = frame(X, ["u", "v"]), frame(Y[:, ::-1], ["v", "u"])
    assert emd_points(x, y).cost == emd_points(X, Y).cost
    assert sinkhorn_divergence(x, y, epsilon=1) == sinkhorn_divergence(X, Y, epsilon=1)


def test_integer_labels_are_names_and_a_name_out_of_place_is_an_error():
    x, expected = pd.DataFrame(X, columns=[2019, 2020]), emd_points(X, Y).cost
    assert emd_points(x, pd.DataFrame(Y[:, ::-1], columns=[2020, 2019])).cost == expected
    assert emd_points(x, pd.DataFrame(Y, columns=["u", "v"])).cost == expected
    with pytest.raises(ValueError, match="the same ones"):
        emd_points(x, pd.DataFrame(Y, columns=[2020, 2021]))


def test_counts_in_order_of_frequency_are_not_taken_for_bins_in_order():
    a, b = (pd.Series(stars).value_counts() for stars in ([1, 1, 1, 2], [1, 2, 2, 2]))
    with pytest.raises(ValueError, match="sort_index"):
        emd_1d(a, b)
    assert emd_1d(a.sort_index(), b.sort_index()) == 2


def test_a_series_of_numbers_is_counts_and_one_of_words_is_tokens():
    words = pd.Series(["a", "a", "a", "b"])
    counts = words.value_counts()
    for form in (words, counts, counts.astype("Int64"), pd.Series([1, 1, 2], ["a", "b", "a"])):
        assert wmd(form, "a", VECTORS) == 0.25
    assert WMDNeighbors(VECTORS, 1).fit([counts]).kneighbors(["a"])[0].tolist() == [[0.25]]
    with pytest.raises(ValueError, match="must be a string"):
        wmd(counts.to_frame("a"), "a", VECTORS)
    with pytest.raises(ValueError, match="column of texts"):
        WMDNeighbors(VECTORS).fit(pd.DataFrame({"a": words}))


def test_an_id_is_not_a_row_of_the_vectors():
    keyed = KeyedVectors(1)
    keyed.add_vectors(list(VECTORS), list(VECTORS.values()))
    ids = dict(Dictionary([["b", "c"]]).doc2bow(["b", "c"]))
    with pytest.raises(ValueError, match="doc2bow"):
        wmd(ids, "a", keyed)
    numbered = KeyedVectors(1)
    numbered.add_vectors([1, 0], [[5.0], [7.0]])
    assert wmd([0], [1], numbered) == 2


def test_fasttext_gives_unseen_words_a_vector():
    vectors = FastText([["cats", "dogs"]], vector_size=4, min_count=1, bucket=50, workers=1).wv
    expected = np.linalg.norm(vectors["cat"] - vectors["dogs"])
    assert wmd(["cat", 0], ["dogs"], vectors) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("container", ["default", "pandas", "polars"])
def test_a_pipeline_takes_set_output(container):
    steps = WMDNeighbors(VECTORS, 1), KNeighborsClassifier(1, metric="precomputed")
    pipeline = make_pipeline(*steps).set_output(transform=container).fit(["a", "c"], [0, 1])
    assert pipeline.predict(["b", "c"]).tolist() == [0, 1]


STEPS = np.abs(np.subtract.outer(range(3), range(3)))
WORK = {
    "emd": lambda a, b: emd(a, b, STEPS).cost,
    "points": lambda a, b: emd_points(range(3), range(3), a, b).cost,
    "line": emd_1d,
    "entropic": lambda a, b: sinkhorn(a, b, STEPS, 1e-3).cost,
    "rounding": lambda a, b: np.vdot(round_plan(np.zeros((3, 3)), a, b), STEPS),
    "divergence": lambda a, b: sinkhorn_divergence(
        range(3), range(3), a, b, epsilon=1e-9, metric="euclidean"
    ),
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_totals_must_be_equal_and_weights_left_out_take_the_other_total(work):
    assert [work([60, 0, 0], None), work(None, [60, 0, 0])] == pytest.approx([60, 60])
    with pytest.raises(ValueError, match='have 60 and 75.*mass="min"'):
        work([60, 0, 0], [25, 25, 25])


def test_counts_on_one_side_move_all_the_points():
    assert emd_points(X, X + [2, 0], a=np.ones(9)).distance == pytest.approx(2)
    assert emd_points([0, 1, 50], [0, 2], [1, 1, 1], [1, 1], mass="min").cost == 1


@pytest.mark.parametrize("distance", [wmd, wcd, rwmd])
def test_capitals_and_punctuation_do_not_hide_words(distance):
    vectors = {"england": [0], "france": [1], "beat": [3], "federer": [9], "Bath": [5], "bath": [7]}
    expected = distance("england beat france", "federer beat england", vectors)
    assert expected >= 2
    for typed in ("England beat FRANCE", "“England beat...France!”", ["England", "beat", "France"]):
        assert distance(typed, "Federer beat England's", vectors) == expected
    assert distance({"Beat": 1, "beat": 2, "France": 1}, "beat", vectors) == 0.5
    assert distance("Bath,", "BATH", vectors) == 2


def test_neighbours_are_found_whatever_the_capitals():
    found = WMDNeighbors(VECTORS, 2).fit(["a C", "a B."]).kneighbors(["A, b"])
    assert np.array(found).tolist() == [[[0, 4.5]], [[1, 0]]]


def test_the_tolerance_of_totals_follows_precision_and_length():
    table = np.c_[np.full(5000, 0.1), np.random.default_rng(0).random(5000)].astype(np.float32)
    a, b = (table / table.sum(axis=0)).T
    assert abs(a.sum(dtype=float) - b.sum(dtype=float)) > 1e-5
    exact = emd_1d(*(table / table.sum(axis=0, dtype=float)).T)
    assert emd_1d(a, b) == pytest.approx(exact, rel=1e-3)
    assert emd_multi([a, b]) == pytest.approx(exact, rel=1e-3)
    cost = np.ones((5000, 2))
    assert sinkhorn(a, None, cost, 1).distance == pytest.approx(1)
    assert round_plan(cost, a, None).sum() == pytest.approx(1, abs=1e-4)
    assert emd_points(range(5000), range(5000), a, b).cost == pytest.approx(exact, rel=1e-3)
    assert emd(a, None, cost, mass=1).distance == pytest.approx(1)
    for first, second in ((a.astype(float), b.astype(float)), (a, b * np.float32(1.01))):
        with pytest.raises(ValueError, match="equal totals"):
            emd_1d(first, second)


@pytest.mark.parametrize("unit", [1e-170, 1e-300, 1e140])
@pytest.mark.parametrize("d", [1, 2])
def test_distances_follow_the_units(unit, d):
    x, y = X[:, :d], Y[:, :d]

    def measure(x, y, unit):
        vectors, first, second = dict(enumerate(np.r_[x, y])), range(9), range(9, 18)
        result = emd_points(x, y)
        return [
            result.cost,
            result.potentials[0].mean() + result.potentials[1].mean(),
            sinkhorn_divergence(x, y, epsilon=unit, metric="euclidean"),
            *(distance(first, second, vectors) for distance in (wmd, wcd, rwmd)),
            *WMDNeighbors(vectors, 2).fit([first, [9], second]).kneighbors([[0, 9]])[0][0],
        ]

    scaled = np.array(measure(x * unit, y * unit, unit)) / unit
    np.testing.assert_allclose(scaled, measure(x, y, 1), rtol=1e-7)


def test_tiny_distances_beside_large_coordinates_or_under_a_square():
    assert emd_points([[1, 0]], [[1, 1e-170]]).cost == 1e-170
    tiny = emd_points(X * 1e-170, Y * 1e-170, metric="sqeuclidean")
    assert np.array_equal(tiny.plan, emd_points(X, Y, metric="sqeuclidean").plan)


def test_sizes_past_reason_are_refused_at_once():
    with pytest.raises(ValueError, match="limit is 4,294,967,296.*emd_points"):
        emd(None, None, np.broadcast_to(1.0, (10**6, 10**6)))
    result = emd_points(np.arange(100_000), np.arange(100_000))
    with pytest.raises(ValueError, match="Read sparse_plan"):
        _ = result.plan


@given(st.integers(0, 10**6), st.sampled_from([0.02, 0.4]), st.booleans(), st.sampled_from([1, 2]))
def test_lopsided_problems_with_forbidden_routes(certify, seed, share, turned, surplus):
    random = np.random.default_rng(seed)
    cost = np.where(random.random((5, 1000)) < share, np.inf, random.random((5, 1000)).round(2))
    cost[np.arange(1000) % 5, np.arange(1000)] = 3
    a, b = np.full(5, 0.2 * surplus), np.full(1000, 1e-3)
    problem = (b, a, cost.T) if turned else (a, b, cost)
    certify(emd(*problem, mass="min"), *problem)


def test_sinkhorn_in_blocks_gives_the_same_plan(monkeypatch):
    cost = np.random.default_rng(2).random((700, 300))
    whole = sinkhorn(None, None, cost, 0.02)
    monkeypatch.setattr(_costs, "_BLOCKS_IN_TASK", 1)
    np.testing.assert_allclose(sinkhorn(None, None, cost, 0.02).plan, whole.plan, atol=1e-12)
