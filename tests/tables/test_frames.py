"""Frames as they come."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import GaussianMixture, StudentMixture, TableMixture, load, save
from deepmix._frames.reading import read
from deepmix.tables._coded import share_in_piles
from deepmix.tables.internal import Schema

N = 120
RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=N), "D"))
WORDS, COUNTS = RNG.choice(["a", "b", "größe"], N), RNG.integers(50, size=N)
PANDAS = pd.DataFrame(
    {
        "float32": RNG.normal(size=N).astype("f4"),
        "small": COUNTS.astype("u1"),
        "nullable": pd.array(COUNTS[::-1], "Int64"),
        "arrow": pd.array(RNG.normal(size=N), "double[pyarrow]"),
        "text": WORDS,
        "arrow text": pd.array(WORDS[::-1], "string[pyarrow]"),
        "ordered": pd.Categorical(WORDS, ["größe", "b", "a", "unused"], ordered=True),
        "flag": COUNTS > 20,
        "nullable flag": pd.array(COUNTS > 30, "boolean"),
        "date": DAYS,
        "zoned": DAYS.sample(frac=1, random_state=0, ignore_index=True).dt.tz_localize(
            "Asia/Tokyo"
        ),
        "wait": pd.to_timedelta(RNG.integers(500, size=N), "h"),
        "constant": 7,
    }
)


def fit(X, **settings):
    return TableMixture(GaussianMixture(covariance_type="diag"), random_state=0, **settings).fit(X)


def test_pandas_types_come_back(tmp_path):
    save(fit(PANDAS), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    rows = model.sample(300)[0]
    assert rows.dtypes.equals(PANDAS.dtypes) and np.isfinite(model.score_samples(rows)).all()
    assert (rows["date"].dt.normalize() == rows["date"]).all() and (rows["constant"] == 7).all()
    assert (rows["zoned"].dt.hour == 0).all() and set(rows["ordered"]) == set(WORDS)
    kinds = [model.columns_[name] for name in ("small", "arrow", "flag", "date")]
    assert kinds == ["integer", "continuous", "categorical", "continuous"]
    median = model.predict_column(PANDAS[:1], "date").ppf(0.5)[0]
    assert abs(median - DAYS.median()) < pd.Timedelta(60, "D") and "date (year)" in model.summary()


def test_impute_keeps_the_index_the_types_and_what_is_known():
    holed = PANDAS.set_axis(range(N, 0, -1)).assign(empty=np.nan)
    holed.loc[:100, ["nullable", "arrow", "text", "ordered", "nullable flag", "zoned"]] = None
    filled = fit(holed).impute(holed)
    assert filled.dtypes.equals(holed.dtypes) and filled.index.equals(holed.index)
    assert filled.isna().sum().sum() == N and filled.loc[99:].equals(holed.loc[99:])


def test_polars_types_come_back():
    frame = pl.from_pandas(PANDAS.drop(columns="ordered")).with_columns(
        day=pl.col("date").cast(pl.Date).reverse(),
        kind=pl.col("text").cast(pl.Enum(sorted(set(WORDS)))),
    )
    model = fit(frame)
    assert model.sample(50)[0].schema == frame.schema
    holed = frame.with_columns(pl.when(pl.int_range(N) > 9).then(pl.col("small", "kind", "day")))
    assert model.impute(holed).schema == frame.schema and not any(
        model.impute(holed).null_count().row(0)
    )


def test_pythons_dates_and_lists_of_rows():
    days = pd.DataFrame({"day": DAYS.dt.date, "x": PANDAS["arrow"]})
    assert type(fit(days).sample(1)[0]["day"][0]) is datetime.date
    rows = fit([[float(c), w] for c, w in zip(COUNTS, WORDS.tolist(), strict=True)]).sample(9)[0]
    assert rows.shape == (9, 2) and set(rows[:, 1]) <= set(WORDS)


def test_columns_are_matched_by_name():
    model = fit(PANDAS)
    shuffled = PANDAS.iloc[:, ::-1].assign(extra="unread")
    assert_array_equal(model.score_samples(shuffled), model.score_samples(PANDAS))
    with pytest.raises(ValueError, match="missing the column 'flag'"):
        model.score(PANDAS.drop(columns="flag"))
    with pytest.raises(ValueError, match="'small' must hold numbers"):
        model.score(PANDAS.assign(small="many"))


def test_rare_and_unseen_levels_are_unlikely_and_no_error():
    levels = np.r_[np.arange(1000), np.zeros(2000, int)].astype(str)
    model = fit(pd.DataFrame({"code": levels, "x": np.random.default_rng(0).normal(size=3000)}))
    common, once, unseen = model.score_samples(
        pd.DataFrame({"code": ["0", "7", "new"], "x": np.nan})
    )
    assert common > np.log(0.6) and np.log(1e-4) < once < np.log(1e-3) and -20 < unseen < once


def test_a_table_with_no_numbers_is_a_latent_class_model():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    frame = pd.DataFrame(np.where(rng.random((400, 8)) < 0.1 + 0.8 * labels[:, None], "y", "n"))
    model = TableMixture(StudentMixture(2), random_state=0).fit(frame)
    assert adjusted_rand_score(labels, model.predict(frame)) > 0.95
    every = np.where((np.arange(256)[:, None] >> np.arange(8)) % 2, "y", "n")
    assert np.exp(model.score_samples(every)).sum() == pytest.approx(1, abs=1e-3)
    assert TableMixture(random_state=0).fit(frame).score(frame) > model.score(frame) - 0.01


def test_an_identifier_is_named_and_may_be_ignored_and_nothing_is_lost(tmp_path):
    frame, model = PANDAS[["small", "arrow"]].assign(id=[f"c{i}" for i in range(N)]), fit(PANDAS)
    with pytest.raises(ValueError, match="'id' holds text that is nearly all different"):
        model.fit(frame)
    assert np.isfinite(model.score(PANDAS))
    save(fit(frame, columns={"id": "ignore", 0: "categorical"}), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert list(model.columns_.values()) == ["categorical", "continuous", "ignore"]
    assert model.sample(3)[0]["id"].isna().all() and model.impute(frame).equals(frame)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"columns": {"text": "number"}}, "must be one of"),
        ({"columns": {"absent": "ignore"}}, "no column 'absent'"),
        ({"columns": {"arrow": "integer"}}, "has fractions"),
        ({"columns": ["text"]}, "must map"),
        ({"warp": "yes"}, "True or False"),
        ({"max_time": 0}, "max_time"),
        ({"estimator": "full"}, "estimator must be"),
    ],
    ids=str,
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        TableMixture(**settings).fit(PANDAS)


def test_bounds_and_grids():
    rng = np.random.default_rng(0)
    rating = np.clip(np.round(rng.normal(3, 1, 400)), 1, 5)
    capped = np.minimum(rng.normal(0, 1, 400), 1.5)
    columns = Schema.of(read(np.c_[rating, capped, 0.25 * rng.integers(200, size=400)])).columns
    assert (columns[0].low, columns[0].high) == (1, 5)
    assert_allclose([column.step for column in columns], [1, 0, 0.25])
    assert (columns[1].high, columns[2].low) == (1.5, 0)
    assert share_in_piles(capped) == np.mean(capped == 1.5) and share_in_piles(rating) == 1
    assert not any(map(share_in_piles, load_iris().data.T))


def test_plain_mixtures_name_the_column_and_point_here():
    with pytest.raises(ValueError, match="'text' holds strings.*TableMixture"):
        GaussianMixture().fit(PANDAS[["small", "text"]])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=600), "debt": rng.gamma(2, size=600) * (np.arange(600) % 2)}
    )
    with pytest.warns(ConvergenceWarning, match=r"\['debt'\].*TableMixture") as caught:
        StudentMixture(3, random_state=0, tol=0.01).fit(frame)
    assert not any("reg_covar=" in str(warning.message) for warning in caught)
    TableMixture(StudentMixture(3, tol=0.01), random_state=0).fit(frame)
