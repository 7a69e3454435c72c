"""The Word Mover's Distance between two documents, and two lower bounds on it."""

import math
from typing import Any

import numpy as np

from deepmix._checks import check_choice
from deepmix.transport._costs import PointCosts
from deepmix.transport._exact.emd import transport
from deepmix.transport._words.bags import WORD_METRICS, Bag, Document, read_bags


def wmd(doc_a: Document, doc_b: Document, vectors: Any, *, metric: str = "euclidean") -> float:
    """The Word Mover's Distance: the least work that moves one document's words onto the other's.

    A word that has no vector as typed is read in lower case. Words that still have none are
    dropped, and the counts of the rest are scaled to sum to 1.

    Parameters
    ----------
    doc_a, doc_b : list of tokens, mapping of counts, or str
        A string is split at white space, and a piece with no vector again at its punctuation. A
        pandas Series of numbers is a mapping from its index to counts.
    vectors : mapping
        A vector for each word, such as a dict or gensim's ``KeyedVectors``. Vectors are used as
        given, and not scaled to unit length.
    metric : {"euclidean", "sqeuclidean"}
        The cost of moving one word onto another. No root is taken of the result.

    Returns
    -------
    float
        The least work, in the units of the vectors or their square.

    Raises
    ------
    ValueError
        If a document has no word with a vector.

    Examples
    --------
    >>> wmd("cat naps", "kitten naps", {"cat": [0], "kitten": [1], "naps": [5]})
    0.5
    """
    return move_words(*_read_pair(doc_a, doc_b, vectors, metric), metric)


def wcd(doc_a: Document, doc_b: Document, vectors: Any, *, metric: str = "euclidean") -> float:
    """The word centroid distance, between the documents' mean vectors. It is at most ``wmd``.

    Parameters
    ----------
    doc_a, doc_b, vectors
        As in ``wmd``.
    metric : {"euclidean", "sqeuclidean"}
        Under ``"sqeuclidean"`` the distance is squared.

    Returns
    -------
    float
        The lower bound.
    """
    (x, a), (y, b) = _read_pair(doc_a, doc_b, vectors, metric)
    step = a @ (x - x[0]) - b @ (y - x[0])  # centred, for vectors far from zero
    return math.hypot(*step) if metric == "euclidean" else float(step @ step)


def rwmd(doc_a: Document, doc_b: Document, vectors: Any, *, metric: str = "euclidean") -> float:
    """The relaxed Word Mover's Distance. It is at most ``wmd``.

    Each word of one document moves to its nearest word in the other, however much arrives there.
    The result is the larger of the two directions' work.

    Parameters
    ----------
    doc_a, doc_b, vectors, metric
        As in ``wmd``.

    Returns
    -------
    float
        The lower bound.
    """
    (x, a), (y, b) = _read_pair(doc_a, doc_b, vectors, metric)
    points, bits = PointCosts(x, y, metric).magnified()
    costs = points.take(np.arange(len(a)), np.arange(len(b)))
    forth, back = costs.row_transform(np.zeros(len(b))), costs.column_transform(np.zeros(len(a)))
    return math.ldexp(max(a @ forth, b @ back), -bits)


def move_words(first: Bag, second: Bag, metric: str) -> float:
    return transport(first[1], second[1], PointCosts(first[0], second[0], metric)).cost


def _read_pair(doc_a: Document, doc_b: Document, vectors: Any, metric: str) -> tuple[Bag, Bag]:
    check_choice("metric", metric, WORD_METRICS)
    bags = read_bags([("doc_a", doc_a), ("doc_b", doc_b)], vectors)
    return bags.bag(0), bags.bag(1)
