"""The settings and the fitted attributes that the flat estimators share."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from deepmix._checks import check_amount, check_choice, check_integer, check_unchanged
from deepmix._engine.driver import Run
from deepmix._engine.progress import Printed, Progress
from deepmix._engine.rows import Rows
from deepmix._models.covariance.parameters import check_size
from deepmix._models.covariance.prior import auto_strength, rounding_share
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.covariance.types import COVARIANCE_TYPES, CovarianceType
from deepmix._models.flat.attributes import read_components
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.start import METHODS, FlatStarter
from deepmix._models.flat.steps import GaussianSteps, Given
from deepmix._models.start.sample import sample_size
from deepmix._models.steps import Resumed
from deepmix._models.table import Table
from deepmix._state import Fields
from deepmix.mixture._base import STREAM_HISTORY, Mixture
from deepmix.mixture._saved import FLAT_FIELDS, check_flat


class FlatMixture(Mixture):
    n_components: int
    covariance_type: str
    prior_strength: float | str
    init_params: str
    verbose_interval: int
    lower_bound_: float
    lower_bounds_: list[float]
    _covariance_type: str  # as fitted
    _prior_root: np.ndarray  # absent without a prior

    _steps_class: ClassVar[type[GaussianSteps]] = GaussianSteps
    _saved = FLAT_FIELDS
    _optional: ClassVar[tuple[str, ...]] = (*Mixture._optional, "column_steps", "prior_root")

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

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self._set_components(self._model())  # The precisions follow from the covariances.

    def _check_state(self, fields: Fields) -> None:
        check_flat(fields, COVARIANCE_TYPES)

    def _given(self, n_features: int) -> Given:
        return Given()

    def _fixed(self) -> frozenset[str]:
        return frozenset()

    def _prior_setting(self) -> float | str:
        return self.prior_strength

    def _check_settings(self) -> None:
        super()._check_settings()
        check_integer("n_components", self.n_components, 1)
        check_integer("verbose_interval", self.verbose_interval, 1)
        check_amount("prior_strength", self._prior_setting(), ["auto"])
        check_choice("init_params", self.init_params, METHODS)

    def _n_nodes(self) -> int:
        return int(self.n_components)

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def _progress(self) -> Progress:
        return Printed(self.verbose > 1, self.verbose_interval)

    def _last_objective(self) -> float:
        return self.lower_bound_

    def _table(self, rows: Rows) -> Table:
        table = super()._table(rows)
        sampled = rows.n_rows > sample_size(table.k, rows.n_features)
        return replace(table, seed=table.rng.randint(2**31)) if sampled else table

    def _steps(self, table: Table, resumed: Resumed | None) -> Any:
        rows, k, kind = table.rows, self._n_nodes(), self._kind()
        check_size(kind, k, rows.n_features)
        model, root, resolution, weight = resumed or Resumed(None, None, table.resolution)
        weight += table.weight
        strength = self._strength(rows, weight)
        regulariser = Regulariser(self.reg_covar, resolution, rounding_share(strength, k, weight))
        starter = FlatStarter(
            table.block, k, kind, regulariser, self.init_params, table.rng, lent=strength
        )
        given = self._given(rows.n_features), self._fixed()
        steps = self._steps_class(rows, regulariser, starter, *given, strength, root, weight)
        if strength and root is None and isinstance(model, FlatModel):
            steps.set_prior(model, model.each(model.covariances), model.weights * weight)
        return steps

    def _strength(self, rows: Rows, weight: float) -> float:
        """That of the prior, after rows of this weight in all."""
        if "covariances" in self._fixed():
            return 0.0
        if not isinstance(setting := self._prior_setting(), str):
            return float(setting)
        if not isinstance(self.reg_covar, str):
            return 0.0
        sizes = self._n_nodes(), rows.n_features
        return auto_strength(self._kind(), *sizes, weight, rows.row_weight)

    def _rescaled(self, resumed: Resumed, factors: np.ndarray, shifts: np.ndarray) -> Resumed:
        if resumed.prior is not None:
            resumed = resumed._replace(prior=(resumed.prior.T * factors).T)
        if self._fixed():
            return resumed
        return resumed._replace(model=resumed.model.rescaled(factors, shifts))

    def _resumed(self) -> tuple[Any, Any]:
        if not hasattr(self, "_weight_seen"):
            raise ValueError(
                "Attributes that were set by hand can score, but not train on. Build the model "
                "with GaussianMixture.from_parameters, or give them as starting values."
            )
        model = self._model()
        check_unchanged(
            n_components=(len(model.weights), self.n_components),
            covariance_type=(model.kind.name, self._kind().name),
        )
        if self._fixed():
            given = self._given(model.means.shape[1])
            model = replace(model, **{name: getattr(given, name) for name in self._fixed()})
            model = model.with_covariances(model.covariances)
        return model, getattr(self, "_prior_root", None)

    def _adopt(self, run: Run, continues_stream: bool) -> None:
        self._set_components(run.model)
        self.__dict__.pop("_prior_root", None)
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
        self.precisions_ = model.precisions

    def _model(self) -> FlatModel:
        names = dict.fromkeys([getattr(self, "_covariance_type", None), str(self.covariance_type)])
        kinds = [COVARIANCE_TYPES[name] for name in names if name in COVARIANCE_TYPES]
        return read_components(self, kinds or [self._kind()])

    def _n_columns(self) -> int:
        return getattr(self, "n_features_in_", None) or self._model().means.shape[1]

    def _n_parameters(self) -> int:
        fixed = self._fixed()
        return self._model().n_parameters(fixed) if fixed else super()._n_parameters()
