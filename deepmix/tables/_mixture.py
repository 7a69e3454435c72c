"""The estimator of a table's density."""

import time
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_integer
from deepmix._frames import read_weights
from deepmix._gaussians import Gaussians
from deepmix._state import Fields, Saveable
from deepmix._threads import single_threaded_blas
from deepmix.mixture import (
    ColumnDistribution,
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    StudentMixture,
    Summary,
)
from deepmix.mixture.internal import (
    MAX_SAMPLE_VALUES,
    CodedMixture,
    CodedTable,
    Density,
    batches,
    n_components_of,
    one_hot,
    summarise,
)
from deepmix.tables import _frames as frames
from deepmix.tables._distributions import CategoryDistribution
from deepmix.tables._ladder import Ladder
from deepmix.tables._model import TableModel
from deepmix.tables._saved import FIELDS, fields_of, model_of
from deepmix.tables._schema import Schema, place_of
from deepmix.tables._warps import learn_warps, warped

STRUCTURES = (GaussianMixture, StudentMixture, FactorMixture, DeepGaussianMixture)


def _as_in(source: Any) -> Any:
    """Give a method the docstring that it has in every mixture."""

    def decorate(method: Any) -> Any:
        method.__doc__ = getattr(source, method.__name__).__doc__
        return method

    return decorate


