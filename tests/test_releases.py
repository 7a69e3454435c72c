"""The models that every release pickled or saved still open."""

import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from deepmix import load

FIXTURES = Path(__file__).parent / "fixtures"
PICKLES = sorted(FIXTURES.glob("release-*/*.pickle"))
SAVED = sorted(set(FIXTURES.glob("release-*/*.npz")) - set(FIXTURES.glob("*/expected.npz")))
record = SimpleNamespace(**runpy.run_path(str(FIXTURES / "record.py")))


def label(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize(
    "path", [p for p in PICKLES if "unfitted" not in p.stem] + SAVED, ids=label
)
def test_a_pickle_or_a_file_gives_its_numbers_and_trains_on(path):
    with np.load(path.parent / "expected.npz") as expected:
        thing = load(path) if path in SAVED else pickle.loads(path.read_bytes())
        if label(path) in ("release-1a6b144-deep", "release-1a6b144-soft"):
            # That release's "auto" was 5 rows here, and its M-step did not heed tol.
            thing.set_params(prior_strength=5.0, tol=0)
        given = record.numbers(thing, expected["rows"], expected["image"])
        keys = [key for key in expected if key.startswith(f"{path.stem}.")]
        assert keys
        for key in keys:
            # Maps are scored in float32, and a deep M-step stops short of its optimum.
            loose = key.endswith(("_map", "deep.trained_on", "soft.trained_on"))
            tolerance = 2e-3 if loose else 1e-8
            actual = given[key.partition(".")[2]]
            np.testing.assert_allclose(actual, expected[key], 1e-9, tolerance, err_msg=key)


@pytest.mark.parametrize(
    "path",
    sorted(set(FIXTURES.glob("format[23]/*.npz")) - set(FIXTURES.glob("*/expected.npz"))),
    ids=label,
)
def test_files_of_formats_2_and_3_still_open(path):
    with np.load(path.parent / "expected.npz") as expected:
        given = record.saved_numbers(load(path), expected["rows"], expected["image"])
        tolerance = 2e-3 if path.stem == "defects" else 1e-8  # It scores in float32.
        np.testing.assert_allclose(given, expected[path.stem], atol=tolerance)


def test_a_flat_mixture_from_before_the_prior_goes_on_without_it():
    assert load(FIXTURES / "format1/student.npz").get_params()["prior_strength"] == 0


@pytest.mark.parametrize("path", PICKLES, ids=label)
def test_a_pickled_estimator_has_every_setting_and_fits(path):
    thing = pickle.loads(path.read_bytes())
    assert type(thing).__name__ in repr(thing) or repr(thing) == thing  # A summary is its text.
    if hasattr(thing, "get_params"):
        assert clone(thing).get_params().keys() == thing.get_params().keys()
    if "unfitted" in path.stem:
        data = record.IMAGE if "patches" in path.stem else record.X
        labels = data.argmax(axis=1)
        method = "predict_proba" if "classifier" in path.stem else "score_samples"
        method = "score" if hasattr(thing, "score_map") else method
        old, new = (getattr(m.fit(data, labels), method)(data) for m in (thing, clone(thing)))
        np.testing.assert_array_equal(old, new)
