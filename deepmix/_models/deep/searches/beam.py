"""The search for each row's most likely paths, which tries few of the others.

A *summary* is one Gaussian for a top node and a symmetry, with the moments of its paths. A row's
shortlist holds the paths under its best summaries.
"""

from dataclasses import replace

import numpy as np

from deepmix._engine.distances import Quadratics
from deepmix._engine.moments import group_by
from deepmix._engine.posteriors import softmax
from deepmix._kernels.switch import use_kernels
from deepmix._models.covariance.triangles import inverse_lower
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.paths import Paths, dense_rows
from deepmix._models.start.k_means import k_means, nearest
from deepmix._spans import spans
from deepmix._threads import thread_map

_SIZES = 24  # scales of the summaries of a model with diagonals
_MAX_SIZE = 16  # of a shortlist that Gaussian selection draws up
_MANY_NODES = 192  # That saves time from so many top nodes, though each batch must build its own.
_PIVOTS = 12  # nodes that every row is measured against, which bounds the cost of a cell
_CELLS = 32  # Each must keep enough rows of a block to fill its panels.
_PIECES = 16  # of the samples, for the threads
_GROUP = 6  # nodes that the kernel scores in the time of one


def selection_pays(model: Layers, shortlist: int | None, n_rows: int) -> bool:
    """Whether one pass over so many rows saves more by `GaussianSelection` than building it costs.

    To build it is to rank all nodes for its samples, and a cell keeps up to half of the nodes.
    """
    if shortlist is None or shortlist > _MAX_SIZE:
        return False
    return model.sizes[0] >= _MANY_NODES and n_rows >= 4 * _count_samples(model)


