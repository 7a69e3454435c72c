"""`drift_test`, on changes whose truth is known, and its picture."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from deepmix import (
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    StudentMixture,
    TableMixture,
    drift_test,
    plot,
)
from deepmix.transport import compare_mixtures


def run(X, Y, **options):
    return drift_test(X, Y, **{"n_resamples": 39, "random_state": 0} | options)


def run_few(X, Y, **options):
    with pytest.warns(UserWarning, match="no change can be found at 5%. Use 19 or more") as caught:
        result = run(X, Y, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return result


def changed(result):
    return {name for name, p in result.column_pvalues.items() if p <= 0.05}


def bookings(seed, n=300):
    """The channel sets how far ahead people book."""
    rng = np.random.default_rng(seed)
    agent = rng.random(n) < 0.5
    return pd.DataFrame(
        {
            "day": (np.datetime64("2024-01-01") + rng.integers(300, size=n)).astype(str),
            "price": rng.lognormal(4.6, 0.3, n).round(2),
            "ahead": rng.poisson(np.where(agent, 40, 32)),
            "channel": np.where(agent, "agent", "web"),
            "meal": rng.choice(["none", "half", "full"], n),
        }
    )


def numbers(seed, n=400):
    """Two clusters, in each of which the first two columns are nearly one."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 4))
    rows[:, 1] = rows[:, 0] * rng.choice([-1, 1], n) + 0.1 * rows[:, 1]
    rows[:, 3] += 6 * (rows[:, 0] * rows[:, 1] > 0)
    return rows


X, Y = bookings(0), bookings(1)


@pytest.fixture(scope="module")
def dearer():
    return run(X, Y.assign(price=1.3 * Y.price))


def test_pvalues_are_uniform_with_no_change():
    """Even where the mixture can learn every row, and the tables differ in size."""
    rng = np.random.default_rng(0)
    tables = (np.split(rng.standard_cauchy((40, 3)), [31]) for _ in range(60))
    results = [run_few(*pair, n_resamples=4, random_state=i) for i, pair in enumerate(tables)]
    counts = np.bincount([round(5 * result.pvalue) - 1 for result in results], minlength=5)
    assert stats.chisquare(counts).pvalue > 0.01


ROWS = st.lists(
    st.tuples(st.sampled_from([np.nan, 0, 0.1, -3, 1e9]), st.sampled_from([None, "a", "b"])),
    min_size=1,
    max_size=60,
)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(ROWS, ROWS)
def test_any_small_tables_give_a_coherent_result(first, second):
    result = run_few(*(pd.DataFrame([*rows, (1, "a")]) for rows in (first, second)), n_resamples=9)
    assert 0.1 <= result.pvalue <= min(result.column_pvalues.values()) <= 1
    assert all(0 <= size <= 1 + 1e-9 for size in result.summary().columns["size"])
    assert np.isfinite([result.statistic, result.distance, result.chance_distance]).all()


def test_one_population():
    result = run(X, Y)
    assert result.pvalue > 0.05 and not changed(result)
    assert result.distance < result.chance_distance
    assert result.summary().startswith("No change was found")
    assert run(X, X).pvalue == 1 and run(X, X).distance < 1e-3


def test_too_few_shuffles_are_not_taken_for_no_change():
    first, second = numbers(0), numbers(1) + [0, 0, 5, 0]
    result = run_few(first, second, n_resamples=18)
    assert result.pvalue == 1 / 19 and result.summary().startswith("Too few shuffles")
    assert plot.drift(result, ax=Figure().subplots()).get_title("left").startswith("Too few")
    assert changed(run(first, second, n_resamples=19)) == {2}


def test_a_rise_is_told_in_the_tables_units(dearer):
    before, after = X.price.mean(), 1.3 * Y.price.mean()
    words = f"price: the mean rose from {before:.0f} to {after:.0f} ({after / before - 1:+.0%})"
    assert dearer.summary().startswith(words) and "its price from" in dearer.summary()
    assert changed(dearer) == {"price"} and dearer.pvalue == 1 / 40
    assert dearer.distance > dearer.chance_distance
    assert set(dearer.summary().columns["column"]) == set(X)


