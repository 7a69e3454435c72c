"""Frames of every library come back as they went in."""

import datetime
import pickle
import tracemalloc
import uuid
from decimal import Decimal

import dask.dataframe as dd
import dateutil.tz
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from deepmix import (
    GaussianMixture,
    MixtureClassifier,
    MixtureClustering,
    MixtureOutlierDetector,
    MixtureSearch,
    TableMixture,
    load,
    save,
)

N, BIG = 40, 1234567890123456789
START = datetime.datetime(2020, 3, 1)
ZONES = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (1, -5)]

# Each makes a cell from a whole number under 200.
CELLS = {
    "int": lambda i: i + 56,
    "few": lambda i: i % 3,
    "day": lambda i: pd.Timestamp(START) + pd.Timedelta(i % 3, "D"),
    "big": lambda i: BIG + 1001 * i,
    "float": lambda i: i / 7,
    "decimal": lambda i: Decimal(i) / 100,
    "text": lambda i: "abc"[i % 3],
    "flag": lambda i: i % 2 == 0,
    "bytes": lambda i: bytes([i % 3, 255]),
    "date": lambda i: START.date() + datetime.timedelta(i),
    "iso": lambda i: str(START.date() + datetime.timedelta(i)),
    "seconds": lambda i: START + datetime.timedelta(seconds=977 * i),
    "utc": lambda i: (START + datetime.timedelta(hours=5 * i)).replace(tzinfo=datetime.UTC),
    "offsets": lambda i: (START + datetime.timedelta(hours=i)).replace(tzinfo=ZONES[i % 2]),
    "ticks": lambda i: 1_600_000_000_123_456_789 + 10**13 * i + i,
    "wait": lambda i: datetime.timedelta(minutes=i),
    "time": lambda i: datetime.time(i % 3, 30),
    "uuid": lambda i: uuid.UUID(int=i % 3),
    "period": lambda i: pd.Period("2020-01", "M") + i % 3,
    "band": lambda i: pd.Interval(i % 3, i % 3 + 1),
}
ARROW = [
    *(("int", own) for own in (pa.uint8(), pa.int32())),
    ("big", pa.int64()),
    *(("float", own) for own in (pa.float32(), pa.float64())),
    ("decimal", pa.decimal128(3, 2)),
    *(("text", own) for own in (pa.string(), pa.large_string())),
    ("text", pa.dictionary(pa.int8(), pa.string())),
    ("flag", pa.bool_()),
    ("bytes", pa.binary()),
    ("date", pa.date32()),
    ("iso", pa.string()),
    ("seconds", pa.timestamp("s")),
    ("utc", pa.timestamp("ms", "Europe/Paris")),
    ("ticks", pa.timestamp("ns")),
    ("wait", pa.duration("ms")),
    ("time", pa.time64("us")),
]
POLARS = [
    *(("int", own) for own in (pl.UInt8, pl.Int32)),
    ("big", pl.Int64),
    *(("float", own) for own in (pl.Float32, pl.Float64)),
    ("decimal", pl.Decimal(3, 2)),
    *(("text", own) for own in (pl.String, pl.Categorical, pl.Enum(list("cbaz")))),
    ("flag", pl.Boolean),
    ("bytes", pl.Binary),
    ("date", pl.Date),
    ("iso", pl.String),
    ("seconds", pl.Datetime("ms")),
    ("utc", pl.Datetime("us", "Europe/Paris")),
    ("ticks", pl.Datetime("ns")),
    ("wait", pl.Duration("ms")),
    ("time", pl.Time),
]
PANDAS = [
    *((cell, pd.ArrowDtype(own)) for cell, own in ARROW),
    *((cell, object) for cell in CELLS if cell not in ("ticks", "day")),
    *(("int", own) for own in ("UInt8", "Int32")),
    ("few", pd.CategoricalDtype(range(5))),
    ("big", "Int64"),
    *(("float", own) for own in ("float32", "float64", "Float32", pd.SparseDtype(float))),
    *(("text", own) for own in ("string", "category", pd.CategoricalDtype(list("cbaz"), True))),
    ("flag", "boolean"),
    ("seconds", "datetime64[s]"),
    ("utc", pd.DatetimeTZDtype("us", "Europe/Paris")),
    ("ticks", "datetime64[ns]"),
    ("wait", "timedelta64[ms]"),
    ("period", pd.PeriodDtype("M")),
    ("band", pd.CategoricalDtype(pd.interval_range(0, 3), True)),
    ("day", pd.CategoricalDtype(pd.date_range(START, periods=3))),
]
TYPES = {"pandas": PANDAS, "polars": POLARS, "pyarrow": ARROW}


