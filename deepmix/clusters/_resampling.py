"""How sure a mixture is: the bootstrap of its parameters, and the test of its size."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_above, check_choice, check_integer
from deepmix._engine.driver import Limits
from deepmix._frames import as_array, labels_in, read_weights, titles_of
from deepmix._frames.reading import computed
from deepmix._gaussians import mixture_in
from deepmix._models.mixed.model import MixedModel
from deepmix._models.table import Table
from deepmix._summary import aligned
from deepmix._threads import single_threaded_blas, thread_map
from deepmix.mixture import FactorMixture, GaussianMixture, StudentMixture, Summary
from deepmix.mixture.internal import model_of, read_numbers, resume, run_whole, was_weighted
from deepmix.selection.internal import seeded

_FLAT = (GaussianMixture, StudentMixture, FactorMixture)
_PARAMETERS = ("weights", "means", "covariances")
MAX_VALUES = 2**28  # in the covariances of all the resamples
_MAX_SHOWN = 40  # parameters in a summary
_LEAST_THREADED = 10_000  # values in a table
_LEFT_TO_GAIN = 0.01  # nats in all, at which a refit stops


@dataclass(frozen=True)
class BootstrapResult:
    """The parameters of a mixture over resamples of its rows. It is frozen.

    Attributes
    ----------
    estimates : dict of ndarray
        The model's own "weights", "means" and "covariances". The last are a matrix for each
        component, or a diagonal for a diagonal type.
    distribution : dict of ndarray
        The same for each sound resample, along a first axis.
    n_failed : int
        The resamples whose fit failed or collapsed. They are not in the ``distribution``.
    names : tuple of str
        Those of the columns.

    References
    ----------
    O'Hagan, Murphy, Scrucca and Gormley, "Investigation of parameter uncertainty in clustering
    using a Gaussian mixture model via jackknife, bootstrap and weighted likelihood bootstrap",
    2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import GaussianMixture, bootstrap
    >>> X = load_iris().data
    >>> result = bootstrap(GaussianMixture(2, random_state=0).fit(X), X, random_state=0)
    >>> result.standard_error("weights").round(2)
    array([0.04, 0.04])
    """

    estimates: dict[str, np.ndarray]
    distribution: dict[str, np.ndarray]
    n_failed: int
    names: tuple[str, ...]

    def interval(self, name: str, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The percentile interval of each parameter.

        Parameters
        ----------
        name : {"weights", "means", "covariances"}
        level : float in (0, 1), default=0.95

        Returns
        -------
        low, high : ndarray
            In the shape of ``estimates[name]``.
        """
        check_choice("name", name, _PARAMETERS)
        check_above("level", level, below=1)
        ends = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.quantile(self.distribution[name], ends, axis=0, method="weibull")
        return low, high

    def standard_error(self, name: str) -> np.ndarray:
        """The standard deviation of each parameter over the resamples.

        Parameters
        ----------
        name : {"weights", "means", "covariances"}

        Returns
        -------
        ndarray
            In the shape of ``estimates[name]``.
        """
        check_choice("name", name, _PARAMETERS)
        return self.distribution[name].std(axis=0, ddof=1)  # type: ignore[no-any-return]

    def summary(self) -> Summary:
        """The weights and the means, with their standard errors and 95% intervals.

        Returns
        -------
        Summary
        """
        k, n = len(self.estimates["weights"]), len(self.distribution["weights"])
        table: dict[str, list[Any]] = {
            "label": np.repeat(np.arange(k), 1 + len(self.names)).tolist(),
            "parameter": ["weight", *self.names] * k,
        }
        of_weights, of_means = (
            (self.estimates[p], self.standard_error(p), *self.interval(p)) for p in _PARAMETERS[:2]
        )
        titles = ["estimate", "error", "2.5%", "97.5%"]
        for title, weights, means in zip(titles, of_weights, of_means, strict=True):
            table[title] = np.column_stack([weights, means]).ravel().tolist()
        cells = [
            [title, *(f"{v:.4g}" if isinstance(v, float) else str(v) for v in values[:_MAX_SHOWN])]
            for title, values in table.items()
        ]
        heading = f"{n + self.n_failed} resamples, of which {self.n_failed} failed or collapsed."
        lines = [heading, "", *aligned(cells)]
        if len(table["label"]) > _MAX_SHOWN:
            lines.append(f"These are the first {_MAX_SHOWN} of {len(table['label']):,}.")
        summary = Summary("\n".join(lines))
        summary.columns = table
        return summary


