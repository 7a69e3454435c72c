"""The E-step and the scoring of a Deep GMM, on blocks of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from deepmix._engine.moments import Additive, weighted_moments
from deepmix._engine.posteriors import largest, softmax
from deepmix._engine.rows import Block, pieces_for_missing
from deepmix._engine.scoring import Scorer
from deepmix._models.deep.diagonals.paths import DiagonalPaths
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.missing import IncompletePaths, component_gaussians
from deepmix._models.deep.paths import Candidates, Entries, Paths, dense_rows
from deepmix._models.deep.searches.ascent import CoordinateAscent
from deepmix._models.deep.searches.beam import GaussianSelection, Summaries
from deepmix._models.flat.model import FlatModel
from deepmix._spans import spans

# Nats below a row's best component, past which a term is lost in the rounding of each type.
_FLOAT64_MARGIN, _FLOAT32_MARGIN = 32.0, 17.0
_SCORE_MARGIN = 8.0  # The same for the sum of the terms, in float32.
_SHORTLIST_FLOOR = 0.01  # Posteriors that a shortlisted E-step drops.
_SOFT_FLOOR = 1e-13  # Posteriors that any other drops, since sums in float64 would lose them.
_ENTRIES = 2**16, 2**20  # the least and the most that are gathered before they are summed
_INCOMPLETE_VALUES = 2**21  # in each array over Gaussians and scales, for rows with NaN

# These are for assignment="auto".
_FEW_GAUSSIANS = 128  # So many are fitted exactly.
_AUTO_FLOOR = 1e-4  # Past them, smaller posteriors are dropped.
_AUTO_WORK = 2**18  # multiply-adds for a row
_LEAST_SHORTLIST = 8  # summaries, however much work each takes
_MAX_LISTED = 256  # lower paths


class PathSearch(NamedTuple):
    assignment: str
    n_restarts: int
    shortlist: int | None
    floor: float | None = None  # of the posteriors that soft assignment keeps, if not the usual one
    selection: bool = False  # Whether the shortlist is drawn up by Gaussian selection.

    def for_model(self, model: Layers) -> "PathSearch":
        """What "auto" means at this stage of a model's growth: as many paths as a fixed amount of
        work buys. Few columns make paths overlap, but also make them cheap."""
        if self.assignment != "auto":
            return self
        n_pairs, d = model.sizes[0] * len(model.symmetries), model.n_features
        n_lower = model.weights.size // model.sizes[0]
        n_gaussians = n_pairs * n_lower * len(model.diagonals)
        if self.shortlist is not None or n_gaussians <= _FEW_GAUSSIANS:
            return self._replace(assignment="soft")
        work = n_lower * d * (d + 2 * len(model.diagonals))
        if n_lower > _MAX_LISTED and n_pairs * work > _AUTO_WORK:
            return self._replace(assignment="coordinate")
        size = max(_LEAST_SHORTLIST, _AUTO_WORK // (2 * work))
        shortlist = size if 2 * size < n_pairs else None
        return self._replace(assignment="soft", shortlist=shortlist, floor=_AUTO_FLOOR)


@dataclass(frozen=True)
class PathStatistics(Additive):
    moments: Any  # the `Moments` of each path, or else `DiagonalMoments`
    scale_counts: np.ndarray  # (N_0, n_scales)
    scale_distances: np.ndarray  # (n_scales,)
    counts: np.ndarray  # (n_symmetries, n_paths)
    objective: float


_WithPosteriors = tuple[PathStatistics, Any]  # those of the paths, if they are wanted


def _plus(joint: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Each path's evidence counts for it under every symmetry."""
    return (joint.reshape(-1, *evidence.shape) + evidence).reshape(joint.shape)


def paths_of(model: Layers, in_float32: bool, noise: np.ndarray | None = None) -> Paths:
    kind = Paths if len(model.diagonals) == 1 else DiagonalPaths
    return kind(model, in_float32, noise)


