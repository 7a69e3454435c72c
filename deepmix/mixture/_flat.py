"""The EM loop and the fitted attributes that the flat estimators share."""

import time
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from sklearn.utils import check_random_state

from deepmix._checks import check_choice, check_integer
from deepmix._gaussians import Gaussians
from deepmix._state import Fields
from deepmix.mixture._base import Mixture
from deepmix.mixture._components import Components
from deepmix.mixture._covariance import COVARIANCE_TYPES, CovarianceType
from deepmix.mixture._flat_start import METHODS, Given, Starter
from deepmix.mixture._flat_steps import FlatJob, Statistics, maximise
from deepmix.mixture._moments import diagonals
from deepmix.mixture._regularise import Regulariser, column_steps
from deepmix.mixture._rows import Plan, Rows
from deepmix.mixture._saved import FLAT_FIELDS, check_flat
from deepmix.mixture._start import sample_size, without_gaps

_PLATEAU = 0.5  # Nats a row: a fit that gains less over one Gaussian may be stuck on it.


@dataclass
class _Run:
    model: Components
    bound: float = -np.inf
    bounds: list[float] = field(default_factory=list)
    converged: bool = False


class FlatMixture(Mixture):
    n_components: int
    init_params: str
    verbose_interval: int
    lower_bound_: float
    lower_bounds_: list[float]
    n_iter_: int
    _covariance_type: str  # as fitted

    _starting_dof: float | None = None
    _saved = FLAT_FIELDS
    _optional = ("feature_names", "column_steps")

    def __deepmix_gaussians__(self) -> Gaussians:
        model, names = self._components(), tuple(getattr(self, "feature_names_in_", ()))
        covariances = model.each(model.covariances)
        return Gaussians.listed(model.weights, model.means, covariances, dof=model.dof, names=names)

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self._adopt(self._components())  # The precisions follow from the covariances.

    def _check_state(self, fields: Fields) -> None:
        check_flat(fields, COVARIANCE_TYPES)

    @abstractmethod
    def _kind(self) -> CovarianceType:
        """The covariance type that the settings ask for."""

    def _given(self, n_features: int) -> Given:
        return Given()

    def _fixed(self) -> frozenset[str]:
        return frozenset()

    def _check_settings(self) -> None:
        super()._check_settings()
        check_integer("n_components", self.n_components, 1)
        check_integer("verbose_interval", self.verbose_interval, 1)
        check_choice("init_params", self.init_params, METHODS)

    def _n_nodes(self) -> int:
        return self.n_components

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def _fit(self, rows: Rows, warm: bool) -> None:
        rng = check_random_state(self.random_state)
        starter, given = self._starter(rows, rng), self._given(rows.n_features)
        best: _Run | None = None
        for index in range(1 if warm else self.n_init):
            if self.verbose:
                print(f"Initialization {index}")
            if warm:
                run = _Run(self._resumed(given), self.lower_bound_)
            else:
                run = _Run(starter.start(self.init_params, given, rng))
            own_start = self.init_params == "auto" and given.means is None and not warm
            self._iterate(run, rows, starter, None if own_start else given, rng)
            if best is None or run.bound > best.bound:
                best = run
        assert best is not None
        self._adopt(best.model)
        self.converged_, self.n_iter_ = best.converged, len(best.bounds)
        self.lower_bound_, self.lower_bounds_ = best.bound, best.bounds

    def _iterate(
        self,
        run: _Run,
        rows: Rows,
        starter: Starter,
        given: Given | None,
        rng: np.random.RandomState,
    ) -> None:
        """Run EM. With ``given``, a stall near one Gaussian may restart once, from "auto"."""
        began = time.perf_counter()
        for iteration in range(1, self.max_iter + 1):
            statistics, bound = _expect(rows, run.model)
            run.model = maximise(statistics, run.model, starter.regulariser, self._fixed())
            change, run.bound = bound - run.bound, bound
            run.bounds.append(bound)
            if self.verbose and iteration % self.verbose_interval == 0:
                detail = f"\t time {time.perf_counter() - began:.3f}s\t change {change:.5f}"
                print(f"  Iteration {iteration}{detail if self.verbose > 1 else ''}")
            if abs(change) < self.tol:
                better = given and self._escape(run, statistics, rows, starter, given, rng)
                if not better:
                    run.converged = True
                    break
                run.model, given = better, None
        if self.verbose:
            detail = f" Lower bound {run.bound:.5f}." if self.verbose > 1 else ""
            print(f"Initialization {'converged' if run.converged else 'did not converge'}.{detail}")

    def _escape(
        self,
        run: _Run,
        statistics: Statistics,
        rows: Rows,
        starter: Starter,
        given: Given,
        rng: np.random.RandomState,
    ) -> Components | None:
        """A start that clearly beats a fit which has stalled close to a single Gaussian."""
        if starter.k == 1 or "means" in self._fixed():
            return None
        whole, kind = statistics.moments.pooled(), starter.kind
        free = whole.scatter / whole.weights[0]
        diagonals(free)[...] *= 1 + 1e-9
        variances = diagonals(run.model.each(run.model.covariances))
        noise = starter.regulariser.amount(run.model.weights, run.model.means, variances)
        kind.regularise(free, noise)
        one = Components.of(kind, np.ones(1), whole.means, kind.constrain(free, np.ones(1)))
        gain = run.bound - _expect(rows, one)[1]
        if gain > _PLATEAU:
            return None
        held = Given(**{name: getattr(given, name) for name in self._fixed()})
        other = starter.start("auto", held, rng)
        return other if _expect(rows, other)[1] > run.bound + max(gain, 0.05) else None

    def _step(self, rows: Rows, warm: bool, step: float) -> None:
        given = self._given(rows.n_features)
        rng = check_random_state(self.random_state)
        if warm:
            model, bounds = self._resumed(given), self.lower_bounds_
            if not hasattr(self, "_steps"):  # The model came from parameters, not from rows.
                self._steps = column_steps(rows.sample(20_000, np.random.default_rng(0)).X)
        else:
            model, bounds = self._starter(rows, rng).start(self.init_params, given, rng), []
            step = 1.0
        statistics, bound = _expect(rows, model)
        regulariser = Regulariser(self.reg_covar, self._steps)
        self._adopt(maximise(statistics, model, regulariser, self._fixed(), step))
        self.lower_bound_, self.lower_bounds_ = bound, [*bounds, bound]
        self.converged_, self.n_iter_ = False, len(self.lower_bounds_)

    def _starter(self, rows: Rows, rng: np.random.RandomState) -> Starter:
        k, size = self.n_components, sample_size(self.n_components, rows.n_features)
        seed = rng.randint(2**31) if rows.n_rows > size else 0
        sample = rows.sample(size, np.random.default_rng(seed))
        self._steps = column_steps(sample.X)
        regulariser = Regulariser(self.reg_covar, self._steps)
        return Starter(*without_gaps(sample, k), k, self._kind(), regulariser, self._starting_dof)

    def _resumed(self, given: Given) -> Components:
        """The fitted model, under the present settings."""
        model = self._components()
        for name, was, now in [
            ("n_components", len(model.weights), self.n_components),
            ("covariance_type", model.kind.name, self._kind().name),
        ]:
            if was != now:
                raise ValueError(
                    f"{name} changed from {was!r} to {now!r}, so the fitted model cannot go on "
                    "training. Set it back, or call fit with warm_start=False."
                )
        if not self._fixed():
            return model
        model = replace(model, **{name: getattr(given, name) for name in self._fixed()})
        return Components.of(model.kind, model.weights, model.means, model.covariances, model.dof)

    def _adopt(self, model: Components) -> None:
        self._covariance_type = model.kind.name
        self.weights_, self.means_ = model.weights, np.ascontiguousarray(model.means)
        self.covariances_ = np.ascontiguousarray(model.covariances)
        self.precisions_cholesky_ = np.ascontiguousarray(model.factors)
        self.precisions_ = model.kind.square(model.factors)
        if model.dof is not None:
            self.dof_ = model.dof

    def _components(self) -> Components:
        kind = COVARIANCE_TYPES[getattr(self, "_covariance_type", None) or self._kind().name]
        arrays = (self.weights_, self.means_, self.covariances_)
        weights, means, covariances = (np.asarray(a, dtype=np.float64) for a in arrays)
        return Components.of(kind, weights, means, covariances, getattr(self, "dof_", None))

    def _plan(self, rows: Rows, output: str) -> Plan:
        return partial(FlatJob, self._components(), rows.single, output)

    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        return self._components().sample(n, rng)

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        held = {"weights": k - 1, "means": k * d, "covariances": self._kind().n_parameters(k, d)}
        return self._components().n_parameters() - sum(held[name] for name in self._fixed())

    def _warn_of_collapse(self) -> None:
        if "covariances" not in self._fixed():
            variances = self._kind().variances(self.covariances_, *self.means_.shape)
            regulariser = Regulariser(self.reg_covar, self._steps)
            regulariser.warn_of_collapse(self.weights_, self.means_, variances)


def _expect(rows: Rows, model: Components) -> tuple[Statistics, float]:
    """The statistics, and the mean log-likelihood."""
    statistics = rows.total(partial(FlatJob, model, rows.single, "statistics"))[0]
    if not np.isfinite(statistics.log_likelihood):
        raise ValueError(
            "Some rows have zero density under every component. Rescale X, raise reg_covar, or "
            "start closer to the data."
        )
    return statistics, float(statistics.log_likelihood / statistics.counts.sum())