def table_of(library, types, seed):
    """Each column has some nulls."""
    rng, columns = np.random.default_rng(seed), {}
    for place, (cell, own) in enumerate(types):
        cells = [CELLS[cell](i) for i in rng.integers(200, size=N).tolist()]
        for row in rng.choice(N, 5):
            cells[row] = None
        maker = {"pandas": pd.Series, "polars": pl.Series, "pyarrow": pa.array}[library]
        columns[f"c{place}"] = (
            pa.array(cells, own) if maker is pa.array else maker(cells, dtype=own)
        )
    if library == "pandas":
        return pd.DataFrame(columns).set_axis(np.arange(N)[::-1] // 2)
    return pl.DataFrame(columns) if library == "polars" else pa.table(columns)


def types_of(table):
    return list(table.schema.types if isinstance(table, pa.Table) else table.dtypes)


def fit(X, **settings):
    return TableMixture(GaussianMixture(covariance_type="diag"), random_state=0, **settings).fit(X)


def reloaded(model, folder):
    save(model, folder / "model.npz")
    return load(folder / "model.npz")


def assert_comes_back(table, folder):
    model = fit(table, warp=False)
    loaded, before = reloaded(model, folder), nw.from_native(table).clone()
    assert_array_equal(loaded.score_samples(table), model.score_samples(table))
    for each in (model, loaded):
        drawn = each.sample(30)[0]
        assert types_of(drawn) == types_of(table) and np.isfinite(each.score(drawn))
    for sample in (False, True):
        filled = loaded.impute(table, sample=sample, random_state=0)
        assert type(filled) is type(table) and types_of(filled) == types_of(table)
        columns = (
            frame.iter_columns()
            for frame in (before, nw.from_native(table), nw.from_native(filled))
        )
        for old, given_, new in zip(*columns, strict=True):
            known = np.flatnonzero(~old.is_null().to_numpy().astype(bool))
            assert given_.null_count() == N - len(known) and new.null_count() == 0
            assert new[known].to_native().equals(old[known].to_native())
            assert set(map(type, new.to_list())) == set(map(type, old[known].to_list()))


@pytest.mark.parametrize("library", TYPES)
def test_every_type_comes_back(library, tmp_path):
    assert_comes_back(table_of(library, TYPES[library], 0), tmp_path)


@given(st.data(), st.sampled_from(list(TYPES)), st.integers(0, 2**32))
def test_any_frame_comes_back(tmp_path_factory, data, library, seed):
    types = data.draw(st.lists(st.sampled_from(TYPES[library]), min_size=1, max_size=3))
    assert_comes_back(table_of(library, types, seed), tmp_path_factory.getbasetemp())


NOISE = np.random.default_rng(0).normal(size=300)
HOLED = np.where(np.arange(300) % 9, NOISE, np.nan)
STREETS = [f"{i} Secret Street" for i in range(300)]
IGNORED = {
    "ids": pd.DataFrame({"x": HOLED, "id": BIG + np.arange(300)}),
    "categorical": pd.DataFrame({"x": HOLED, "id": pd.Categorical(STREETS)}),
    "lists": pd.DataFrame({"x": HOLED, "id": [[street] for street in STREETS]}),
    "enum": pl.DataFrame({"x": HOLED, "id": pl.Series(STREETS, dtype=pl.Enum(STREETS))}),
    "struct": pl.DataFrame({"x": HOLED, "id": [{"street": street} for street in STREETS]}),
    "dictionary": pa.table({"x": HOLED, "id": pa.array(STREETS).dictionary_encode()}),
}


@pytest.mark.parametrize("name", IGNORED)
def test_an_ignored_column_is_neither_read_nor_kept(name, tmp_path):
    frame = IGNORED[name]
    model = reloaded(fit(frame, columns={"id": "ignore"}), tmp_path)
    assert model.impute(frame)["id"].equals(frame["id"])
    drawn = model.sample(3)[0]
    assert nw.from_native(drawn)["id"].null_count() == 3
    for kept in [(tmp_path / "model.npz").read_bytes(), pickle.dumps(model), pickle.dumps(drawn)]:
        assert b"Secret" not in kept and str(BIG)[:12].encode() not in kept


@pytest.mark.parametrize(
    "holder",
    [MixtureSearch(1), MixtureClassifier(), MixtureOutlierDetector(), MixtureClustering(1)]
    + [
        kind(estimator=GaussianMixture())
        for kind in (MixtureClassifier, MixtureOutlierDetector, MixtureClustering)
    ],
    ids=repr,
)
def test_the_holders_take_columns(holder):
    frame, y = IGNORED["lists"][:60], NOISE[:60] > 0
    holder.set_params(columns={"id": "ignore"}, random_state=0)
    labels = holder.fit(frame, y).predict(frame)
    assert b"Secret" not in pickle.dumps(holder)
    assert_array_equal(holder.predict(frame[["x"]]), labels)
    holder.set_params(columns={"x": "continuous"})
    assert_array_equal(holder.fit(frame[["x"]], y).predict(frame[["x"]]), labels)


def test_a_type_that_lacks_the_filled_value_is_widened():
    model = fit(pl.DataFrame({"kind": ["a"] * 290 + ["b"] * 10, "x": NOISE}))
    other = pl.DataFrame({"kind": pl.Series(["b", None], dtype=pl.Enum(["b"])), "x": [None, 3]})
    filled = model.impute(other)
    assert filled["kind"].to_list() == ["b", "a"] and filled["kind"].dtype == pl.Enum(["b", "a"])
    assert filled["x"][1] == 3 and filled["x"][0] == pytest.approx(NOISE.mean(), abs=0.05)
    assert model.impute(pd.DataFrame({"kind": [np.nan], "x": [None]}))["kind"].tolist() == ["a"]


def test_draws_stay_within_their_type():
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01", "s") + rng.integers(900, size=500) * np.timedelta64(1, "D")
    days[:8] = "9999-12-31"
    frame = pd.DataFrame({"byte": rng.integers(200, 256, 500).astype("u1"), "day": days})
    for table in (frame, pa.table(frame)):
        drawn = pa.table(fit(table, warp=False).sample(5000)[0]).to_pandas()
        assert drawn["byte"].min() > 150 and drawn["day"].dt.year.between(1, 9999).all()


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", dateutil.tz.gettz("America/New_York")], ids=["zoneinfo", "dateutil"]
)
def test_local_midnights_stay_midnights(zone, tmp_path):
    days = pd.Series(pd.date_range(START, periods=300, tz=zone))
    frame = pd.DataFrame({"day": days.mask(np.isnan(HOLED)), "x": NOISE})
    model = fit(frame)
    for found in (
        model.sample(500, nulls=False)[0],
        model.impute(frame),
        reloaded(model, tmp_path).sample(9, nulls=False)[0],
    ):
        assert (found["day"].dt.hour == 0).all()
    assert model.impute(frame).dtypes.equals(frame.dtypes)
    in_utc = frame.assign(day=frame["day"].dt.tz_convert("UTC"))
    assert_array_equal(model.score_samples(in_utc), model.score_samples(frame))