def _search_rows(paths: Paths, size: int) -> int:
    """Rows to search at once: enough to fill each path's matrix product, in bounded memory."""
    width = max(size * paths.n_lower, paths.model.sizes[0] // 2)
    copies = len(paths.model.symmetries) * paths.model.n_features
    return int(np.clip(min(2**20 // width, 2**22 // copies), 16, 16_384))


class _PathJob:
    """A row's candidates are all components, or the paths under its ``shortlist`` of summaries."""

    def __init__(self, paths: Paths, shortlist: int | None) -> None:
        self.paths, self.shortlist = paths, shortlist
        self.n_gaussians = paths.n_components * len(paths.model.diagonals)
        self.piece_rows = dense_rows(paths.n_components)
        if shortlist is not None:
            self.ranking: Any = Summaries(paths)
            self.piece_rows = _search_rows(paths, shortlist)

    def n_pieces(self, X: np.ndarray) -> int:
        return pieces_for_missing(X, self.n_gaussians)

    def _candidates(self, X: np.ndarray, margin: float) -> Candidates:
        if self.shortlist is None:
            return self.paths.all(X, margin)
        return self.paths.listed(X, self.ranking.rank(X, self.shortlist)[0], self.paths.n_lower)

    @cached_property
    def _gaussians(self) -> FlatModel:
        return component_gaussians(self.paths.model)

    def _incomplete(self, X: np.ndarray) -> Iterator[tuple[slice, IncompletePaths]]:
        each = self.n_gaussians * max(len(self.paths.slopes), X.shape[1])
        for span in spans(len(X), each, _INCOMPLETE_VALUES):
            yield span, IncompletePaths(X[span], self.paths, self._gaussians)


class Expectation(_PathJob):
    """The E-step. Coordinate ascent carries each row's component to the next pass."""

    def __init__(
        self,
        model: Layers,
        noise: np.ndarray,
        search: PathSearch,
        in_float32: bool,
        n_jobs: int | None = 1,
    ) -> None:
        search, paths = search.for_model(model), paths_of(model, in_float32, noise)
        super().__init__(paths, search.shortlist)
        self.is_soft, self.ascent = search.assignment == "soft", None
        self.floor = search.floor or (_SHORTLIST_FLOOR if search.shortlist else _SOFT_FLOOR)
        if search.assignment == "coordinate" and len(model.sizes) > 1:
            self.ascent = CoordinateAscent(paths, search.n_restarts)
            self.piece_rows = _search_rows(paths, 1)
        elif search.selection:
            self.ranking = GaussianSelection(self.ranking, n_jobs)
            # Enough to fill the panels of each cell. But arrays of 32 MB would get fresh pages.
            self.piece_rows = min(max(self.piece_rows, 2**20 // model.n_features), 15_360)
        is_exact = self.is_soft and self.floor == _SOFT_FLOOR
        self.is_dense = is_exact and model.is_plain and paths.count <= _FEW_GAUSSIANS
        self.block_rows = self.piece_rows if self.is_dense else max(8192, 16 * paths.count)
        self.max_entries = np.clip(paths.count * model.n_features**2, *_ENTRIES)

    def __call__(self, block: Block) -> tuple[PathStatistics, np.ndarray | None]:
        carried = None
        if self.ascent is not None:
            carried = np.zeros(len(block.X), np.min_scalar_type(self.paths.n_components))
        if not block.complete:
            return self._with_missing(block, None)[0], carried
        if self.is_dense:
            return self._dense(block, self.paths.all(block.X, 0.0).joint)[0], None
        parts = self._complete(block, carried)
        return sum(parts, next(parts)), carried

    def given(self, block: Block, evidence: np.ndarray) -> _WithPosteriors:
        """The statistics and each path's weighted posteriors, under its further log-likelihoods.

        Those are known for every path, so every path is tried: the exact form of each search.
        """
        if not block.complete:
            return self._with_missing(block, evidence)
        found = self.paths.all(block.X, np.inf)
        joint = _plus(found.joint, evidence)
        if self.is_dense:
            return self._dense(block, joint)
        entries, scores = self._assign(found._replace(joint=joint))
        posteriors, paths = np.zeros(evidence.shape), entries.components % self.paths.count
        np.add.at(posteriors, (paths, entries.rows), entries.weights)
        posteriors *= 1.0 if block.weights is None else block.weights
        return self._statistics(block, entries, block.total(scores)), posteriors

    def _dense(self, block: Block, joint: np.ndarray) -> _WithPosteriors:
        """Few paths share most rows, so to list their posteriors would cost more than the sums."""
        posteriors, scores = softmax(joint, floor=np.log(_SOFT_FLOOR))
        posteriors *= 1.0 if block.weights is None else block.weights
        moments = weighted_moments(block.X, posteriors, diagonal=False)
        counts = moments.weights[None].copy()
        by_top = counts.reshape(-1, self.paths.n_lower).sum(axis=1, keepdims=True)
        return PathStatistics(moments, by_top, np.zeros(1), counts, block.total(scores)), posteriors

    def _complete(self, block: Block, carried: np.ndarray | None) -> Iterator[PathStatistics]:
        """Search in pieces, and take the sums over as many of them at once as memory allows."""
        n, pending = len(block.X), []
        scores = np.empty(n)
        pieces = math.ceil(n / self.piece_rows)
        margin = max(-np.log(self.floor), _FLOAT32_MARGIN) if self.is_soft else 0.0
        for piece in range(pieces):
            span = slice(n * piece // pieces, n * (piece + 1) // pieces)
            X, warm = block.X[span], None if block.carried is None else block.carried[span]
            found = self.ascent(X, warm) if self.ascent else self._candidates(X, margin)
            entries, scores[span] = self._assign(found)
            pending.append(entries._replace(rows=entries.rows + span.start))
            if carried is not None:
                carried[span] = entries.components
            last = span.stop == n
            if last or sum(len(each.rows) for each in pending) > self.max_entries:
                joined = Entries(*map(np.concatenate, zip(*pending, strict=True)))
                yield self._statistics(block, joined, block.total(scores) if last else 0.0)
                pending = []

    def _with_missing(self, block: Block, evidence: np.ndarray | None) -> _WithPosteriors:
        """Rows with NaN try every component, so coordinate ascent is hard assignment here."""
        total: Any = None
        posteriors = None if evidence is None else np.empty(evidence.shape)
        for span, part in self._incomplete(block.X):
            if evidence is not None:
                part.joint = _plus(part.joint, part.rows.arrange(evidence[:, span].T).T)
            if self.is_soft:
                weights, scores = softmax(part.joint, floor=np.log(_SOFT_FLOOR))
            else:
                best, scores = part.joint.argmax(axis=0), part.joint.max(axis=0)
                weights = 1.0 * (best == np.arange(len(part.joint))[:, None])
            if block.weights is not None:
                given = part.rows.arrange(block.weights[span])
                weights, scores = weights * given, np.where(given > 0, scores, 0.0) * given
            by_path = weights.reshape(-1, self.paths.count, weights.shape[1])
            if posteriors is not None:
                posteriors[:, span] = part.rows.restore(by_path.sum(axis=0))
            more = PathStatistics(*part.sums(weights), by_path.sum(axis=2), float(scores.sum()))
            total = more if total is None else total + more
        return total, posteriors

    def _assign(self, found: Candidates) -> tuple[Entries, np.ndarray]:
        """The posteriors that are worth keeping, and the score of each row."""
        n = found.joint.shape[1]
        if not self.is_soft:
            components, distances, joint = found.best().reshaped(n)
            return Entries(np.arange(n), components, distances, np.ones(n)), joint
        posteriors, scores = softmax(found.joint, may_round=self.shortlist is not None)
        floor = min(self.floor, 0.5 / len(posteriors))  # Each row must keep its best.
        places, rows = np.divmod(np.flatnonzero(posteriors > floor), n)
        weights = posteriors[places, rows].astype(np.float64)
        weights /= np.bincount(rows, weights)[rows]
        entries = Entries(
            rows, found.components[places, rows], found.distances[places, rows], weights
        )
        return entries, scores

    def _statistics(self, block: Block, entries: Entries, objective: float) -> PathStatistics:
        if block.weights is not None:
            entries = entries._replace(weights=entries.weights * block.weights[entries.rows])
        counts = np.bincount(entries.components, entries.weights, self.paths.n_components)
        sums = self.paths.sums(block.X, entries)
        return PathStatistics(*sums, counts.reshape(-1, self.paths.count), objective)


class Scoring(_PathJob, Scorer):
    def __init__(
        self,
        model: Layers,
        in_float32: bool,
        output: str,
        label_layer: int | None,
        shortlist: int | None,
    ) -> None:
        super().__init__(paths_of(model, in_float32), shortlist)
        self.output, self.label_layer, self.block_rows = output, label_layer, self.piece_rows

    def joint(self, block: Block) -> np.ndarray:
        joint = self._by_label(self._component_joint(block, np.inf).astype(np.float64, copy=False))
        is_single = joint.shape[0] == joint.shape[2] == 1
        return joint[0, :, 0] if is_single else logsumexp(joint, axis=(0, 2))

    def scores(self, block: Block) -> np.ndarray:
        joint = self._component_joint(block, _SCORE_MARGIN if self.paths.in_float32 else None)
        return softmax(joint, normalise=False, may_round=True)[1]

    def posteriors(self, block: Block) -> np.ndarray:
        return self._by_label(softmax(self._component_joint(block))[0]).sum(axis=(0, 2)).T

    def labels(self, block: Block) -> np.ndarray:
        return largest(self.posteriors(block).T)

    def best_paths(self, block: Block) -> np.ndarray:
        """The ``label_layer`` must be None."""
        return np.column_stack(np.unravel_index(self.labels(block), self.paths.model.sizes))

    def imputed(self, block: Block) -> np.ndarray:
        if block.complete:
            return block.X
        parts = (part for _, part in self._incomplete(block.X))
        return np.hstack([part.imputed() for part in parts]).T

    def _by_label(self, values: np.ndarray) -> np.ndarray:
        """Values for all components, with the labels along axis 1 and the rows along axis 3."""
        sizes, layer = self.paths.model.sizes, self.label_layer
        if layer is None:
            return values.reshape(-1, self.paths.count, 1, values.shape[1])
        return values.reshape(-1, sizes[layer], math.prod(sizes[layer + 1 :]), values.shape[1])

    def _component_joint(self, block: Block, margin: float | None = None) -> np.ndarray:
        if not block.complete:
            return np.hstack([p.rows.restore(p.joint) for _, p in self._incomplete(block.X)])
        margin = margin or (_FLOAT32_MARGIN if self.paths.in_float32 else _FLOAT64_MARGIN)
        return self._candidates(block.X, margin).joint
