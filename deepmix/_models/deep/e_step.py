"""The E-step and the scoring of a Deep GMM, on blocks of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from deepmix._engine.moments import Additive
from deepmix._engine.posteriors import softmax
from deepmix._engine.rows import Block, pieces_for_missing
from deepmix._engine.scoring import Scorer
from deepmix._models.deep.diagonals.paths import DiagonalPaths
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.paths import Candidates, Entries, Paths, dense_rows
from deepmix._models.deep.searches.ascent import CoordinateAscent
from deepmix._models.deep.searches.beam import Shortlist
from deepmix._models.flat.model import FlatModel

if TYPE_CHECKING:
    from deepmix._models.deep.missing import IncompletePaths

# Nats below a row's best component, past which a term is lost in the rounding of each type.
_FLOAT64_MARGIN, _FLOAT32_MARGIN = 32.0, 17.0
_SCORE_MARGIN = 8.0  # The same for the sum of the terms, in float32.
_SHORTLIST_FLOOR = 0.01  # Posteriors that a shortlisted E-step drops.
_SOFT_FLOOR = 1e-13
_ENTRIES = 2**16, 2**20  # the least and the most that are gathered before they are summed

# These are for assignment="auto".
_FEW_GAUSSIANS = 128  # So many are fitted exactly.
_AUTO_FLOOR = 1e-4  # Past them, smaller posteriors are dropped.
_AUTO_WORK = 2**18  # multiply-adds for a row
_LEAST_SHORTLIST = 8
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


_Part = tuple[PathStatistics, Any]  # of some rows, with their paths' posteriors if those are wanted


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


def _cell_rows(paths: Paths, size: int) -> int:
    """The same with Gaussian selection: enough to fill the panels of each cell."""
    rows = max(_search_rows(paths, size), 2**20 // paths.model.n_features)
    return min(rows, 15_360)  # Arrays of 32 MB would get fresh pages.


class _PathJob:
    paths: Paths

    def n_pieces(self, X: np.ndarray) -> int:
        return pieces_for_missing(X, self.paths.n_components * len(self.paths.model.diagonals))

    @cached_property
    def _gaussians(self) -> FlatModel:
        from deepmix._models.deep.missing import component_gaussians

        return component_gaussians(self.paths.model)

    def _incomplete(self, X: np.ndarray) -> Iterator[tuple[slice, "IncompletePaths"]]:
        from deepmix._models.deep.missing import IncompletePaths, pieces

        for span in pieces(X, self.paths):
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
        search = search.for_model(model)
        self.paths, self.search = paths_of(model, in_float32, noise), search
        self.ascent, self.shortlist = None, None
        self.floor = search.floor or (_SHORTLIST_FLOOR if search.shortlist else _SOFT_FLOOR)
        self.piece_rows = dense_rows(self.paths.n_components)
        if search.assignment == "coordinate" and len(model.sizes) > 1:
            self.ascent = CoordinateAscent(self.paths, search.n_restarts)
            self.piece_rows = _search_rows(self.paths, 1)
        elif search.shortlist is not None:
            self.shortlist = Shortlist(self.paths, search.shortlist)
            self.piece_rows = _search_rows(self.paths, search.shortlist)
            if search.selection:
                self.shortlist.select(n_jobs)
                self.piece_rows = _cell_rows(self.paths, search.shortlist)
        self.block_rows = max(8192, 16 * self.paths.count)
        self.max_entries = np.clip(self.paths.count * model.n_features**2, *_ENTRIES)

    def __call__(self, block: Block) -> tuple[PathStatistics, np.ndarray | None]:
        carried = None
        if self.ascent is not None:
            carried = np.zeros(len(block.X), np.min_scalar_type(self.paths.n_components))
        if block.complete:
            parts = self._complete(block, carried)
        else:
            parts = (statistics for statistics, _ in self._with_missing(block, None))
        return sum(parts, next(parts)), carried

    def given(self, block: Block, evidence: np.ndarray) -> tuple[PathStatistics, np.ndarray]:
        """The statistics and each path's weighted posteriors, under its further log-likelihoods.

        Those are known for every path, so every path is tried: the exact form of each search.
        """
        if block.complete:
            return self._with_evidence(block, evidence)
        parts = self._with_missing(block, evidence)
        total, first = next(parts)
        posteriors = [first]
        for statistics, more in parts:
            total += statistics
            posteriors.append(more)
        return total, np.hstack(posteriors)

    def _complete(self, block: Block, carried: np.ndarray | None) -> Iterator[PathStatistics]:
        """Search in pieces, and take the sums over as many of them at once as memory allows."""
        n, pending = len(block.X), []
        scores = np.empty(n)
        pieces = math.ceil(n / self.piece_rows)
        for piece in range(pieces):
            span = slice(n * piece // pieces, n * (piece + 1) // pieces)
            warm = None if block.carried is None else block.carried[span]
            entries, scores[span] = self._assign(self._candidates(block.X[span], warm))
            pending.append(entries._replace(rows=entries.rows + span.start))
            if carried is not None:
                carried[span] = entries.components
            last = span.stop == n
            if last or sum(len(each.rows) for each in pending) > self.max_entries:
                joined = Entries(*map(np.concatenate, zip(*pending, strict=True)))
                yield self._statistics(block, joined, block.total(scores) if last else 0.0)
                pending = []

    def _with_evidence(self, block: Block, evidence: np.ndarray) -> _Part:
        found = self.paths.all(block.X, np.inf)
        entries, scores = self._assign(found._replace(joint=_plus(found.joint, evidence)))
        posteriors, paths = np.zeros(evidence.shape), entries.components % self.paths.count
        np.add.at(posteriors, (paths, entries.rows), entries.weights)
        posteriors *= 1.0 if block.weights is None else block.weights
        return self._statistics(block, entries, block.total(scores)), posteriors

    def _with_missing(self, block: Block, evidence: np.ndarray | None) -> Iterator[_Part]:
        """Rows with NaN try every component, so coordinate ascent is hard assignment here."""
        for span, part in self._incomplete(block.X):
            if evidence is not None:
                part.joint = _plus(part.joint, part.rows.arrange(evidence[:, span].T).T)
            if self.search.assignment == "soft":
                weights, scores = softmax(part.joint, floor=np.log(_SOFT_FLOOR))
            else:
                best, scores = part.joint.argmax(axis=0), part.joint.max(axis=0)
                weights = 1.0 * (best == np.arange(len(part.joint))[:, None])
            if block.weights is not None:
                given = part.rows.arrange(block.weights[span])
                weights, scores = weights * given, np.where(given > 0, scores, 0.0) * given
            by_path = weights.reshape(-1, self.paths.count, weights.shape[1])
            posteriors = None if evidence is None else part.rows.restore(by_path.sum(axis=0))
            counts = by_path.sum(axis=2)
            yield PathStatistics(*part.sums(weights), counts, float(scores.sum())), posteriors

    def _candidates(self, X: np.ndarray, warm: np.ndarray | None) -> Candidates:
        if self.ascent is not None:
            return self.ascent(X, warm)
        if self.shortlist is not None:
            return self.shortlist(X)
        margin = max(-np.log(self.floor), _FLOAT32_MARGIN)
        return self.paths.all(X, margin if self.search.assignment == "soft" else 0.0)

    def _assign(self, found: Candidates) -> tuple[Entries, np.ndarray]:
        """The posteriors that are worth keeping, and the score of each row."""
        n = found.joint.shape[1]
        if self.search.assignment != "soft":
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
        self.paths, self.output = paths_of(model, in_float32), output
        self.label_layer, self.shortlist = label_layer, None
        self.block_rows = dense_rows(self.paths.n_components)
        if shortlist is not None:
            self.shortlist = Shortlist(self.paths, shortlist)
            self.block_rows = _search_rows(self.paths, shortlist)

    def joint(self, block: Block) -> np.ndarray:
        joint = self._component_joint(block, np.inf).astype(np.float64, copy=False)
        return logsumexp(self._by_label(joint), axis=(0, 2))

    def scores(self, block: Block) -> np.ndarray:
        joint = self._component_joint(block, _SCORE_MARGIN if self.paths.in_float32 else None)
        return softmax(joint, normalise=False, may_round=True)[1]

    def posteriors(self, block: Block) -> np.ndarray:
        return self._by_label(softmax(self._component_joint(block))[0]).sum(axis=(0, 2)).T

    def labels(self, block: Block) -> np.ndarray:
        return self.posteriors(block).argmax(axis=1)

    def best_paths(self, block: Block) -> np.ndarray:
        posteriors = softmax(self._component_joint(block))[0].reshape(
            -1, self.paths.count, len(block.X)
        )
        best = posteriors.sum(axis=0).argmax(axis=0)
        return np.column_stack(np.unravel_index(best, self.paths.model.sizes))

    def imputed(self, block: Block) -> np.ndarray:
        if block.complete:
            return block.X
        parts = (part for _, part in self._incomplete(block.X))
        return np.hstack([part.imputed() for part in parts]).T

    def _by_label(self, values: np.ndarray) -> np.ndarray:
        """Values for all components, with the labels along axis 1 and the rows along axis 3."""
        sizes, layer = self.paths.model.sizes, self.label_layer
        shape = (
            (self.paths.count, 1)
            if layer is None
            else (sizes[layer], math.prod(sizes[layer + 1 :]))
        )
        return values.reshape(-1, *shape, values.shape[1])

    def _component_joint(self, block: Block, margin: float | None = None) -> np.ndarray:
        if not block.complete:
            return np.hstack([p.rows.restore(p.joint) for _, p in self._incomplete(block.X)])
        if self.shortlist is not None:
            return self.shortlist(block.X).joint
        margin = margin or (_FLOAT32_MARGIN if self.paths.in_float32 else _FLOAT64_MARGIN)
        return self.paths.all(block.X, margin).joint