LABELLED = {
    "integers": pd.Index([1, 2, 3]),
    "years": pd.Index([2019, 2020, 2021], name="year"),
    "levels": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["side", "take"]),
    "days": pd.date_range(START, periods=3),
}


@pytest.mark.parametrize("kind", [TableMixture, GaussianMixture])
@pytest.mark.parametrize("name", LABELLED)
def test_labels_that_are_not_text_are_names(name, kind, tmp_path):
    labels = LABELLED[name]
    frame = pd.DataFrame(NOISE.reshape(-1, 3) + [0, 10, 20], columns=labels)
    model = reloaded(fit(frame) if kind is TableMixture else GaussianMixture().fit(frame), tmp_path)
    backwards = frame.iloc[:, ::-1]
    assert_array_equal(model.score_samples(backwards), model.score_samples(frame))
    assert_allclose(model.predict_column(backwards.iloc[:, :2], labels[0]).mean(), 0, atol=1)
    filled = model.impute(backwards.mask(backwards > 15))
    assert filled.columns.identical(backwards.columns) and abs(filled[labels[2]].mean() - 20) < 1
    rest = model.condition({labels[0]: 0.0})
    assert_allclose(rest.predict_column(frame.iloc[:, 1:], labels[1]).mean(), 10, atol=1)
    if kind is TableMixture:
        drawn = model.sample(2)[0].columns
        assert drawn.equals(labels) and drawn.names == labels.names
    with pytest.raises(ValueError, match="column"):
        model.score(frame.set_axis([7, 8, 9], axis=1))


def test_a_pyarrow_table_is_matched_by_name():
    table = pa.table({"a": NOISE, "b": NOISE[::-1] + 9})
    model = fit(table)
    assert model.score(table.select(["b", "a"])) == model.score(table)


def test_a_condition_on_a_level_that_is_not_text():
    frame = pd.DataFrame({"band": pd.cut(NOISE, [-9, 0, 9]), "x": NOISE})
    model = TableMixture(GaussianMixture(2), random_state=0).fit(frame)
    assert model.condition({"band": pd.Interval(0, 9)}).sample(500)[0]["x"].mean() > 0.6


def test_codes_of_many_digits_stay_apart():
    frame = pd.DataFrame({"code": BIG + np.arange(300) % 3, "x": NOISE})
    drawn = fit(frame, columns={"code": "categorical"}).sample(100)[0]
    assert set(drawn["code"]) == set(frame["code"])


def test_a_plain_mixture_leaves_known_cells_alone():
    frame = pd.DataFrame({"id": BIG + 10**6 * np.arange(300), "x": HOLED.astype("f4")})
    filled = GaussianMixture().fit(frame).impute(frame)
    assert filled.dtypes.equals(frame.dtypes) and filled.mask(frame.isna()).equals(frame)


