"""The shared k-means loop and greedy merger, beside scikit-learn's and scipy's."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score

from deepmix._clustering import lloyd, merge_greedily

X = np.random.default_rng(0).normal(size=(60, 2))


@pytest.mark.parametrize("max_iter", [1, 2, 100])
def test_lloyd_takes_the_steps_of_k_means(max_iter):
    steps = []

    def update(_, labels):
        steps.append(labels)
        return np.array([X[labels == k].mean(axis=0) for k in range(4)])

    centres, labels = lloyd(
        X[:4], lambda centres: cdist(X, centres).argmin(axis=1), update, max_iter, np.array_equal
    )
    peer = KMeans(4, init=X[:4], max_iter=max_iter, tol=0).fit(X)
    np.testing.assert_allclose(centres, peer.cluster_centers_)
    assert len(steps) == peer.n_iter_
    assert labels is steps[-1]


@pytest.mark.parametrize("n_clusters", [1, 5, 59, 60, 70])
def test_merging_by_wards_distance_gives_wards_clusters(n_clusters):
    means, sizes = X.copy(), np.ones(len(X))

    def distances(i, others):
        squares = ((means[others] - means[i]) ** 2).sum(axis=1)
        return squares / (1 / sizes[i] + 1 / sizes[others])

    def merge(i, j):
        means[i] = np.average(means[[i, j]], axis=0, weights=sizes[[i, j]])
        sizes[i] += sizes[j]

    clusters = merge_greedily(len(X), n_clusters, distances, merge)
    theirs = AgglomerativeClustering(min(n_clusters, len(X))).fit_predict(X)
    assert adjusted_rand_score(clusters, theirs) == 1
    names, firsts = np.unique(clusters, return_index=True)
    assert np.array_equal(names, firsts)


def test_clusters_at_an_infinite_distance_are_merged_last():
    def distances(i, others):
        return np.where(others % 3 == i % 3, -1.0, np.inf)

    assert merge_greedily(6, 3, distances, lambda i, j: None).tolist() == [0, 1, 2, 0, 1, 2]
    assert merge_greedily(6, 2, distances, lambda i, j: None).tolist() == [0, 0, 2, 0, 0, 2]
