"""The settings and the fitted attributes that the flat estimators share."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from deepmix._checks import check_amount, check_choice, check_integer, check_unchanged
from deepmix._engine.driver import Run
from deepmix._engine.progress import Lines, Progress
from deepmix._engine.rows import Block, JobFactory, Rows
from deepmix._gaussians import Gaussians
from deepmix._models.covariance.collapse import Collapse, find_collapse, rows_needed
from deepmix._models.covariance.parameters import check_size
from deepmix._models.covariance.prior import auto_strength, rounding_share
from deepmix._models.covariance.regularise import Regulariser, column_resolution
from deepmix._models.covariance.types import COVARIANCE_TYPES, CovarianceType
from deepmix._models.flat.attributes import read_components
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.start import METHODS, Starter
from deepmix._models.flat.steps import GaussianSteps, Given
from deepmix._models.start.sample import Start, sample_size
from deepmix._state import Fields
from deepmix.mixture._base import STREAM_HISTORY, Mixture
from deepmix.mixture._saved import FLAT_FIELDS, check_flat


class FlatMixture(Mixture):
    n_components: int
    # A model of release 0.1 lacks these settings, and trains on as it did.
    covariance_type: str = "full"
    prior_strength: float | str = 0.0
    init_params: str
    verbose_interval: int
    lower_bound_: float
    lower_bounds_: list[float]
    _covariance_type: str  # as fitted
    _prior_root: np.ndarray  # absent without a prior

    _steps_class: ClassVar[type[GaussianSteps]] = GaussianSteps
    _saved = FLAT_FIELDS
    _optional: ClassVar[tuple[str, ...]] = ("feature_names", "column_steps", "prior_root")

    @classmethod
    def _from(cls, model: FlatModel) -> Self:
        estimator = cls(len(model.weights), covariance_type=model.kind.name)  # type: ignore[call-arg]
        return estimator._become(model)

    def _become(self, model: Any) -> Self:
        """Be fitted, with no rows seen. The model weighs as 100 rows for each entry of a mean."""
        k, d = model.means.shape
        self._set_components(model)
        self.n_features_in_, self._weight_seen = d, 100.0 * k * (d + 1)
        self.converged_, self.n_iter_ = True, 0
        self.lower_bound_, self.lower_bounds_ = -np.inf, []
        return self

    def _kind(self) -> CovarianceType:
        """The covariance type that the settings ask for."""
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        return COVARIANCE_TYPES[self.covariance_type]

    def __deepmix_gaussians__(self) -> Gaussians:
        model, names = self._components(), tuple(getattr(self, "feature_names_in_", ()))
        covariances = model.each(model.covariances)
        return Gaussians.listed(model.weights, model.means, covariances, names=names)

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self._set_components(self._components())  # The precisions follow from the covariances.

    def _check_state(self, fields: Fields) -> None:
        check_flat(fields, COVARIANCE_TYPES)

    def _given(self, n_features: int) -> Given:
        return Given()

    def _fixed(self) -> frozenset[str]:
        return frozenset()

    def _check_settings(self) -> None:
        super()._check_settings()
        check_integer("n_components", self.n_components, 1)
        check_integer("verbose_interval", self.verbose_interval, 1)
        check_amount("prior_strength", self.prior_strength, ["auto"])
        check_choice("init_params", self.init_params, METHODS)

    def _n_nodes(self) -> int:
        return int(self.n_components)

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def _progress(self) -> Progress:
        return Lines(self.verbose > 1, self.verbose_interval)

    def _last_objective(self) -> float:
        return self.lower_bound_

    def _em_steps(self, rows: Rows, resumed: Any) -> GaussianSteps:
        size = sample_size(self._n_nodes(), rows.n_features)
        rng = check_random_state(self.random_state)
        seed = rng.randint(2**31) if rows.n_rows > size else 0
        block = rows.sample(size, np.random.default_rng(seed))
        if resumed is None:
            self._resolution = column_resolution(block.X)
            if hasattr(self, "_prior_root"):
                del self._prior_root
        return self._steps_of(rows, block, rng, resumed)

    def _begin(self, table: Any, start: Start) -> Run:
        """A run of EM on a `Table` from this start, for a caller that takes the iterations itself
        and hands the run to `_record`. The estimator must be unfitted, with sound settings."""
        self.n_features_in_, self._weight_seen = table.rows.n_features, table.weight
        self._resolution = table.resolution
        if table.names is not None:
            self.feature_names_in_ = table.names
        steps = self._steps_of(table.rows, table.block, table.rng, None)
        return Run(steps, steps.from_start(start))

    def _steps_of(
        self, rows: Rows, block: Block, rng: np.random.RandomState, resumed: Any
    ) -> GaussianSteps:
        """EM on these rows, whose starts come from a ``block`` of them."""
        k = self._n_nodes()
        check_size(self._kind(), k, rows.n_features)
        strength = self._strength(rows.row_weight)
        rounding = rounding_share(strength, k, self._weight_seen)
        regulariser = Regulariser(self.reg_covar, self._resolution, rounding)
        starter = Starter(block, k, self._kind(), regulariser, self.init_params, rng)
        given, root = self._given(rows.n_features), getattr(self, "_prior_root", None)
        prior = strength, root, self._weight_seen
        steps = self._steps_class(rows, regulariser, starter, given, self._fixed(), *prior)
        if steps.strength and root is None and resumed is not None:
            steps.set_prior(resumed, resumed.each(resumed.covariances), resumed.weights * prior[2])
        return steps

    def _strength(self, row_weight: float) -> float:
        """That of the prior."""
        if "covariances" in self._fixed():
            return 0.0
        if not isinstance(self.prior_strength, str):
            return float(self.prior_strength)
        if not isinstance(self.reg_covar, str):
            return 0.0
        sizes = self._n_nodes(), self._n_columns()
        return auto_strength(self._kind(), *sizes, self._weight_seen, row_weight)

    def _rescaled(self, resumed: Any, factors: np.ndarray, shifts: np.ndarray) -> Any:
        if hasattr(self, "_prior_root"):
            self._prior_root = (self._prior_root.T * factors).T
        return (
            resumed.rescaled(factors, shifts)
            if hasattr(resumed, "rescaled") and not self._fixed()
            else resumed
        )

    def _resumed(self) -> FlatModel:
        if not hasattr(self, "_weight_seen"):
            raise ValueError(
                "Attributes that were set by hand can score, but not train on. Build the model "
                "with GaussianMixture.from_parameters, or give them as starting values."
            )
        model = self._components()
        check_unchanged(
            n_components=(len(model.weights), self.n_components),
            covariance_type=(model.kind.name, self._kind().name),
        )
        if not self._fixed():
            return model
        given = self._given(model.means.shape[1])
        model = replace(model, **{name: getattr(given, name) for name in self._fixed()})
        return model.with_covariances(model.covariances)

    def _adopt(self, run: Run, continues_stream: bool) -> None:
        self._set_components(run.model)
        if (root := getattr(run.steps, "prior_root", None)) is not None:
            self._prior_root = root
        earlier = self.lower_bounds_[1 - STREAM_HISTORY :] if continues_stream else []
        self.lower_bounds_ = earlier + [iteration.objective for iteration in run.iterations]
        self.lower_bound_ = run.objective

    def _set_components(self, model: FlatModel) -> None:
        self._covariance_type = model.kind.name
        self.weights_, self.means_ = model.weights, np.ascontiguousarray(model.means)
        self.covariances_ = np.array(model.covariances, order="C", copy=None)
        self.precisions_cholesky_ = np.array(model.factors, order="C", copy=None)
        self.precisions_ = model.kind.square(model.factors)

    def _components(self) -> FlatModel:
        names = dict.fromkeys([getattr(self, "_covariance_type", None), str(self.covariance_type)])
        kinds = [COVARIANCE_TYPES[name] for name in names if name in COVARIANCE_TYPES]
        return read_components(self, kinds or [self._kind()])

    def _job(self, rows: Rows, output: str) -> JobFactory:
        return self._job_of(self._components(), rows.in_float32, output)

    def _job_of(self, model: Any, in_float32: bool, output: str) -> JobFactory:
        return partial(self._steps_class.job, model, in_float32, output)

    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        return self._components().sample(n, rng)

    def _n_columns(self) -> int:
        return getattr(self, "n_features_in_", None) or self._components().means.shape[1]

    def _n_parameters(self) -> int:
        model = self._components()
        k, d = model.means.shape
        held = {"weights": k - 1, "means": k * d, "covariances": model.kind.n_parameters(k, d)}
        return model.n_parameters() - sum(held[name] for name in self._fixed())

    def _collapse(self, row_weight: float = 1.0) -> list[Collapse]:
        if "covariances" in self._fixed():
            return []
        (k, d), kind = self.means_.shape, self._kind()
        return find_collapse(
            Regulariser(self.reg_covar, self._resolution),
            self.weights_[:, None] * self._weight_seen / row_weight,
            self.means_,
            kind.variances(self.covariances_, k, d),
            rows_needed(kind, d),
            has_prior=self._strength(1.0) > 0,
            names=getattr(self, "feature_names_in_", ()),
        )
