"""EM for a flat Gaussian mixture."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from deepmix._engine.acceleration import Coordinates
from deepmix._engine.driver import Expected
from deepmix._engine.moments import Moments, diagonals, per_component
from deepmix._engine.rows import Rows
from deepmix._models.covariance.collapse import Collapse, find_collapse, rows_needed
from deepmix._models.covariance.prior import CovariancePrior, scaled_sizes, typical_root
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.flat.coordinates import GaussianCoordinates
from deepmix._models.flat.e_step import GaussianJob, Statistics, is_worth_listing
from deepmix._models.flat.model import FlatModel
from deepmix._models.mixed.categories import expected_sums
from deepmix._models.start.sample import Start
from deepmix._models.steps import MixtureSteps
from deepmix._spans import TIGHT, spans

_PLATEAU = 0.5  # Nats a row: a fit that gains less over one Gaussian may be stuck on it.


@dataclass(frozen=True)
class Given:
    """The starting values that the user gave."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None


@dataclass
class GaussianSteps(MixtureSteps[FlatModel]):
    rows: Rows
    regulariser: Regulariser
    starter: Any  # a `FlatStarter`, or None where EM only goes on from a model
    given: Given = Given()
    fixed: frozenset[str] = frozenset()  # the parameters that stay as given
    strength: float = 0.0  # of the prior
    prior_root: np.ndarray | None = None  # The first E-step sets it, for all starts.
    weight_seen: float = 0.0  # The prior counts once among all the rows of a stream.

    sparse = True
    job: ClassVar[type[GaussianJob]] = GaussianJob

    def __post_init__(self) -> None:
        self.may_escape = self.starter is not None
        self._last_prior: CovariancePrior | None = None
        self._last_sizes: tuple[FlatModel, np.ndarray, np.ndarray, float] | None = None

    def start(self) -> FlatModel:
        self.may_escape = self.starter.method != "auto" or self.given.means is not None
        return self.from_gaussians(self.starter.start(self.given))

    def from_start(self, start: Start) -> FlatModel:
        self.may_escape = False
        moments = start.moments(self.starter.kind.diagonal)
        return self.from_gaussians(self.starter.from_moments(moments, self.given, start.sample))

    def from_gaussians(self, start: FlatModel) -> FlatModel:
        return start

    def expect(self, model: FlatModel, carried: Any = None, categories: Any = None) -> Expected:
        sparse = categories is None and is_worth_listing(self.rows, model)
        job = partial(self.job, model, self.rows.in_float32, "listing" if sparse else "statistics")
        statistics, level_counts, carried = expected_sums(self.rows, job, categories, carried)
        if not np.isfinite(statistics.log_likelihood):
            raise ValueError(
                "Some rows have zero density under every component. Rescale X, raise reg_covar, or "
                "start closer to the data."
            )
        weight = statistics.counts.sum()
        objective = statistics.log_likelihood / weight
        if self.strength:
            if self.prior_root is None:
                self.set_prior(model, _spreads(statistics.moments), statistics.counts)
            objective -= self._prior_terms(model)[2] / (self.weight_seen or weight)
        return Expected(statistics, float(objective), carried, level_counts)

    def maximise(self, model: FlatModel, statistics: Statistics, step_size: float) -> FlatModel:
        """Below 1, ``step_size`` mixes the statistics with those that the model itself expects:
        stepwise EM with no state but the model. That holds the rest of the noise and the prior."""
        moments, batch = statistics.moments, statistics.counts.sum()
        variances = diagonals(moments.scatter) / _positive(moments.weights)[:, None]
        noise = self.regulariser.amount(statistics.counts, moments.means, variances)
        if step_size < 1:
            statistics += self._expected_of(model, batch * (1 - step_size) / step_size)
        return self._update(model, statistics, step_size * noise, step_size * self.strength)

    def coordinates(self) -> Coordinates | None:
        return GaussianCoordinates(self.fixed, self.regulariser)

    def escape(self, model: FlatModel, expected: Expected) -> FlatModel | None:
        """Our own start, if it clearly beats a fit that has stalled close to a single Gaussian."""
        if not self.may_escape or len(model.weights) == 1 or "means" in self.fixed:
            return None
        if np.isnan(self.starter.block.X).all(axis=0).any():  # No start can be made from these.
            return None
        whole, kind = expected.statistics.moments.pooled(), model.kind
        free = whole.scatter / whole.weights[0]
        diagonals(free)[...] *= 1 + 1e-9
        kind.regularise(
            free, self.regulariser.amount(model.weights, model.means, model.variances())
        )
        one = FlatModel.of(kind, np.ones(1), whole.means, kind.constrain(free, np.ones(1)))
        gain = expected.objective - self.expect(self.from_gaussians(one)).objective
        if gain > _PLATEAU:
            return None
        held = Given(**{name: getattr(self.given, name) for name in self.fixed})
        other = self.from_gaussians(
            replace(self.starter, method="auto", n_partitions=0).start(held)
        )
        if self.expect(other).objective <= expected.objective + max(gain, 0.05):
            return None
        self.prior_root = self._last_sizes = None  # It had the shape of the plateau.
        return other

    def collapse(self, model: FlatModel, names: Any = ()) -> list[Collapse]:
        if "covariances" in self.fixed:
            return []
        counts = model.weights[:, None] * self.weight_seen / self.rows.row_weight
        needed = rows_needed(model.kind, self.rows.n_features)
        spreads = model.means, model.variances()
        return find_collapse(self.regulariser, counts, *spreads, needed, self.strength > 0, names)

    def n_parameters(self, model: FlatModel) -> int:
        return model.n_parameters(self.fixed)

    def set_prior(self, model: FlatModel, covariances: np.ndarray, counts: np.ndarray) -> None:
        """Take the prior's typical covariance from these, of so many rows each."""
        noise = Regulariser("auto", self.regulariser.resolution)
        amount = noise.amount(counts, model.means, diagonals(covariances))
        root = typical_root(covariances, counts / self.rows.row_weight, amount)
        if model.kind.spherical:
            root = np.full_like(root, np.sqrt((root**2).mean()))
        self.prior_root = root

    def _prior_terms(self, model: FlatModel) -> tuple[np.ndarray, np.ndarray, float]:
        """The prior's traces, sizes and penalty."""
        if self._last_sizes is None or self._last_sizes[0] is not model:
            prior, precisions = self._prior(), model.each(model.precisions)
            traces = prior.traces(precisions if precisions.strides[0] else precisions[:1])
            traces = traces.repeat(len(precisions) // len(traces))
            self._last_sizes = (model, traces, *prior.sizes_at(traces, -model.log_dets))
        return self._last_sizes[1:]

    def _prior(self) -> CovariancePrior:
        assert self.prior_root is not None
        last = self._last_prior
        if last is None or last.root is not self.prior_root or last.strength != self.strength:
            last = self._last_prior = CovariancePrior(self.strength, self.prior_root)
        return last

    def _update(
        self, old: FlatModel, statistics: Statistics, noise: np.ndarray, strength: float
    ) -> FlatModel:
        """The most probable parameters. A component with no rows keeps its place and shape."""
        moments, counts, fixed = statistics.moments, statistics.counts, self.fixed
        alive = has_rows(counts)
        weights, means, covariances = old.weights, old.means, old.covariances
        if "weights" not in fixed:
            weights = np.maximum(counts, 1e-18 * counts.sum())
            weights /= weights.sum()
        if "means" not in fixed:
            means = np.where(alive[:, None], moments.means, old.means)
        if "covariances" not in fixed:
            scatter = moments.about(means) if "means" in fixed else moments.scatter
            short = np.maximum(counts[:, None] * self.regulariser.floor - diagonals(scatter), 0)
            divisors = counts + strength if strength else np.where(alive, counts, 1.0)
            free = scatter / per_component(divisors, scatter)
            diagonals(free)[...] += short / divisors[:, None]
            old.kind.regularise(free, noise)
            if strength:
                self._lend(old, free, counts, strength)
                counts = divisors
            if not alive.all():
                free[~alive] = old.each(old.covariances)[~alive]
            covariances = old.kind.constrain(free, counts, old.covariances)
        return FlatModel.of(old.kind, weights, means, covariances)

    def _lend(self, old: FlatModel, free: np.ndarray, counts: np.ndarray, strength: float) -> None:
        """Add the prior's part to covariances that hold the rows' part."""
        (k, d), totals = old.means.shape, counts + strength
        traces, sizes, _ = self._prior_terms(old)
        if old.kind.own_volumes and strength == self.strength:  # In a stream, C holds the prior.
            own = np.vecdot(old.each(old.precisions).reshape(k, -1), free.reshape(k, -1))
            sizes = scaled_sizes(traces / d, np.maximum(own, 0) * totals / d, counts, strength)
        shares, typical = per_component(strength * sizes / totals, free), self._prior().typical
        for part in spans(k, typical.size, TIGHT):
            free[part] += shares[part] * typical

    def _expected_of(self, model: FlatModel, n_rows: float) -> Statistics:
        """The statistics that the model expects of its own rows."""
        counts, covariances = n_rows * model.weights, model.each(model.covariances)
        moments = Moments(counts, model.means, covariances * per_component(counts, covariances))
        return Statistics(moments, counts, 0.0)


def has_rows(counts: np.ndarray) -> np.ndarray:
    return counts > 1e-15 * counts.sum()


def _spreads(moments: Moments) -> np.ndarray:
    return moments.scatter / per_component(_positive(moments.weights), moments.scatter)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, 1.0)
