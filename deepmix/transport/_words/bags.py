"""Documents as normalised bags of word vectors."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from deepmix.transport._checks import Floats, Integers, as_floats, check_weights, exact_total

Document = str | Iterable[Hashable] | Mapping[Any, float]
Bag = tuple[Floats, Floats]  # the words' vectors, and their weights

WORD_METRICS = ("euclidean", "sqeuclidean")


class Bags(NamedTuple):
    """Document ``i`` is the stretch ``starts[i]:starts[i + 1]`` of ``words`` and ``weights``."""

    vectors: np.ndarray  # a row for each word that occurs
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
    keys_of = cache(partial(_keys_of, vectors))
    rows: dict[Hashable, int] = {}
    starts, words, weights = [0], [], []
    for name, document in documents:
        counts: dict[Hashable, float] = defaultdict(float)
        for token, count in _count(document, name).items():
            for key in keys_of(token, isinstance(document, str)):
                counts[key] += count
        # One order for equal bags makes their distances equal to the last bit, so that they tie.
        known = sorted((word for word in counts if counts[word]), key=str)
        if not known:
            raise ValueError(
                f"{name} has no word with a vector. Drop it, or check that its words are spelt as "
                "the vectors' keys are. Turn ids, such as those of gensim's doc2bow, back into "
                "words."
            )
        shares = np.array([counts[word] for word in known], dtype=np.float64)
        weights.append(shares / exact_total(shares))
        words.append(np.array([rows.setdefault(word, len(rows)) for word in known], np.int64))
        starts.append(starts[-1] + len(known))
    if not words:
        raise ValueError("docs is empty. Pass at least one document.")
    table = _look_up(list(rows), vectors)
    return Bags(table, np.array(starts, np.int64), np.concatenate(words), np.concatenate(weights))


def _keys_of(vectors: Any, token: Hashable, split: bool) -> list[Hashable]:
    """The key of a token as typed, or in lower case. Failing those, the keys of its parts."""
    if not isinstance(token, str):  # gensim would take an integer for a row number.
        return [token] if token in getattr(vectors, "key_to_index", vectors) else []
    for spelling in (token, token.lower()):
        if spelling in vectors:
            return [spelling]
    if not split:
        return []
    spaced = "".join(" " if unicodedata.category(c).startswith("P") else c for c in token)
    return [key for part in spaced.split() for key in _keys_of(vectors, part, False)]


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
