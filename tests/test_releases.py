"""The models that every release pickled or saved still open."""

import copy
import pickle
import pickletools
import runpy
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from deepmix import DeepGaussianMixture, GaussianMixture, load, save

FIXTURES = Path(__file__).parent / "fixtures"
PICKLES = sorted(FIXTURES.glob("release-*/*.pickle"))
SAVED = sorted(set(FIXTURES.glob("release-*/*.npz")) - set(FIXTURES.glob("*/expected.npz")))
EARLIER_PRIOR = [f"release-{name}" for name in ("1a6b144", "f8f46d0", "5b1f85a", "a8ca26f")]
record = SimpleNamespace(**runpy.run_path(str(FIXTURES / "record.py")))


def label(path):
    return f"{path.parent.name}-{path.stem}"


def assert_steps_by_the_book(model, rows):
    """A batch moves the weights to its posteriors by its share of all rows, and gains."""
    model.set_params(assignment="soft", label_layer=0, reg_covar=0)
    batch, share = rows[:100], 100 / (len(rows) + 100)
    before, posteriors = model.score(batch), model.predict_proba(batch)
    old = model.weights_.reshape(posteriors.shape[1], -1).sum(axis=1)
    new = model.partial_fit(batch).weights_.reshape(len(old), -1).sum(axis=1)
    np.testing.assert_allclose(new, old + share * (posteriors.mean(axis=0) - old), atol=1e-9)
    assert model.score(batch) > before


@pytest.mark.parametrize(
    "path", [p for p in PICKLES if "unfitted" not in p.stem] + SAVED, ids=label
)
def test_a_pickle_or_a_file_gives_its_numbers_and_trains_on(path):
    with np.load(path.parent / "expected.npz") as expected:
        thing = load(path) if path in SAVED else pickle.loads(path.read_bytes())
        is_deep = isinstance(thing, DeepGaussianMixture)
        if is_deep:
            assert_steps_by_the_book(deepcopy(thing), expected["rows"])
        given = record.numbers(thing, expected["rows"], expected["image"])
        keys = [key for key in expected if key.startswith(f"{path.stem}.")]
        assert keys
        for key in keys:
            if is_deep and key.endswith("trained_on") and path.parent.name in EARLIER_PRIOR:
                continue
            tolerance = 2e-3 if key.endswith("_map") else 1e-8  # Maps are scored in float32.
            actual = given[key.partition(".")[2]]
            np.testing.assert_allclose(actual, expected[key], 1e-9, tolerance, err_msg=key)


@pytest.mark.parametrize(
    "path",
    sorted(set(FIXTURES.glob("format[2-9]/*.npz")) - set(FIXTURES.glob("*/expected.npz"))),
    ids=label,
)
def test_files_of_every_later_format_still_open(path):
    with np.load(path.parent / "expected.npz") as expected:
        given = record.saved_numbers(load(path), expected["rows"], expected["image"])
        tolerance = 2e-3 if path.stem == "defects" else 1e-8  # It scores in float32.
        np.testing.assert_allclose(given, expected[path.stem], atol=tolerance)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("release-*/novel_patches.*")), ids=label)
def test_a_pickle_or_a_file_keeps_its_novelty(path):
    model = load(path) if path in SAVED else pickle.loads(path.read_bytes())
    with np.load(path.parent / "expected.npz") as expected:
        given = record.novelty_numbers(model, expected["image"])
        np.testing.assert_allclose(given, expected["novelty"], atol=0.01)  # It scores in float32.


def test_a_flat_mixture_from_before_the_prior_goes_on_without_it():
    assert load(FIXTURES / "format1/student.npz").get_params()["prior_strength"] == 0


@pytest.mark.parametrize("path", PICKLES, ids=label)
def test_a_pickled_estimator_has_every_setting_and_fits(path):
    thing = pickle.loads(path.read_bytes())
    assert type(thing).__name__ in repr(thing)
    if hasattr(thing, "get_params"):
        assert clone(thing).get_params().keys() == thing.get_params().keys()
    if "unfitted" in path.stem:
        data = record.IMAGE if "patches" in path.stem else record.X
        labels = data.argmax(axis=1)
        method = "predict_proba" if "classifier" in path.stem else "score_samples"
        method = "score" if hasattr(thing, "score_map") else method
        old, new = (getattr(m.fit(data, labels), method)(data) for m in (thing, clone(thing)))
        np.testing.assert_array_equal(old, new)


TABLES = runpy.run_path(str(FIXTURES / "make_tables3.py"))["frames"]()


@pytest.mark.parametrize("suffix", [".npz", ".pickle"])
@pytest.mark.parametrize("name", TABLES)
def test_tables_of_format_3_keep_their_scores_and_types(name, suffix, tmp_path):
    path, frame = FIXTURES / "tables3" / f"{name}{suffix}", TABLES[name]
    model = load(path) if suffix == ".npz" else pickle.loads(path.read_bytes())
    save(model, tmp_path / "again.npz")
    assert b"Secret" not in (tmp_path / "again.npz").read_bytes()
    with np.load(FIXTURES / "tables3" / "expected.npz") as expected:
        for each in (model, load(tmp_path / "again.npz")):
            np.testing.assert_allclose(each.score_samples(frame), expected[name], atol=1e-8)
    drawn = model.sample(20)[0]
    assert list(drawn.columns) == list(frame.columns)
    assert list(drawn.dtypes)[1:4] == list(frame.dtypes)[1:4]
    assert list(model.impute(frame).dtypes) == list(frame.dtypes)


@pytest.mark.parametrize("path", PICKLES, ids=label)
def test_a_new_pickle_names_no_private_class(path):
    pickled = pickle.dumps(pickle.loads(path.read_bytes()))
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("deepmix") and "._" in text} == {
        "deepmix._state"
    }


class Annotated(GaussianMixture):
    """A user's own subclass."""


@pytest.mark.parametrize("kind", [GaussianMixture, Annotated])
def test_a_pickle_keeps_what_else_a_model_holds(kind):
    model = kind(2, random_state=0).set_output(transform="pandas").fit(record.X)
    model.note = "Tuesday's"
    again = copy.deepcopy(model) if kind is Annotated else pickle.loads(pickle.dumps(model))
    assert type(again) is kind and vars(again).keys() == vars(model).keys()
    assert again.transform(record.X).equals(model.transform(record.X))


def test_a_pickle_from_a_newer_release_is_refused():
    state = GaussianMixture().__getstate__() | {"_format": 99}
    with pytest.raises(ValueError, match="newer deepmix"):
        GaussianMixture().__setstate__(state)
