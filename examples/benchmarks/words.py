"""Nearest documents on BBCSport: speed beside gensim and POT, and the error of kNN.

    python examples/benchmarks/words.py FOLDER [speed] [wmd] [others]

The folder holds bbcsport.tsv (label, tab, text), stop_words.txt (one a line) and glove100.npz
(the arrays words and vectors).
"""

import argparse
import re
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import ot
from gensim.models import KeyedVectors
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics.pairwise import manhattan_distances

from deepmix.transport import WMDNeighbors
from deepmix.transport._words import search as _search

N_TRAIN, LARGEST_K = 517, 19


def load(folder):
    with np.load(folder / "glove100.npz") as archive:
        vectors = KeyedVectors(archive["vectors"].shape[1])
        vectors.add_vectors(archive["words"].tolist(), archive["vectors"])
    known = set(vectors.index_to_key) - set((folder / "stop_words.txt").read_text("utf-8").split())
    lines = (folder / "bbcsport.tsv").read_text("utf-8").splitlines()
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    docs = [
        [word for word in re.findall("[a-z]+", text.lower()) if word in known] for text in texts
    ]
    return docs, np.unique(labels, return_inverse=True)[1], vectors


def splits(n):
    return [np.split(np.random.default_rng(seed).permutation(n), [N_TRAIN]) for seed in range(5)]


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def time_search(docs, vectors):
    corpus, queries = ([docs[i] for i in part] for part in splits(len(docs))[0])
    n_pairs = len(corpus) * len(queries)

    def search(n_jobs):
        return WMDNeighbors(vectors, n_jobs=n_jobs).fit(corpus).kneighbors(queries)

    def bag(doc):
        counts = Counter(doc)
        return vectors[list(counts)].astype(float), np.array(list(counts.values())) / len(doc)

    with mock.patch.object(_search, "move_words", wraps=_search.move_words) as solver:
        distances = search(2)[0]
    print(f"pairs solved: {len(solver.call_args_list) / n_pairs:.2%}")
    ours = [timed(search, n_jobs)[0] for n_jobs in (1, 2)]
    print(f"WMDNeighbors, {n_pairs} pairs: {ours[0]:.2f} s on one thread, {ours[1]:.2f} s on two")

    # The loops get every query and every document equally often, so their pairs are typical.
    pairs = [(i % len(queries), i % len(corpus)) for i in range(4 * len(corpus))]
    query_bags, corpus_bags = [bag(doc) for doc in queries], [bag(doc) for doc in corpus]

    def by_pot(i, j):
        (x, a), (y, b) = query_bags[i], corpus_bags[j]
        return ot.emd2(a, b, cdist(x, y))

    def by_gensim(i, j):
        return vectors.wmdistance(queries[i], corpus[j], norm=False)

    for name, peer in (("POT", by_pot), ("gensim", by_gensim)):
        seconds = sum(timed(peer, *pair)[0] for pair in pairs) / len(pairs) * n_pairs
        exhaustive = np.sort([peer(0, j) for j in range(len(corpus))])[:5]
        print(
            f"{name}: {seconds:.0f} s by {len(pairs)} pairs, ratios {seconds / ours[0]:.0f} and "
            f"{seconds / ours[1]:.0f}; first query differs by "
            f"{np.abs(exhaustive / distances[0] - 1).max():.0e}"
        )


def report_error(name, labels, rankings):
    """Choose k by leaving one out of the training part. A tied vote goes to the nearest class."""
    errors = []
    for (train, test), ranking in zip(splits(len(labels)), rankings, strict=True):
        nearest = np.array(
            [row[np.isin(row, train) & (row != i)][:LARGEST_K] for i, row in enumerate(ranking)]
        )
        ballots = np.eye(labels.max() + 1)[labels[nearest]]
        votes = (ballots * (1 + 0.5 ** np.arange(2, LARGEST_K + 2))[:, None]).cumsum(axis=1)
        wrong = votes.argmax(axis=2) != labels[:, None]
        errors.append(100 * wrong[test, wrong[train].mean(axis=0).argmin()].mean())
    print(f"kNN error, {name}: {np.mean(errors):.1f}% (deviation {np.std(errors, ddof=1):.1f})")


def wmd_error(docs, labels, vectors):
    # One search of all documents serves every split, if it is deep enough.
    ranking = WMDNeighbors(vectors, 48).fit(docs).kneighbors(docs)[1]
    report_error("WMD", labels, [ranking] * 5)


def other_errors(docs, labels, vectors):
    counter = CountVectorizer(analyzer=list)
    counts = counter.fit_transform(docs)
    table = vectors[counter.get_feature_names_out().tolist()].astype(float)
    shares = counts.multiply(1 / counts.sum(axis=1)).tocsr()
    centroids = shares @ table
    report_error("WCD", labels, [cdist(centroids, centroids).argsort(kind="stable")] * 5)
    one_way = np.array(
        [shares @ ot.dist(table, table[row.indices]).min(1) ** 0.5 for row in shares]
    )
    report_error("RWMD", labels, [np.maximum(one_way, one_way.T).argsort(kind="stable")] * 5)
    weighted = (
        TfidfTransformer(norm="l1").fit(counts[train]).transform(counts)
        for train, _ in splits(len(docs))
    )
    rankings = [manhattan_distances(rows).argsort(kind="stable") for rows in weighted]
    report_error("TF-IDF, L1", labels, rankings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["speed", "wmd", "others"])
    options = parser.parse_args()
    docs, labels, vectors = load(options.folder)
    parts = {
        "speed": partial(time_search, docs, vectors),
        "wmd": partial(wmd_error, docs, labels, vectors),
        "others": partial(other_errors, docs, labels, vectors),
    }
    for part in options.parts:
        parts[part]()