@dataclass(frozen=True)
class LikelihoodRatioResult:
    """Whether a larger mixture fits better than chance allows. It is frozen.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood that the larger model gains.
    pvalue : float
        The share of tables drawn from the smaller model, with the real one, that gain as much.
    null_distribution : ndarray
        The statistic of each sound resample.
    n_failed : int
        The resamples whose fit failed or collapsed. They are not in the ``pvalue``.

    References
    ----------
    McLachlan, "On bootstrapping the likelihood ratio test statistic for the number of components
    in a normal mixture", 1987.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import GaussianMixture, likelihood_ratio_test
    >>> models, X = (GaussianMixture(1), GaussianMixture(2)), load_iris().data[:, 2:3]
    >>> likelihood_ratio_test(*models, X[::2], n_resamples=9, random_state=0).statistic > 50
    True
    """

    statistic: float
    pvalue: float
    null_distribution: np.ndarray
    n_failed: int


def bootstrap(
    model: Any,
    X: Any,
    *,
    sample_weight: Any = None,
    n_resamples: int = 200,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> BootstrapResult:
    """Refit a mixture to resamples of its rows, with its components kept in order.

    Parameters
    ----------
    model : fitted Gaussian, Student-t or factor mixture, or a search that one of those won
    X : array-like of shape (n_samples, n_features)
        The rows that it was fitted to. NaN is a missing value.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that it was fitted with. A weight of 2 counts as the row twice.
    n_resamples : int, default=200
    n_jobs : int, optional
        Threads, over the resamples. Results do not depend on it.
    random_state : int, RandomState or None

    Returns
    -------
    BootstrapResult
        A warning says so if any resample failed or collapsed.
    """
    check_is_fitted(model)
    check_integer("n_resamples", n_resamples, 2)
    mixture = mixture_in(model)
    if not isinstance(mixture, _FLAT):
        raise ValueError(
            f"A {type(mixture).__name__} cannot be bootstrapped. Fit a Gaussian, Student-t or "
            "factor mixture to the numeric columns."
        )
    rows = read_numbers(mixture, computed(X), reset=False)
    weights = read_weights(sample_weight, len(rows))
    if weights is None and was_weighted(mixture, len(rows)):
        raise ValueError(
            f"The model was fitted with weights, or to other than these {len(rows):,} rows. Give "
            "the same rows and the same sample_weight as its fit had."
        )
    whole, fitted = Table.of(rows.astype(np.float64), weights, 1, 0, 1), model_of(mixture)
    estimates = _parameters(fitted)
    if int(n_resamples) * estimates["covariances"].size > MAX_VALUES:
        raise ValueError(
            f"The resamples' covariances are limited to {MAX_VALUES:,} values. Take fewer."
        )
    posteriors = MixedModel.of(fitted).posteriors(whole.rows)
    unit = min(whole.rows.row_weight, 1.0)  # the weight of one of the rows that are drawn
    n_drawn = round(whole.weight / unit)
    limits = Limits(10 * mixture.max_iter, min(mixture.tol, _LEFT_TO_GAIN / n_drawn))

    def resample(rng: np.random.RandomState) -> dict[str, np.ndarray]:
        if weights is None:
            counts = np.bincount(rng.randint(n_drawn, size=n_drawn), minlength=n_drawn)
        else:
            counts = rng.multinomial(n_drawn, weights / whole.weight)
        table = Table.of(whole.rows.X[counts > 0], unit * counts[counts > 0], 1, 0, 1)
        table.rows.row_weight = whole.rows.row_weight  # These copies are draws.
        again = _sound(resume(mixture, table, limits))
        overlaps = posteriors[counts > 0].T @ again.posteriors(table.rows)
        order = linear_sum_assignment(overlaps, maximize=True)[1]
        return {name: values[order] for name, values in _parameters(again.numbers).items()}

    sound, n_failed = _resample(resample, n_resamples, rows.size, n_jobs, random_state)
    distribution = {name: np.array([each[name] for each in sound]) for name in _PARAMETERS}
    names = titles_of(labels_in(mixture)) or [f"x{i}" for i in range(rows.shape[1])]
    return BootstrapResult(estimates, distribution, n_failed, tuple(names))


def likelihood_ratio_test(
    smaller: Any,
    larger: Any,
    X: Any,
    *,
    n_resamples: int = 199,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> LikelihoodRatioResult:
    """Test a mixture against a larger one, by drawing tables from the smaller.

    Parameters
    ----------
    smaller, larger : unfitted Gaussian, Student-t or factor mixtures
        Copies are fitted to ``X``, and to each drawn table.
    X : array-like of shape (n_samples, n_features)
        NaN is a missing value. Drawn tables lack the same cells.
    n_resamples : int, default=199
    n_jobs, random_state
        As in `bootstrap`.

    Returns
    -------
    LikelihoodRatioResult
        A warning says so if any resample failed or collapsed.
    """
    check_integer("n_resamples", n_resamples, 2)
    if not (isinstance(smaller, _FLAT) and isinstance(larger, _FLAT)):
        raise ValueError("smaller and larger must be Gaussian, Student-t or factor mixtures.")
    rng = check_random_state(random_state)
    seed = int(rng.randint(2**31))
    null, other = (seeded(model, seed, n_jobs).fit(X) for model in (smaller, larger))
    rows = as_array(X, "X")
    if other.bic(X) - other.aic(X) <= null.bic(X) - null.aic(X) and len(rows) > 7:
        raise ValueError(
            "larger has no more parameters than smaller. Give the smaller model first."
        )

    def resample(rng: np.random.RandomState) -> float:
        drawn = np.where(np.isnan(rows), np.nan, null.sample(len(rows), rng)[0])
        own = int(rng.randint(2**31))
        table = Table.of(drawn, None, 1, 0, 1)
        fits = [_sound(run_whole(seeded(model, own, 1), table)) for model in (smaller, larger)]
        return float(2 * (fits[1].scores(table.rows) - fits[0].scores(table.rows)).sum())

    statistic = float(2 * len(rows) * (other.score(X) - null.score(X)))
    sound, n_failed = _resample(resample, n_resamples, rows.size, n_jobs, rng)
    pvalue = (1 + sum(each >= statistic for each in sound)) / (1 + len(sound))
    return LikelihoodRatioResult(statistic, pvalue, np.array(sound), n_failed)


def _sound(run: Any) -> MixedModel:
    """Threads cannot catch warnings, so a collapse is an error."""
    if collapses := run.steps.collapse(run.model):
        raise ValueError(collapses[0].message)
    return MixedModel.of(run.model)


def _parameters(model: Any) -> dict[str, np.ndarray]:
    gaussians = model.gaussians()
    covariances = gaussians.covariances(slice(None), slice(None))
    return {"weights": gaussians.weights, "means": gaussians.means, "covariances": covariances}


def _resample(
    resample: Callable[..., Any], n: int, n_values: int, n_jobs: int | None, random_state: Any
) -> tuple[list[Any], int]:
    """The results of the sound resamples, and the number of the others."""

    def attempt(seed: int) -> Any:
        try:
            return resample(np.random.RandomState(seed))
        except ValueError as error:
            return error

    seeds = check_random_state(random_state).randint(2**31, size=int(n)).tolist()
    with single_threaded_blas():
        results = list(thread_map(attempt, seeds, n_jobs if n_values > _LEAST_THREADED else 1))
    errors = [each for each in results if isinstance(each, ValueError)]
    if errors:
        message = f"{len(errors)} of {n} resamples failed or collapsed. The first: {errors[0]}"
        if len(errors) > n - 2:
            raise ValueError(message)
        warnings.warn(f"{message} They are left out.", ConvergenceWarning, stacklevel=3)
    return [each for each in results if not isinstance(each, ValueError)], len(errors)
