from collections import Counter

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from deepmix.transport import rwmd, wcd, wmd

WORDS = [f"w{i}" for i in range(12)]
VECTORS = dict(zip(WORDS, np.random.default_rng(0).normal(size=(12, 5)), strict=True))
KEYED = KeyedVectors(5)
KEYED.add_vectors(WORDS, list(VECTORS.values()))

documents = st.lists(st.sampled_from(WORDS), min_size=1, max_size=15)
metrics = st.sampled_from(["euclidean", "sqeuclidean"])


@given(documents, documents)
def test_agrees_with_gensim(first, second):
    expected = KEYED.wmdistance(first, second, norm=False)
    assert wmd([*first, "unknown"], second, KEYED) == pytest.approx(expected, abs=1e-6)


@given(documents, documents, metrics)
def test_each_distance_has_its_definition_and_the_bounds_hold(
    linear_program, first, second, metric
):
    x, y = (np.array([VECTORS[word] for word in doc]) for doc in (first, second))
    cost = cdist(x, y, metric)
    exact, centroid, relaxed = (f(first, second, VECTORS, metric=metric) for f in (wmd, wcd, rwmd))
    a, b = np.full(len(x), 1 / len(x)), np.full(len(y), 1 / len(y))
    assert exact == pytest.approx(linear_program(a, b, cost), abs=1e-8)
    assert centroid == pytest.approx(cdist([a @ x], [b @ y], metric)[0, 0], abs=1e-12)
    assert relaxed == pytest.approx(max(a @ cost.min(axis=1), b @ cost.min(axis=0)), abs=1e-12)
    assert max(centroid, relaxed) <= exact + 1e-12


@given(documents, documents)
def test_every_form_of_a_bag_gives_the_same_bits(first, second):
    forms = [" ".join(first), Counter(first), first[::-1] * 3, np.array(first), iter(first)]
    forms.append({"w0": 0, **Counter(first)})
    assert {wmd(form, second, VECTORS) for form in forms} == {wmd(first, second, VECTORS)}
    assert wmd(first, first[::-1], VECTORS) == 0


def test_vectors_are_used_as_given_and_strings_split_into_words():
    vectors = {"ab": [2, 0], "ba": [0, 1], "a": [0, 0], "b": [0, 0]}
    assert wmd("ab", "ba", vectors) == pytest.approx(5**0.5)


def test_shared_words_are_not_cancelled_under_the_squared_cost():
    line = {"a": [0], "b": [1], "c": [2]}
    assert wmd("a b", "b c", line, metric="sqeuclidean") == 1


@pytest.mark.parametrize("distance", [wmd, wcd, rwmd])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"doc_a": "nothing known"}, "doc_a has no word with a vector"),
        ({"doc_b": []}, "doc_b has no word with a vector"),
        ({"doc_b": {"w0": 0}}, "doc_b has no word with a vector"),
        ({"doc_a": {"w0": 2, "w1": -1}}, "counts in doc_a has a negative"),
        ({"doc_a": b"w0"}, "doc_a must be a string"),
        ({"doc_a": [["w0"]]}, "doc_a must be a string"),
        ({"doc_a": None}, "doc_a must be a string"),
        ({"vectors": {"w0": [0, np.nan], "w1": [0, 1]}}, "'w0' holds NaN"),
        ({"vectors": {"w0": [0], "w1": [0, 1]}}, "array of real numbers"),
        ({"vectors": np.eye(2)}, "must map words"),
        ({"metric": "cosine"}, "metric must be one of"),
    ],
)
def test_bad_input(distance, changes, message):
    with pytest.raises(ValueError, match=message):
        distance(**{"doc_a": "w0", "doc_b": "w1", "vectors": VECTORS, **changes})