class Summaries:
    """They are ranked by their best scale alone, which is within ``log(n_scales)`` of the sum."""

    def __init__(self, paths: Paths) -> None:
        self.paths, model = paths, paths.model
        if len(model.diagonals) > 1:
            model = _without_diagonals(model)
        means, covariances = _node_moments(model)
        roots = np.linalg.cholesky(covariances * (1 + 1e-13 * np.eye(model.n_features)))
        whiten = inverse_lower(roots)
        self.distances = Quadratics(means, whiten, roots.copy, paths.in_float32, model.symmetries)
        log_dets = np.log(np.einsum("nii->ni", roots)).sum(axis=1)
        self.offsets = paths.symmetry_offsets[:, None] + (np.log(model.node_weights(0)) - log_dets)
        self.slopes, self.intercepts = model.scale_terms()

    def rank(
        self, X: np.ndarray, size: int, nodes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first component under each of a row's best summaries, and its score: ``(size, n)``.

        Only the top ``nodes`` take part, if any are given.
        """
        n_symmetries, n_top = self.offsets.shape
        nodes = np.arange(n_top) if nodes is None else nodes
        places = (n_top * np.arange(n_symmetries)[:, None] + nodes).ravel()
        tables = self.offsets.ravel()[places], self.slopes, self.intercepts[nodes]
        size = min(size, len(places))
        chosen = np.empty((len(X), size), np.int64)
        values = np.empty((len(X), size))
        for span in spans(len(X), 1, dense_rows(len(places))):
            distances = self.distances(X[span], nodes).reshape(len(places), -1)
            if use_kernels(distances.size * max(len(self.slopes), X.shape[1])):
                from deepmix._models.deep.path_kernels import rank

                chosen[span], values[span] = rank(distances, *tables, size)
            else:
                chosen[span], values[span] = _plain_rank(distances, *tables, size)
        return places[chosen.T.copy()] * self.paths.n_lower, values.T.copy()


def _without_diagonals(model: Layers) -> Layers:
    """A like model, whose scales take the diagonals' sizes, and its nodes their mean shape."""
    diagonals, (n_top, _, d) = model.diagonals, model.diagonals.deviations.shape
    squares = (diagonals.deviations**2 + diagonals.biases**2).mean(axis=2)
    shares = (diagonals.weights / squares)[:, :, None]
    shapes = (shares * diagonals.biases).mT @ diagonals.biases
    shapes += (shares * diagonals.deviations**2).sum(axis=1)[:, None] * np.eye(d)
    # Each pair of a diagonal and a scale gives its weight to the nearest of some even steps.
    logs = np.log(squares)[:, :, None] / 2 + np.log(model.scales)
    weights = diagonals.weights[:, :, None] * model.scale_weights[:, None]
    steps = np.linspace(logs.min(), logs.max(), _SIZES)  # Rare sizes explain the oddest rows.
    nearest_steps = np.searchsorted((steps[1:] + steps[:-1]) / 2, logs)
    scale_weights = np.full((n_top, _SIZES), 1e-30)
    np.add.at(scale_weights, (np.arange(n_top)[:, None, None], nearest_steps), weights)
    # Past a node's largest size, a small error in its shape would cost many nats.
    scale_weights[:, 2:] += 0.01 * scale_weights[:, :-2]
    return replace(
        model,
        matrices=[model.matrices[0] @ np.linalg.cholesky(shapes), *model.matrices[1:]],
        scales=np.exp(steps),
        scale_weights=scale_weights,
        diagonals=Diagonals.identity(n_top, d),
    )


def _node_moments(model: Layers) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the paths under each top node."""
    weights, lower, d = model.node_weights(0), model.lower_matrices, model.n_features
    shares = model.weights.reshape(len(weights), -1) / weights[:, None]
    path_means = model.path_means.reshape(*shares.shape, d)
    means = np.einsum("nq,nqi->ni", shares, path_means)
    residuals = (path_means - means[:, None]) * np.sqrt(shares)[:, :, None]
    covariances = residuals.mT @ residuals
    across = np.ascontiguousarray(lower.transpose(1, 0, 2)).reshape(-1, d)
    for part in spans(len(weights), lower.size):
        roots = (across @ model.matrices[0][part]).reshape(-1, d, len(lower), d)
        roots *= np.sqrt(shares[part])[:, None, :, None]
        roots = roots.reshape(len(roots), d, -1)
        covariances[part] += roots @ roots.mT
    return means, covariances


def _plain_rank(
    distances: np.ndarray,
    offsets: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    intercepts = np.tile(intercepts, (len(distances) // len(intercepts), 1))
    scores = (intercepts + slopes * distances.T[:, :, None]).max(axis=2) + offsets
    scores = np.fmax(scores, np.finfo(np.float64).min)
    chosen = np.argsort(-scores, axis=1, kind="stable")[:, :size]
    return chosen, np.take_along_axis(scores, chosen, axis=1)


class GaussianSelection:
    """Spares a row most of the top nodes, as Bocchieri (1993) does for speech.

    A row's distances to a few *pivot* nodes put it in a cell. Only the nodes that explain the
    model's own samples in that cell are ranked for it, so no row's score depends on another.
    """

    def __init__(self, summaries: Summaries, n_jobs: int | None) -> None:
        self.summaries, model = summaries, summaries.paths.model
        X = model.sample(_count_samples(model), np.random.RandomState(0))[0]
        self.pivots = _pivots(self._log_distances(X[:2000], slice(None)))
        features = self._features(X)
        labels = k_means(features, np.ones(len(X)), _CELLS, np.random.default_rng(0), 1)
        cells = [labels == label for label in np.unique(labels)]
        self.centres = np.array([features[cell].mean(axis=0) for cell in cells])
        pieces = np.array_split(X, _PIECES)
        ranked = thread_map(lambda piece: summaries.rank(piece, _MAX_SIZE), pieces, n_jobs)
        firsts, values = map(np.hstack, zip(*ranked, strict=True))
        tops = summaries.paths.tops[firsts]
        worth = _worth(tops, values)
        self.nodes = [_worthy(tops[:, cell], worth[:, cell], model.sizes[0]) for cell in cells]

    def rank(self, X: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Summaries.rank`, for a ``size`` of at most `_MAX_SIZE`."""
        cells = nearest(self._features(X), self.centres)
        order, starts = group_by(cells, len(self.centres))
        firsts = np.empty((size, len(X)), np.int64)
        values = np.empty((size, len(X)))
        for nodes, rows in zip(self.nodes, np.split(order, starts[1:-1]), strict=True):
            firsts[:, rows], values[:, rows] = self.summaries.rank(X[rows], size, nodes)
        return firsts, values

    def _features(self, X: np.ndarray) -> np.ndarray:
        """The log-distances to the pivots, without most of their mean.

        That mean is the row's contrast, which the scales explain under any node.
        """
        logs = self._log_distances(X, self.pivots)
        return np.ascontiguousarray((logs - 0.8 * logs.mean(axis=0)).T)

    def _log_distances(self, X: np.ndarray, nodes: np.ndarray | slice) -> np.ndarray:
        """To each node under its best symmetry, so that a turned row stays in its cell."""
        distances = self.summaries.distances(X, nodes).min(axis=0)
        return np.log1p(distances.clip(0), dtype=np.float64)


def _count_samples(model: Layers) -> int:
    """The samples that `GaussianSelection` learns from."""
    return min(max(40_000, 150 * model.sizes[0]), 2**23 // model.n_features)


def _pivots(log_distances: np.ndarray) -> np.ndarray:
    """Nodes whose distances, one after another, tell the most about those to all nodes."""
    covariance = np.cov(log_distances) + 1e-9 * np.eye(len(log_distances))
    chosen = []
    for _ in range(_PIVOTS):
        explained = (covariance**2).sum(axis=1) / (covariance.diagonal() + 1e-12)
        node = explained.argmax()
        covariance -= np.outer(covariance[node], covariance[node]) / covariance[node, node]
        chosen.append(node)
    return np.array(chosen)


def _worth(tops: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What a row loses without each ranked summary: its posterior, and for the winner also its
    lead over the best other node."""
    runner_up = np.where(tops != tops[0], values, values[-1]).max(axis=0)
    lead = values[0] - runner_up
    worth = softmax(values)[0]
    worth[0] += lead
    return worth


def _worthy(tops: np.ndarray, worth: np.ndarray, n_top: int) -> np.ndarray:
    """The nodes that the rows of a cell need."""
    totals = np.bincount(tops.ravel(), worth.ravel(), n_top)
    share = min(0.1, 12 / n_top)  # Among more nodes, more are left out, so each must matter less.
    count = max(_MAX_SIZE, int(np.count_nonzero(totals > share * totals.mean())))
    count = _GROUP * round(count / _GROUP)
    return np.sort(np.argsort(-totals, kind="stable")[:count])
