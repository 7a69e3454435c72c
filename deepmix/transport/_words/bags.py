"""Documents as normalised bags of word vectors."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from deepmix.transport._checks import Floats, Integers, as_floats, check_weights

Document = str | Iterable[Hashable] | Mapping[Any, float]
Bag = tuple[Floats, Floats]  # the words' vectors, and their weights

WORD_METRICS = ("euclidean", "sqeuclidean")


class Bags(NamedTuple):
    """Document ``i`` is the stretch ``starts[i]:starts[i + 1]`` of ``words`` and ``weights``."""

    vectors: Floats  # a row for each word that occurs
    starts: Integers
    words: Integers
    weights: Floats

    @property
    def n_documents(self) -> int:
        return len(self.starts) - 1

    def bag(self, index: int) -> Bag:
        part = slice(self.starts[index], self.starts[index + 1])
        return self.vectors[self.words[part]], self.weights[part]


def read_bags(documents: Iterable[tuple[str, Document]], vectors: Any) -> Bags:
    """Read documents, each with the name that an error should call it by."""
    if isinstance(vectors, np.ndarray | str | list) or not hasattr(vectors, "__getitem__"):
        raise ValueError(
            f"vectors must map words to vectors, as a dict or gensim's KeyedVectors does, but is "
            f"of type {type(vectors).__name__}. Of a gensim model, pass its wv."
        )
    keys = getattr(vectors, "key_to_index", vectors)

    def has_vector(word: Hashable) -> bool:
        # gensim takes an integer for a row number. Only a string may get a vector from its parts.
        return word in (vectors if isinstance(word, str) else keys)

    rows: dict[Hashable, int] = {}
    starts, words, weights = [0], [], []
    for name, document in documents:
        counts = _count(document, name)
        # One order for equal bags makes their distances equal to the last bit, so that they tie.
        known = sorted((w for w in counts if counts[w] and (w in rows or has_vector(w))), key=str)
        if not known:
            raise ValueError(
                f"{name} has no word with a vector. Drop it, or check that its words have the "
                "same case and punctuation as the vectors' keys. Turn ids, such as those of "
                "gensim's doc2bow, back into words."
            )
        shares = np.array([counts[word] for word in known], dtype=np.float64)
        weights.append(shares / math.fsum(shares.tolist()))
        words.append(np.array([rows.setdefault(word, len(rows)) for word in known], np.int64))
        starts.append(starts[-1] + len(known))
    if not words:
        raise ValueError("docs is empty. Pass at least one document.")
    table = _look_up(list(rows), vectors)
    return Bags(table, np.array(starts, np.int64), np.concatenate(words), np.concatenate(weights))


def _count(document: Document, name: str) -> Mapping[Any, float]:
    if isinstance(document, str):
        return Counter(document.split())
    if isinstance(document, Mapping):
        return _add_up(document.keys(), list(document.values()), name)
    given: Any = document
    if hasattr(given, "iloc") and given.ndim == 1 and given.dtype.kind in "biuf":
        return _add_up(given.index, given, name)  # a pandas Series of counts
    table = hasattr(given, "columns")  # would be read as the names of its columns
    if isinstance(document, Iterable) and not table and not isinstance(document, bytes | bytearray):
        with suppress(TypeError):  # what it holds cannot be words
            return Counter(document)
    raise ValueError(f"{name} must be a string, a list of tokens or a mapping of counts.")


def _add_up(words: Iterable[Hashable], counts: Any, name: str) -> Mapping[Any, float]:
    label = f"The list of counts in {name}"
    amounts = as_floats(counts, label)
    totals: dict[Hashable, float] = {}
    if amounts.any():
        for word, amount in zip(words, check_weights(amounts, label).tolist(), strict=True):
            totals[word] = totals.get(word, 0.0) + amount
    return totals


def _look_up(words: list[Hashable], vectors: Any) -> Floats:
    table = as_floats([vectors[word] for word in words], "The table of word vectors")
    if table.ndim > 2 or not table.size:
        raise ValueError(
            f"Each word needs one vector, but {words[0]!r} has shape {table[0].shape}."
        )
    table = table.reshape(len(words), -1)
    usable = (np.abs(table) < 1e150).all(axis=1)
    if not usable.all():
        word = words[usable.argmin()]
        raise ValueError(
            f"The vector of {word!r} holds NaN, a missing value, or a number past 1e150."
        )
    return table
