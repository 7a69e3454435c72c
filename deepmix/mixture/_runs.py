"""Between estimators and runs of EM, for code that fits many mixtures and keeps few.

A *template* is an unfitted Gaussian, Student-t, factor or deep mixture, which gives its settings
and is never changed. A search holds runs, whose models are values, and builds one estimator.
"""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run
from deepmix._models.flat.factors import Factors
from deepmix._models.flat.student import StudentModel
from deepmix._models.mixed.categories import Categories
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.steps import MixedSteps
from deepmix._models.start.sample import Start
from deepmix._models.table import Table
from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._factor import FactorMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._input import check_enough
from deepmix.mixture._student import StudentMixture

TEMPLATES = (GaussianMixture, StudentMixture, FactorMixture, DeepGaussianMixture)


def begin(template: Any, table: Table, start: Start) -> Run:
    """A run of a flat mixture from this start, which has taken no iteration yet."""
    steps = _with_categories(template._steps(table, None), table)
    return Run(steps, steps.from_start(start), template._limits())


def run_whole(template: Any, table: Table, deadline: float = np.inf) -> Run:
    """The run that the template's own ``fit`` would keep, from its own starts and seed."""
    template._check_settings()
    check_enough(table.rows, max(2, template._n_nodes()))
    own = template._table(table.rows)
    if table.n_levels:
        seed = int(check_random_state(template.random_state).randint(2**31))
        own = replace(own, seed=seed, n_levels=table.n_levels, prior=table.prior)
    steps = _with_categories(template._steps(own, None), own)
    getattr(steps, "inner", steps).deadline = deadline
    return driver.fit(steps, template._limits(deadline))


def resume(fitted: Any, table: Table, limits: Limits, categories: Categories | None = None) -> Run:
    """A run from a fitted estimator to the nearest optimum for other rows."""
    resumed = fitted._resume(table.rows, in_stream=False)
    steps = fitted._steps(table, resumed)
    steps.may_escape = False
    if categories is None or not categories.n_levels:
        return Run(steps, resumed.model, limits).advance()
    return Run(MixedSteps(steps, table), MixedModel(resumed.model, categories), limits).advance()


def of_numbers(run: Run) -> Any:
    """The run as the model of the numbers saw it."""
    if not isinstance(run.steps, MixedSteps):
        return run
    return replace(run, steps=run.steps.inner, model=run.model.numbers)


def estimator_of(template: Any, run: Run) -> Any:
    """A fitted copy of the template, with the run's model of the numbers."""
    estimator = copy(template)
    estimator.n_features_in_ = run.steps.rows.n_features
    estimator._record(of_numbers(run), continues_stream=False)
    return estimator


def estimator_around(model: Any, n_jobs: int | None = None) -> Any:
    """A fitted estimator whose settings describe a flat model."""
    k = len(model.weights)
    if isinstance(model, Factors):
        settings: Any = {"noise": model.kind.name, "tied_loadings": model.tied, "n_jobs": n_jobs}
        return FactorMixture(k, model.loadings.shape[2], **settings)._become(model)
    kind = StudentMixture if isinstance(model, StudentModel) else GaussianMixture
    return kind(k, covariance_type=model.kind.name, n_jobs=n_jobs)._become(model)


def model_of(estimator: Any) -> Any:
    """The value that a fitted estimator's attributes describe."""
    return estimator._model()


def n_parameters_of(estimator: Any) -> int:
    return estimator._n_parameters()


def n_components_of(template: Any) -> int:
    """Those that its settings ask for, which must be sound. A deep model's are its paths."""
    template._check_settings()
    is_deep = isinstance(template, DeepGaussianMixture)
    return math.prod(template.layer_sizes) if is_deep else int(template.n_components)


def without_numbers(template: Any) -> GaussianMixture:
    """A template of as many components, which gives a column of zeros the density 1."""
    k, names = n_components_of(template), ("tol", "max_iter", "n_init", "random_state", "n_jobs")
    return GaussianMixture(
        k,
        covariance_type="spherical",
        fixed=("means", "covariances"),
        means_init=np.zeros((k, 1)),
        precisions_init=np.full(k, 2 * np.pi),
        **{name: getattr(template, name) for name in names},
    )


def _with_categories(steps: Any, table: Table) -> Any:
    return MixedSteps(steps, table) if table.n_levels else steps