def test_the_models_of_frames_take_those_frames(dearer):
    p, q = dearer.models
    assert isinstance(p, TableMixture) and p.score(X) > q.score(X)
    assert np.mean(p.predict(X) == q.predict(X)) > 0.8
    moved = compare_mixtures(p, q).transform(X)
    assert moved.price.mean() == pytest.approx(1.3 * Y.price.mean(), rel=0.02)


@pytest.mark.parametrize(
    ("edit", "names", "words"),
    [
        ({"meal": Y.meal.mask(Y.index < 24, "tea")}, {"meal"}, "'tea' rose from 0.0% to 8.0%"),
        ({"meal": Y.meal.mask(Y.index < 24)}, {"meal"}, "nulls rose from 0.0% to 8.0%"),
        ({"price": Y.price.mask(Y.index < 24)}, {"price"}, "nulls rose from 0.0% to 8.0%"),
        ({"price": None}, {"price"}, "nulls rose from 0.0% to 100.0%"),
        ({"price": Y.price.mask(Y.index < 24, -999)}, {"price"}, "price: "),
        ({"day": Y.day.str.replace("2024", "2028")}, {"day"}, "to 2028-0"),
        ({"channel": Y.channel.to_numpy()[::-1]}, {"channel", "ahead"}, "correlation"),
        ({"channel": np.where(Y.channel == "web", "agent", "web")}, {"channel", "ahead"}, "with"),
    ],
)
def test_changes_to_a_frame(edit, names, words):
    result = run(X, Y.assign(**edit))
    assert changed(result) == names and words in result.summary()
    assert plot.drift(result, ax=Figure().subplots()).figure.draw_without_rendering() is None


def test_libraries_orders_and_types_do_not_matter(dearer):
    after = Y.assign(price=1.3 * Y.price)[Y.columns[::-1]]
    for first, second in [
        (pl.DataFrame(X.to_dict("list")), pa.table(after.to_dict("list"))),
        (pa.table(X.to_dict("list")), after),
        (X.astype({"ahead": "int8", "meal": "category"}), after),
    ]:
        result = run(first, second, n_jobs=2)
        assert result.statistic == pytest.approx(dearer.statistic)
        assert result.column_pvalues == dearer.column_pvalues


def test_single_precision_and_time_zones_are_no_change():
    times = pd.date_range("2024-01-01", periods=200, freq="h", tz="Europe/Paris")
    first = pd.DataFrame({"rate": [0.1, 0.7] * 100, "at": times})
    second = first.astype({"rate": "float32"}).assign(at=times.tz_convert(datetime.UTC))
    assert run(first, second).pvalue == 1


def test_a_shift_too_small_for_its_column_alone():
    first, second = numbers(0), numbers(1) + [0, 0.08, 0, 0]
    assert stats.ks_2samp(first[:, 1], second[:, 1]).pvalue > 0.05
    assert changed(run(first, second)) in ({0}, {1})


def test_noise_that_only_the_mixture_sees():
    first, second = numbers(0), numbers(1)
    second[:, 1] += 0.1 * np.random.default_rng(2).normal(size=400)
    assert "follows the other columns differently" in run(first, second).summary()
    assert run(first, second, estimator=GaussianMixture(1)).pvalue > 0.05


def test_the_distance_is_that_of_the_models_in_standardised_columns():
    first, second = numbers(0), numbers(1) + [0, 0, 1, 0]
    both = np.r_[first, second]
    first, second = ((rows - both.mean(axis=0)) / both.std(axis=0) for rows in (first, second))
    result, other = run(first, second), run(*(1e6 * rows + 5 for rows in (first, second)))
    assert result.distance == pytest.approx(compare_mixtures(*result.models).distance, rel=1e-4)
    assert other.distance == pytest.approx(result.distance, rel=1e-3)
    for model, rows in zip(other.models, (first, second), strict=True):
        assert_allclose(model.weights_ @ model.means_, 1e6 * rows.mean(axis=0), atol=3e4)


def test_very_unequal_batches():
    """The many rare levels would each look like a change in some shuffle."""
    large, small = bookings(2, 3000), bookings(3, 20)
    large["meal"] = large.meal.mask(large.index < 200, large.index.astype(str) + "x")
    assert run(large, small).pvalue > 0.05
    assert changed(run(large, small.assign(price=1.5 * small.price))) == {"price"}


def test_many_new_levels_of_a_few_rows_each():
    codes = np.random.default_rng(0).integers(1000, size=(2, 3000, 1)) + [[[0]], [[60]]]
    assert run(*codes.astype(str)).pvalue == 1 / 40


