"""The scikit-learn estimator for nearest documents."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_choice, check_integer
from deepmix._state import Fields, Saveable
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._words.bags import WORD_METRICS, Bags, Document, read_bags
from deepmix.transport._words.search import Index


class WMDNeighbors(Saveable, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Exact nearest documents under the Word Mover's Distance.

    Lower bounds rule out most documents without a solve. The result is that of calling ``wmd`` on
    every pair, with ties going to the earlier document.

    Parameters
    ----------
    vectors : mapping
        A vector for each word, as in ``wmd``. Clones of the estimator share it.
    n_neighbors : int
        How many documents to find for each query.
    metric : {"euclidean", "sqeuclidean"}
        The cost of moving one word onto another.
    n_jobs : int, optional
        Threads. Integers mean what they do in joblib, and None is as many as BLAS would use.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of documents to search.

    References
    ----------
    M. Kusner, Y. Sun, N. Kolkin and K. Weinberger, "From Word Embeddings To Document Distances",
    ICML 2015.

    Examples
    --------
    >>> vectors = {"cat": [0], "kitten": [1], "bank": [9]}
    >>> WMDNeighbors(vectors, n_neighbors=1).fit(["bank", "cat"]).kneighbors(["kitten"])
    (array([[1.]]), array([[1]]))
    """

    _saved = {"bags": "_index"}  # in a pickle

    def __init__(
        self,
        vectors: Any,
        n_neighbors: int = 5,
        *,
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.vectors = vectors
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_jobs = n_jobs

    def fit(self, docs: Iterable[Document], y: object = None) -> Self:
        """Store the documents to search.

        Parameters
        ----------
        docs : iterable of documents
            Each a list of tokens, a mapping of counts or a string, as in ``wmd``.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        self._index = Index(self._read(docs))
        self.n_samples_fit_ = self._index.bags.n_documents
        return self

    def kneighbors(self, docs: Iterable[Document]) -> tuple[Floats, Integers]:
        """Find the nearest stored documents of each query, nearest first.

        Parameters
        ----------
        docs : iterable of documents
            The queries.

        Returns
        -------
        distances, indices : ndarrays of shape (n_queries, n_neighbors)
            The distances, and the positions of those documents in what `fit` was given.
        """
        return self._search(self._read(docs), 0)

    def transform(self, docs: Iterable[Document]) -> sparse.csr_array:
        """The graph of neighbours that ``KNeighborsClassifier(metric="precomputed")`` takes.

        Parameters
        ----------
        docs : iterable of documents
            The queries.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_samples_fit_)
            Each row stores its ``n_neighbors + 1`` least distances in rising order, zeros
            included. The extra one is for a stored document, which finds itself.
        """
        return self._as_graph(*self._search(self._read(docs), 1))

    def fit_transform(self, docs: Iterable[Document], y: object = None) -> sparse.csr_array:
        """``fit`` and then ``transform``, reading the documents only once.

        Parameters
        ----------
        docs : iterable of documents
            As in `fit`.
        y : None
            Ignored.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_samples_fit_, n_samples_fit_)
            As from `transform`.
        """
        return self._as_graph(*self._search(self.fit(docs)._index.bags, 1))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's choice of container. The graph stays sparse under every choice.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            Has no effect: a frame would turn each missing link into a distance of zero.

        Returns
        -------
        self
            The estimator.
        """
        return self

    def _check_parameters(self) -> None:
        check_integer("n_neighbors", self.n_neighbors, 1)
        check_choice("metric", self.metric, WORD_METRICS)

    def __deepmix_state__(self) -> Fields:
        return {"bags": self._index.bags._asdict()}

    def _set_fields(self, fields: Fields) -> None:
        self._index = Index(Bags(**fields["bags"]))

    def _read(self, docs: Iterable[Document]) -> Bags:
        if hasattr(docs, "columns"):
            raise ValueError(
                "docs must be a list of documents, but is a table. Pass its column of texts, or "
                "a mapping of counts for each row."
            )
        if isinstance(docs, str | bytes | Mapping) or not isinstance(docs, Iterable):
            raise ValueError("docs must be a list of documents. Put a single one in a list.")
        return read_bags(((f"Document {i}", doc) for i, doc in enumerate(docs)), self.vectors)

    def _search(self, queries: Bags, extra: int) -> tuple[Floats, Integers]:
        check_is_fitted(self)
        self._check_parameters()
        if queries.vectors.shape[1] != self._index.bags.vectors.shape[1]:
            raise ValueError(
                "The vectors of these words differ in length from those that fit saw. All must "
                "have one length; if you changed vectors, call fit again."
            )
        k = self.n_neighbors + extra
        if k > self.n_samples_fit_:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} needs {k} stored documents here, but fit was "
                f"given {self.n_samples_fit_}. Lower n_neighbors."
            )
        found = list(
            thread_map(
                lambda i: self._index.nearest(queries.bag(i), k, self.metric),
                range(queries.n_documents),
                self.n_jobs,
            )
        )
        return np.array([row[0] for row in found]), np.array([row[1] for row in found])

    def _as_graph(self, distances: Floats, indices: Integers) -> sparse.csr_array:
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        shape = len(indices), self.n_samples_fit_
        return sparse.csr_array((distances.ravel(), indices.ravel(), starts), shape=shape)

    def __sklearn_clone__(self) -> Self:
        """scikit-learn would copy each parameter, and the vectors may be gigabytes."""
        return type(self)(**self.get_params(deep=False))

    def __repr__(self) -> str:
        """scikit-learn's would format every vector before it shortened the text."""
        settings = f"n_neighbors={self.n_neighbors}, metric={self.metric!r}, n_jobs={self.n_jobs}"
        return f"{type(self).__name__}(<{type(self.vectors).__name__}>, {settings})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