def test_many_levels_are_imputed_in_bounded_memory():
    codes = np.char.add("c", (np.arange(10_000) % 3000).astype(str))
    frame = pd.DataFrame({"code": codes, "x": np.resize(NOISE, 10_000)})
    model, holed = fit(frame, warp=False), frame.assign(code=None)
    tracemalloc.start()
    filled = model.impute(holed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and filled["code"].isin(codes).all()


@pytest.mark.parametrize(
    "model", [MixtureSearch(), MixtureClustering(), GaussianMixture()], ids=repr
)
def test_text_on_dask_is_named(model):
    with pytest.raises(ValueError, match="column 'kind'.*compute"):
        model.fit(dd.from_pandas(pd.DataFrame({"x": NOISE, "kind": "a"}), 2))


AGES = np.random.default_rng(0).integers(18, 80, 300)


@pytest.mark.parametrize(
    "cells, message",
    [
        (["?", *map(str, AGES[1:])], r"numbers but for the cells \['\?'\].*na_values"),
        (["n/a", *AGES[1:].tolist()], r"numbers but for the cells \['n/a'\]"),
        (["-", *map(str, AGES[1:] % 5)], r"numbers but for the cells \['-'\]"),
        (["soon", *map(CELLS["iso"], range(299))], r"dates but for the cells \['soon'\]"),
        *(
            ((START + pd.to_timedelta(AGES, "D")).strftime(form), "dates as text.*to_datetime")
            for form in ["%d/%m/%Y", "%Y/%m/%d %H:%M", "%d %b %Y", "%B %d, %Y", "%d.%m.%y"]
        ),
        ([f"{100 * age:,}" for age in AGES], "numbers as text.*thousands"),
        ([f"{age}%" for age in AGES], "numbers as text"),
        ([f"{age // 10},{age % 10}" for age in AGES], "numbers as text.*decimal"),
    ],
)
def test_numbers_that_were_read_as_text_are_named(cells, message):
    frame = pd.DataFrame({"age": cells, "x": NOISE})
    with pytest.raises(ValueError, match=f"'age' holds {message}"):
        MixtureSearch(1).fit(frame)
    assert fit(frame, columns={"age": "categorical"}).columns_["age"] == "categorical"


def test_spaces_around_a_level_make_no_other_level():
    frame = pd.DataFrame({"city": [" Köln", "Köln", "Köln ", "Bonn", None] * 60, "x": NOISE})
    model = fit(frame)
    given = model.predict_column(frame[:1], "city")
    assert given.levels.tolist() == ["Bonn", "Köln"]
    assert_allclose(given.pmf(), [[0.25, 0.75]], atol=0.01)
    assert len(set(model.score_samples(frame[:3].assign(x=0.0)))) == 1
    assert model.impute(frame)["city"][:4].equals(frame["city"][:4])


def test_a_file_that_was_not_split_is_named():
    with pytest.raises(ValueError, match="nearly all different.*sep="):
        fit(pd.DataFrame({"name;age": [f"n{i};{i}" for i in range(99)]}))


def test_digits_stay_categories_and_are_known_when_read_as_numbers():
    frame = pd.DataFrame({"zip": [f"0{age}00" for age in AGES], "kids": ["0", "1", "2", "3+"] * 75})
    model, some = fit(frame), frame[frame["kids"] != "3+"]
    assert set(model.columns_.values()) == {"categorical"}
    assert_array_equal(model.score_samples(some.astype(int)), model.score_samples(some))


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00"])
def test_iso_text_is_dates(pattern):
    text = (START + pd.to_timedelta(AGES, "D")).strftime(pattern)
    frame = pd.DataFrame({"day": text, "x": NOISE})
    parsed = frame.assign(day=pd.to_datetime(text))
    model = fit(frame)
    assert_allclose(model.score_samples(frame), fit(parsed).score_samples(parsed))
    assert_array_equal(model.score_samples(parsed), model.score_samples(frame))
    assert model.sample(200)[0]["day"].isin(text).mean() > 0.8


@pytest.mark.parametrize("codes", [{0: 0.2, 999999999: 0.2}, {0: 0.25, -999: 0.1}], ids=str)
def test_codes_for_unknown_keep_their_shares(codes):
    x = np.random.default_rng(0).normal(20, 5, 1000)
    coded = np.repeat(list(codes), [int(1000 * share) for share in codes.values()])
    x[: len(coded)] = coded
    drawn = fit(pd.DataFrame({"x": x, "noise": np.resize(NOISE, 1000)})).sample(5000)[0]["x"]
    assert {code: (drawn == code).mean() for code in codes} == pytest.approx(codes, abs=0.02)