def test_one_wild_value_does_not_turn_the_story():
    first, second = numbers(0), numbers(1) + [0, 0, 0.5, 0]
    first[0, 2] = 1e9
    assert run(first, second).summary().startswith("x2: the median rose")


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(5, 384))
    first, second = (
        topics[rng.integers(k, size=120)] + rng.normal(size=(120, 384)) for k in (5, 3)
    )
    assert run(first, second, n_resamples=19).pvalue == 0.05


def test_tables_of_one_kind():
    assert changed(run(X[["meal"]], Y[["meal"]].replace("half", "full"))) == {"meal"}
    assert run(np.ones((9, 2)), np.ones((5, 2))).pvalue == 1
    holes = np.where(np.eye(400, 4), np.nan, numbers(0))
    assert changed(run(holes, pd.DataFrame(numbers(1) + [0, 0, 1, 0], columns=list("abcd")))) == {
        "c"
    }


@pytest.mark.parametrize(
    "estimator", [StudentMixture(2), FactorMixture(2, 1), DeepGaussianMixture((2, 2))]
)
def test_other_estimators_and_an_ignored_column(estimator):
    first, second = (table.assign(id=[[i] for i in range(300)]) for table in (X, Y))
    holder = TableMixture(estimator, columns={"id": "ignore"})
    result = run(first, second.assign(price=1.3 * Y.price), estimator=holder, n_resamples=19)
    assert changed(result) == {"price"} and "id" not in result.column_pvalues
    assert type(result.models[0].estimator_) is type(estimator) and not hasattr(
        estimator, "weights_"
    )


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        (Y.drop(columns="meal"), {}, r"Y lacks the columns \['meal'\]"),
        (Y.assign(more=1), {}, r"X lacks the columns \['more'\]"),
        (Y.assign(price="?"), {}, "'price' holds numbers in X and labels in Y"),
        (Y.assign(price=Y.price.mask(Y.index == 3, np.inf)), {}, "'price' contains infinity"),
        (Y.to_numpy()[:, :4], {}, "X has 5 columns and Y has 4"),
        (Y[:1], {}, "need 2 rows each"),
        (Y, {"n_resamples": 10**7}, "limited to 9,999"),
        (Y, {"estimator": "full"}, "estimator must be"),
    ],
)
def test_bad_input(second, options, cause):
    with pytest.raises(ValueError, match=cause):
        run(X, second, **options)


@pytest.mark.parametrize(("form", "kind"), [("row {}", "ignore"), ("{}%", "categorical")])
def test_the_remedy_for_a_column_is_one_that_drift_test_takes(form, kind):
    first, second = (
        table.assign(id=list(map(form.format, range(i, 600, 2)))) for i, table in enumerate([X, Y])
    )
    with pytest.raises(ValueError) as error:
        run(first, second)
    assert f"estimator=TableMixture(columns={{'id': '{kind}'}})" in str(error.value)
    assert run(first, second, estimator=TableMixture(columns={"id": kind})).pvalue > 0.05


def test_the_picture_leads_with_the_change(dearer):
    ax = plot.drift(dearer, ax=Figure().subplots())
    assert ax.get_title("left").startswith("price: the mean rose")
    assert ax.get_yticklabels()[0].get_text() == "price"
    assert (
        len({bar.get_facecolor() for bar in ax.patches[1:]} - {ax.patches[0].get_facecolor()}) == 1
    )
    (panel,) = ax.child_axes
    means = [line.get_xdata()[0] for line in panel.lines]
    assert_allclose(means, [X.price.mean(), 1.3 * Y.price.mean()])


def test_the_picture_of_many_components_has_the_heaviest():
    result = run_few(numbers(0), numbers(0), estimator=GaussianMixture(20, tol=1), n_resamples=1)
    (panel,) = plot.drift(result, ax=Figure().subplots()).child_axes
    heights = sorted(bar.get_height() for bar in panel.containers[0])
    assert_allclose(heights, np.sort(result.models[0].weights_)[-12:], rtol=1e-6)


def test_a_component_of_one_table_alone_is_not_said_to_have_moved():
    summary = run(numbers(0), numbers(1) + [0, 0, 50, 0], estimator=GaussianMixture(2)).summary()
    assert "from 0% to 100% of the rows.\n" in summary + "\n"