class TableMixture(
    Saveable, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator
):
    """A mixture for a table as it comes: with categories, counts, dates, zeros, skew and nulls.

    It takes pandas and polars frames, and arrays. Categories are independent given the component.
    A value that many rows share is a point mass, with a probability of its own. The other numbers
    are warped, and follow the ``estimator``.

    Parameters
    ----------
    estimator : unfitted Gaussian, Student-t, factor or deep mixture, optional
        A copy is fitted. None chooses a kind and a size by held-out likelihood.
    columns : mapping, optional
        Overrides the kind of some columns: "continuous", "integer", "categorical" or "ignore".
    warp : bool, default=True
        Whether each numeric column gets a learned monotone map. That suits a density, and may close
        the space between two clusters.
    max_time : float, optional
        Seconds, after which no more training is begun. By default the clock is not read.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the fit and `sample`.
    verbose : int, default=0
        Above 0, it prints each model that it tries, with its held-out score in warped units.

    Attributes
    ----------
    estimator_ : fitted mixture
        That of the warped numbers alone.
    columns_ : dict
        The kind of each column, by its name, or else by its position.
    weights_ : ndarray of shape (n_components,)
        A deep model's components are its paths.
    means_ : ndarray of shape (n_components, n_numeric)
    covariances_ : ndarray of shape (n_components, n_numeric, n_numeric)
        The moments of the numeric columns in the table's units, from 100,000 or more seeded draws.
        Dates are in seconds since 1970.

    References
    ----------
    Hunt and Jorgensen, "Mixture model clustering using the MULTIMIX program", 1999.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from deepmix import TableMixture
    >>> debt = np.random.default_rng(0).lognormal(7, 1, 300).round() * (np.arange(300) % 3 == 0)
    >>> frame = pd.DataFrame({"home": np.where(debt > 0, "own", "rent"), "debt": debt})
    >>> model = TableMixture(random_state=0).fit(frame)
    >>> model.columns_
    {'home': 'categorical', 'debt': 'integer'}
    >>> bool(model.sample(1000)[0]["debt"].min() == 0)
    True
    """

    _model: TableModel
    _saved = dict.fromkeys(FIELDS, "_model")

    def __init__(
        self,
        estimator: Any = None,
        *,
        columns: Any = None,
        warp: bool = True,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.columns = columns
        self.warp = warp
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by EM. A fit that fails or is interrupted leaves the earlier model whole.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        frame = frames.read(X)
        if (weights := read_weights(sample_weight, frame.n_rows)) is not None:
            frame, weights = frame.part(weights > 0), weights[weights > 0]
        if frame.n_rows < 2:
            raise ValueError("X has 1 sample, and a model needs at least 2. Give more rows.")
        fit_with_schema(self, Schema.of(frame, self.columns), frame, weights)
        return self

    fit_predict = GaussianMixture.fit_predict

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row, in the table's own units.

        A level counts by its probability. A rounded number counts by the mean density over its
        step, which for an integer is its probability.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Named columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. A row with nulls has the density of its other values.
        """
        return self._by_rows(X, lambda joint: logsumexp(joint, axis=1))

    @_as_in(Density)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        scores = self.score_samples(X)
        return float(np.average(scores, weights=read_weights(sample_weight, len(scores))))

    @_as_in(Density)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._by_rows(X, lambda joint: joint - logsumexp(joint, axis=1, keepdims=True))

    @_as_in(Density)
    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    @_as_in(Density)
    def transform(self, X: Any) -> np.ndarray:
        return self.predict_proba(X)  # type: ignore[no-any-return]

    @_as_in(Density)
    def predict(self, X: Any) -> np.ndarray:
        return self._by_rows(X, lambda joint: joint.argmax(axis=1))

    @_as_in(Density)
    def bic(self, X: Any) -> float:
        scores = self.score_samples(X)
        return float(self._model.n_parameters() * np.log(len(scores)) - 2 * scores.sum())

    @_as_in(Density)
    def aic(self, X: Any) -> float:
        return float(-2 * self.score_samples(X).sum() + 2 * self._model.n_parameters())

    @_as_in(Density)
    def icl(self, X: Any) -> float:
        scores = self._by_rows(X, lambda joint: joint.max(axis=1))
        return float(self._model.n_parameters() * np.log(len(scores)) - 2 * scores.sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, np.ndarray]:
        """Draw rows, all of whose values are possible ones. They carry no promise of privacy.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or None
            None uses the estimator's own.

        Returns
        -------
        rows : the kind of table that was fitted
            With its names and types. An ignored column is null.
        labels : ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        check_integer("n_samples", n_samples, 1)
        if n_samples > (limit := MAX_SAMPLE_VALUES // self.n_features_in_):
            raise ValueError(f"n_samples is limited to {limit:,}; got {n_samples:,}. Draw batches.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        values, components = self._model.sample(int(n_samples), rng)
        return frames.build(self._model.schema.frame(values)), self._labels()[components]

    def impute(self, X: Any, *, sample: bool = False, random_state: Any = None) -> Any:
        """Fill each null with its likeliest level, or with the possible value nearest its mean.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        sample : bool, default=False
            Whether to draw each row's missing values together, as multiple imputation needs.
        random_state : int, RandomState or None
            Seeds the draws. With None, each call draws afresh.

        Returns
        -------
        the kind of table that ``X`` is
            A copy. Columns that the model ignores stay as they are.
        """
        check_is_fitted(self)
        model, frame = self._model, frames.read(X)
        values, rng = (
            model.schema.align(frame),
            check_random_state(random_state) if sample else None,
        )
        columns = dict(frame.columns)
        for place, name in enumerate(model.schema.names_in(frame)):
            column, own = model.schema.columns[place], values[place].copy()
            if column.kind == "ignore" or columns[name].known().all():
                continue
            for rows in batches(np.flatnonzero(~columns[name].known()), model.n_gaussians):
                own[rows] = model.predict([each[rows] for each in values], place)._filling(rng)
            if sample:  # The later columns are drawn given this one.
                values[place] = own
            dtype = column.dtype if frame.library == model.schema.library else None
            columns[name] = columns[name].filled(frames.Values(own, column.nature, dtype))
        return frames.build(frames.Frame(frame.library, columns), like=X)

    def predict_column(self, X: Any, column: Any) -> ColumnDistribution | CategoryDistribution:
        """The distribution of one column in each row, given the row's other known values.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            What it holds in that column is ignored, and a frame may lack it.
        column : str or int
            A name or a position.

        Returns
        -------
        ColumnDistribution or CategoryDistribution
            That of a column of dates takes and gives dates.
        """
        check_is_fitted(self)
        schema = self._model.schema
        place = place_of(column, schema.names)
        return self._model.predict(schema.align(frames.read(X), unread=place), place)

    def condition(self, values: Any) -> "TableMixture":
        """The distribution of the other columns, given the values of some.

        Parameters
        ----------
        values : mapping or Series
            ``{column: value}``. A column is a name or a position.

        Returns
        -------
        fitted TableMixture
        """
        check_is_fitted(self)
        if not hasattr(values, "items"):
            raise ValueError(
                f"values must map columns to values, as in {{0: 1.5}}; got {values!r}."
            )
        columns = self._model.schema.columns
        known = {place_of(name, self._model.schema.names): value for name, value in values.items()}
        if all(i in known or column.kind == "ignore" for i, column in enumerate(columns)):
            raise ValueError("Leave at least one column free.")
        row = [column.take(frames.of_values(known.get(i))) for i, column in enumerate(columns)]
        result = TableMixture(warp=self.warp, n_jobs=self.n_jobs, random_state=self.random_state)
        return result._become(self._model.given(row, set(known)))

    def summary(self) -> Summary:
        """A short table of the fit.

        Returns
        -------
        Summary
            Text: each label in the columns that tell the labels apart, beside the whole table.
        """
        check_is_fitted(self)
        kinds, labels = list(self.columns_.values()), self._labels()
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        heading = [
            f"TableMixture of {self.estimator_!r}"
            if self._model.schema.numbers
            else "TableMixture",
            f"{len(kinds):,} columns ({counts}), {self._model.n_parameters():,} parameters",
        ]
        return summarise(heading, np.bincount(labels, self.weights_), self._model.profiles(labels))

    @property
    def means_(self) -> np.ndarray:
        return self._model.moments.means

    @property
    def covariances_(self) -> np.ndarray:
        return self._model.moments.covariances(slice(None), slice(None))

    def __deepmix_gaussians__(self) -> Gaussians:
        if not self._model.moments.n_features:
            raise ValueError(
                "This TableMixture has no numeric column, so it has no Gaussians. Compare it by "
                "js_divergence, and look at it with summary()."
            )
        return self._model.moments

    def __deepmix_state__(self) -> Fields:
        return fields_of(self._model)

    def __deepmix_restore__(self, fields: Fields) -> None:
        self._become(model_of(fields))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fields of a file, and so names no private class."""
        state = dict(super().__getstate__())
        return state | {"_model": fields_of(state["_model"])} if "_model" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:
            self._model = model_of(state["_model"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._labels().max()) + 1

    def _check_settings(self) -> None:
        if self.estimator is not None and not isinstance(self.estimator, STRUCTURES):
            raise ValueError(
                "estimator must be None, or a Gaussian, Student-t, factor or deep mixture of "
                f"deepmix; got {self.estimator!r}."
            )
        if not isinstance(self.warp, bool | np.bool_):
            raise ValueError(f"warp must be True or False; got {self.warp!r}.")
        if self.max_time is not None and not (
            isinstance(self.max_time, Real) and float(self.max_time) > 0
        ):
            raise ValueError(f"max_time must be None or above 0 seconds; got {self.max_time!r}.")

    def _fit(
        self, schema: Schema, values: list[np.ndarray], weights: np.ndarray | None, deadline: float
    ) -> TableModel:
        seed = int(check_random_state(self.random_state).randint(2**31))
        rng = np.random.default_rng(seed)
        coded, warps = schema.dequantised(schema.encode(values), rng), []
        most = 512 if self.estimator is None else n_components_of(self.estimator)
        if self.warp and schema.numbers:
            warps = learn_warps(coded[:, : schema.d], schema.numbers, weights, most, rng)
            coded, _ = warped(warps, coded)
        settings = {"random_state": seed, "n_jobs": self.n_jobs}
        if self.estimator is None:
            whole = CodedTable(coded, weights, schema.n_levels, most, seed, self.n_jobs)
            ladder = Ladder(whole, bool(schema.numbers), settings, deadline)
            with warnings.catch_warnings():  # It stops each fit early on purpose.
                warnings.simplefilter("ignore", ConvergenceWarning)
                return TableModel(schema, warps, ladder.climb(print if self.verbose else len))
        estimator = clone(self.estimator)
        estimator.set_params(**{n: v for n, v in settings.items() if getattr(estimator, n) is None})
        if not schema.numbers:
            estimator = CodedMixture.like_without_numbers(estimator)
        mixture = CodedMixture(estimator, schema.n_levels)
        return TableModel(schema, warps, mixture.fit(coded, weights, deadline))

    def _become(self, model: TableModel) -> Self:
        names = model.schema.names
        self._model, self.estimator_, self.weights_ = model, model.mixture.estimator, model.weights
        self.columns_ = {column.name: column.kind for column in model.schema.columns}
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(names[0], str):
            self.feature_names_in_ = np.array(names, object)
        return self

    def _labels(self) -> np.ndarray:
        """The label of each component."""
        layer = getattr(self.estimator_, "label_layer", None)
        paths = np.arange(len(self.weights_))
        return (
            paths
            if layer is None
            else np.unravel_index(paths, self.estimator_.weights_.shape)[layer]
        )

    def _by_rows(self, X: Any, result: Any) -> np.ndarray:
        """Some ``result`` of the joint log-densities of rows and labels, a batch at a time."""
        check_is_fitted(self)
        model, labels, parts = self._model, self._labels(), []
        for batch in model.batches(model.schema.align(frames.read(X))):
            joint = model.joint(batch)
            if labels.max() + 1 < len(labels):
                members = one_hot(labels, labels.max() + 1) > 0
                joint = np.column_stack([logsumexp(joint[:, each], axis=1) for each in members])
            parts.append(result(joint))
        return np.concatenate(parts)


def table_mixture_of(model: TableModel, n_jobs: int | None, random_state: Any) -> TableMixture:
    """A fitted estimator around a model with no warps, whose settings describe it."""
    template = clone(model.mixture.estimator)
    return TableMixture(template, warp=False, n_jobs=n_jobs, random_state=random_state)._become(
        model
    )


def numbers_of(model: TableMixture, X: Any) -> np.ndarray:
    """The columns of ``X`` that the model's Gaussians are over."""
    schema = model._model.schema
    pairs = zip(schema.columns, schema.align(frames.read(X)), strict=True)
    return np.column_stack([values for column, values in pairs if column.numeric])


def fit_with_schema(
    model: TableMixture, schema: Schema, frame: frames.Frame, weights: np.ndarray | None
) -> TableMixture:
    """Models of parts of one table compare only if they share its schema."""
    model._check_settings()
    deadline = time.perf_counter() + (model.max_time or np.inf)
    with single_threaded_blas():
        return model._become(model._fit(schema, schema.align(frame), weights, deadline))


def model_in(model: TableMixture) -> TableModel:
    return model._model
