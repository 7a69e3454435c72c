import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from deepmix.transport import WMDNeighbors, wmd
from deepmix.transport._words import search

METRICS = ["euclidean", "sqeuclidean"]


def corpus(n_docs, length=20, d=16):
    """Documents on three topics, their topics, and vectors."""
    random = np.random.default_rng(0)
    table = random.normal(size=(150, d)) + np.tile(random.normal(size=(3, d)), (50, 1))
    topics = np.arange(n_docs) % 3
    docs = [(3 * (random.zipf(1.3, length) % 50) + topic).tolist() for topic in topics]
    return docs, topics, dict(enumerate(table))


def assert_exhaustive(docs, queries, vectors, k, metric, n_jobs=1):
    matrix = np.array([[wmd(q, doc, vectors, metric=metric) for doc in docs] for q in queries])
    model = WMDNeighbors(vectors, k, metric=metric, n_jobs=n_jobs).fit(docs)
    distances, indices = model.kneighbors(queries)
    assert np.array_equal(indices, matrix.argsort(kind="stable")[:, :k])
    assert np.array_equal(distances, np.sort(matrix)[:, :k])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-60, 0), (1e60, 0), (1, 1e8)])
def test_equals_exhaustive_search_with_duplicates(metric, scale, shift, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_COSTS", 500)
    docs, _, vectors = corpus(50)
    vectors = {word: vector * scale + shift for word, vector in vectors.items()}
    stored = docs[:45] + [doc[::-1] for doc in docs[:10]] + docs[:3]
    assert_exhaustive(stored, docs[:2] + docs[45:], vectors, 4, metric, n_jobs=2)


@given(
    st.lists(st.lists(st.integers(0, 8), min_size=1, max_size=4), min_size=6, max_size=12),
    st.integers(1, 6),
    st.sampled_from(METRICS),
)
def test_ties_go_to_the_earlier_document(docs, k, metric):
    grid = {word: [word % 3, word // 3 % 2] for word in range(9)}  # some words share a vector
    assert_exhaustive(docs, docs[:3], grid, k, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_outlying_words_and_uneven_counts(metric):
    docs, _, vectors = corpus(30)
    vectors["far"], vectors["farther"] = np.full(16, 1e5), np.full(16, 1e40)
    queries = [docs[0], ["farther", 1, 2], {1: 1e-30, 2: 1, 3: 1e12}, ["far", 4]]
    assert_exhaustive(docs, queries, vectors, 3, metric)
    assert_exhaustive([*docs, ["far"], {5: 1, 6: 1e-50}], queries, vectors, 3, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_bounds_spare_most_solves(metric):
    docs, _, vectors = corpus(310, length=40)
    model = WMDNeighbors(vectors, metric=metric, n_jobs=1).fit(docs[10:])
    with mock.patch.object(search, "move_words", wraps=search.move_words) as solver:
        model.kneighbors(docs[:10])
    assert solver.call_count < 0.05 * 300 * 10


def test_transform_is_a_sorted_graph_that_keeps_its_zeros():
    docs, _, vectors = corpus(12)
    model = WMDNeighbors(vectors, 3)
    graph = model.fit_transform(iter(docs))
    distances, indices = WMDNeighbors(vectors, 4).fit(docs).kneighbors(docs)
    for form in (graph, pickle.loads(pickle.dumps(model)).transform(docs)):
        assert (form.format, form.shape, form.nnz) == ("csr", (12, 12), 48)
        assert np.array_equal(form.data.reshape(12, 4), distances)
        assert np.array_equal(form.indices.reshape(12, 4), indices)
    assert not distances[:, 0].any()


@pytest.mark.filterwarnings("error")
def test_grid_search_never_copies_the_vectors():
    class Uncopyable(dict):
        def __deepcopy__(self, memo):
            raise AssertionError("the vectors were copied")

    docs, topics, vectors = corpus(36)
    vectors = Uncopyable(vectors)
    pipeline = make_pipeline(WMDNeighbors(vectors, 3), KNeighborsClassifier(metric="precomputed"))
    grid = {"kneighborsclassifier__n_neighbors": [1, 3], "wmdneighbors__metric": METRICS}
    tuned = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(docs[:30], topics[:30])
    assert tuned.predict(docs[30:]).tolist() == topics[30:].tolist()
    assert tuned.best_estimator_[0].vectors is vectors
    assert not hasattr(clone(tuned.best_estimator_[0]), "n_samples_fit_")


def test_repr_leaves_out_the_vectors():
    expected = "WMDNeighbors(<dict>, n_neighbors=5, metric='euclidean', n_jobs=None)"
    assert repr(WMDNeighbors({"a": [0]})) == expected


def test_memory_is_linear_in_the_vocabulary():
    n_words = 20_000
    vectors = dict(enumerate(np.random.default_rng(1).normal(size=(n_words, 4))))
    docs = np.arange(n_words).reshape(-1, 20).tolist()
    WMDNeighbors(vectors, 1).fit(docs[:2]).kneighbors(docs[:1])
    tracemalloc.start()
    indices = WMDNeighbors(vectors, 1).fit(docs).kneighbors(docs[:3])[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices.ravel().tolist() == [0, 1, 2]
    assert peak < 1000 * n_words


def test_bad_input():
    vectors = {"a": [0], "b": [1]}
    model = WMDNeighbors(vectors, 2)
    with pytest.raises(NotFittedError):
        model.kneighbors(["a"])
    for docs, message in (
        (["a", "b", "c"], "Document 2 has no word"),
        ("a b", "Put a single one in a list"),
        ([], "docs is empty"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(docs)
    with pytest.raises(ValueError, match="needs 3 stored documents"):
        model.fit(["a", "b"]).transform(["a"])
    with pytest.raises(ValueError, match="call fit again"):
        WMDNeighbors({"a": [0, 1], "b": [1]}, 1).fit(["a"]).transform(docs=["b"])
    with pytest.raises(ValueError, match="n_neighbors must be"):
        WMDNeighbors(vectors, 0).fit(["a"])
    with pytest.raises(ValueError, match="metric must be"):
        WMDNeighbors(vectors, metric="cosine").fit(["a"])
