"""The estimator of a table's density."""

import time
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_above, check_flag, check_jobs
from deepmix._engine.driver import Limits
from deepmix._engine.rows import JobFactory, Rows
from deepmix._frames import note_labels, read_weights
from deepmix._frames.reading import Values, computed, read
from deepmix._frames.writing import filled
from deepmix._gaussians import Gaussians
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.parents import DETERMINED
from deepmix._spans import batches
from deepmix._state import Fields, Saveable
from deepmix._summary import grouped, summarise
from deepmix._threads import single_threaded_blas
from deepmix.mixture import ColumnDistribution, GaussianMixture, Summary
from deepmix.mixture.internal import (
    TEMPLATES,
    Density,
    estimator_around,
    estimator_of,
    n_components_of,
    n_parameters_of,
    of_numbers,
    resume,
    run_whole,
    warn_of_trouble,
    without_numbers,
)
from deepmix.tables._coded import Coded
from deepmix.tables._distributions import CategoryDistribution
from deepmix.tables._input import read_input
from deepmix.tables._ladder import MOST_COMPONENTS, Ladder
from deepmix.tables._model import TableJob, TableModel
from deepmix.tables._saved import FIELDS, fields_of, table_model_of
from deepmix.tables._schema import Schema


class TableMixture(Saveable, Density):
    """A mixture for a table as it comes: with categories, counts, dates, zeros, skew and nulls.

    It takes arrays, and the frames of pandas, polars and pyarrow. An ordered value is an interval
    of a latent number, and those follow the ``estimator``. A category depends on the component, and
    on the one other category that tells most about it.

    Densities are in the table's own units, and named columns are matched by name. A level counts by
    its probability, and a rounded number by the mean density over its step, which for an integer is
    its probability.

    Parameters
    ----------
    estimator : unfitted Gaussian, Student-t, factor or deep mixture, optional
        A copy is fitted. None chooses a kind and a size by held-out likelihood.
    columns : mapping, optional
        Overrides the kind of some columns: "continuous", "integer", "categorical" or "ignore".
    warp : bool, default=True
        Whether each numeric column gets a learned monotone map. That suits a density, and may close
        the space between two clusters. A column with a pile of equal values is mapped in any case.
    max_time : float, optional
        Seconds, after which no more training is begun. By default the clock is not read.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the fit and `sample`.
    verbose : int, default=0
        Above 0, it prints each model that it tries, with its held-out score. Scoring shows a bar.

    Attributes
    ----------
    estimator_ : fitted mixture
        That of the latent numbers alone.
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

    McParland and Gormley, "Model based clustering for mixed data: clustMD", 2016.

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

    _fitted: TableModel
    _saved = dict.fromkeys(FIELDS, "_fitted")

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
        y, sample_weight
            As in `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        with all_or_nothing(self):
            given = read_input(self, X, sample_weight, as_table=True)
            if len(given.kept) < 2:
                raise ValueError("X has 1 sample, and a model needs at least 2. Give more rows.")
            assert given.frame is not None
            self._check_settings()
            coded = given.coded(Schema.of(given.frame, given.kinds, given.weights))
            return self._fit(coded.shaped(self.warp, self.warp and self.estimator is None))

    fit_predict = GaussianMixture.fit_predict

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, nulls: bool = True
    ) -> tuple[Any, np.ndarray]:
        """Draw rows, all of whose values are possible ones. They carry no promise of privacy.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or None
            None uses the estimator's own.
        nulls : bool, default=True
            Whether cells are null as they were in training. Otherwise each has a value.

        Returns
        -------
        rows : the kind of table that was fitted
            With its names and types. An ignored column is null.
        labels : ndarray of shape (n_samples,)
        """
        latent, components = super().sample(n_samples, random_state)
        schema = self._fitted.schema
        return schema.table(schema.decode(latent, nulls)[0]), self._labels()[components]

    def impute(self, X: Any, *, sample: bool = False, random_state: Any = None) -> Any:
        """Fill each null with its likeliest level, or with the possible value nearest its mean.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        sample, random_state
            As in `GaussianMixture.impute`.

        Returns
        -------
        the kind of table that ``X`` is
            A copy, in which only null cells differ. Those of an ignored column stay null.
        """
        check_is_fitted(self)
        X, model, fills = computed(X), self._fitted, {}
        frame, rng = read(X), check_random_state(random_state) if sample else None
        values = model.schema.align(frame)
        coded = model.schema.encode(values)
        for place, name in enumerate(model.schema.names_in(frame)):
            column, own = model.schema.columns[place], values[place]
            if column.kind == "ignore" or not (null := ~Values(own, column.nature).known()).any():
                continue
            for rows in batches(np.flatnonzero(null), model.row_width):
                own[rows] = model.predict(coded[rows], column)._filling(rng)
            if sample:  # The later columns are drawn given this one.
                coded[null] = model.schema.encode([each[null] for each in values])
            same_library = frame.library == model.schema.library
            fills[name] = null, column.give_to(frame.column(name), own[null], same_library)
        return filled(X, frame, fills)

    def predict_column(self, X: Any, column: Any) -> ColumnDistribution | CategoryDistribution:  # type: ignore[override]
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
        schema = self._fitted.schema
        place = schema.place_of(column)
        return self._fitted.predict(schema.coded(read(X), unread=place), schema.columns[place])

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
        schema = self._fitted.schema
        return self._conditional({schema.place_of(name): value for name, value in values.items()})

    def summary(self) -> Summary:
        """A short table of the fit.

        Returns
        -------
        Summary
            Text: each label in the columns that tell the labels apart, beside the whole table.
        """
        check_is_fitted(self)
        kinds = list(self.columns_.values())
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        heading = [
            "TableMixture" + f" of {self.estimator_!r}" * bool(self._fitted.schema.numbers),
            f"{len(kinds):,} columns ({counts}), {self._n_parameters():,} parameters",
        ]
        return summarise(heading, *grouped(self._fitted.profiles(), self.weights_, self._labels()))

    @property
    def means_(self) -> np.ndarray:
        return self._fitted.moments.means

    @property
    def covariances_(self) -> np.ndarray:
        return self._fitted.moments.covariances(slice(None), slice(None))

    def __deepmix_gaussians__(self) -> Gaussians:
        if not self._fitted.moments.n_features:
            raise ValueError(
                "This TableMixture has no numeric column, so it has no Gaussians. Compare it by "
                "js_divergence, and look at it with summary()."
            )
        return self._fitted.moments

    def __deepmix_state__(self) -> Fields:
        return fields_of(self._fitted, self.estimator_)

    def __deepmix_restore__(self, fields: Fields) -> None:
        self._set_fields(fields)

    def _set_fields(self, fields: Fields) -> None:
        self._become(table_model_of(fields), fields["estimator"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self._labels().max()) + 1

    def _n_parameters(self) -> int:
        model, numbers = self._fitted, self._fitted.schema.numbers
        of_numbers = n_parameters_of(self.estimator_) if numbers else len(self.weights_) - 1
        of_warps = sum(len(column.warp.knots[2:-2]) for column in numbers) * self.warp
        of_levels = model.mixture.categories.n_parameters(len(model.schema.variables))
        return of_numbers + of_warps + of_levels

    def _check_settings(self) -> None:
        check_jobs(self.n_jobs)
        if self.estimator is not None and not isinstance(self.estimator, TEMPLATES):
            raise ValueError(
                "estimator must be None, or a Gaussian, Student-t, factor or deep mixture of "
                f"deepmix; got {self.estimator!r}."
            )
        check_flag("warp", self.warp)
        if self.max_time is not None:
            check_above("max_time", self.max_time)

    @single_threaded_blas()
    def _fit(self, coded: Coded) -> Self:
        deadline = time.perf_counter() + (self.max_time or np.inf)
        seed = int(check_random_state(self.random_state).randint(2**31))
        most = MOST_COMPONENTS if self.estimator is None else n_components_of(self.estimator)
        rng, settings = np.random.default_rng(seed), {"random_state": seed, "n_jobs": self.n_jobs}
        coded = (coded.warped(most, rng) if self.warp else coded).dequantised(rng)
        schema: Any = coded.schema
        if self.estimator is None:
            template, run = Ladder(coded, settings, deadline, bool(self.verbose)).climb()
        else:
            template = clone(self.estimator)
            unset = {n: value for n, value in settings.items() if getattr(template, n) is None}
            template.set_params(**unset)
            template = template if schema.numbers else without_numbers(template)
            run = run_whole(template, coded.with_parents().table(most, seed, self.n_jobs), deadline)
            warn_of_trouble(of_numbers(run), [column.name for column in schema.numbers])
            if coded.has_intervals:
                run = coded.refined(run, rng, deadline=deadline)
        model = TableModel(*coded.with_nulls(MixedModel.of(run.model)), template.n_jobs)
        return self._become(model, estimator_of(template, run))

    def _become(self, model: TableModel, estimator: Any) -> Self:
        schema = model.schema
        self._fitted, self.estimator_, self.weights_ = model, estimator, model.weights
        self.columns_ = {column.name: column.kind for column in schema.columns}
        self.n_features_in_ = len(schema.columns)
        note_labels(self, schema.names * schema.named)
        return self

    def _labels(self) -> np.ndarray:
        """The label of each component."""
        layer = getattr(self.estimator_, "label_layer", None)
        paths = np.arange(len(self.weights_))
        if layer is None:
            return paths
        return np.unravel_index(paths, self.estimator_.weights_.shape)[layer]

    def _model(self) -> TableModel:
        return self._fitted

    def _rows(self, X: Any, weights: Any = None) -> Rows:
        """Coded. Their blocks go in turn, since the model gives each one to its threads."""
        check_is_fitted(self)
        coded = self._fitted.schema.coded(read(X))
        return Rows(coded, read_weights(weights, len(coded)), allow_nan=True)

    def _job(self, rows: Rows, output: str) -> JobFactory:
        layer = getattr(self.estimator_, "label_layer", None)
        return partial(TableJob, self._fitted, layer, output)

    def _conditional(self, known: Any) -> "TableMixture":
        result = TableMixture(warp=self.warp, n_jobs=self.n_jobs, random_state=self.random_state)
        model = self._fitted.given(known)
        return result._become(model, estimator_around(model.mixture.numbers))


def table_mixture_of(
    schema: Schema, model: MixedModel, estimator: Any, random_state: Any, columns: Any = None
) -> TableMixture:
    """One with no warps, whose settings describe it. ``estimator`` is that of the numbers."""
    settings = {"columns": columns, "n_jobs": estimator.n_jobs, "random_state": random_state}
    table_model = TableModel(schema, model, estimator.n_jobs)
    return TableMixture(clone(estimator), warp=False, **settings)._become(table_model, estimator)


def settle(model: TableMixture, coded: Coded, seed: int) -> float:
    """Finish one that a search chose on latent rows, which it drew once, and tell how much higher
    their mean score is in the table's units. A parent must determine its child here, since a weaker
    one would explain the clusters away."""
    fitted, mixture = model.estimator_, model._fitted.mixture
    some = coded.part(np.arange(0, len(coded.X), 1 + len(coded.X) // 2000))
    before = mixture.scores(mixture.rows(some.latent, model.n_jobs))
    if coded.has_intervals:
        table = coded.table(len(mixture.weights), seed, model.n_jobs)
        run = resume(fitted, table, Limits(0, 0.0), mixture.categories)
        run = coded.refined(run, np.random.default_rng(seed))
        fitted, mixture = estimator_of(fitted, run), MixedModel.of(run.model)
    model._become(TableModel(*coded.with_nulls(mixture, DETERMINED), model.n_jobs), fitted)
    after = model._fitted.scores(some.X)
    return float(np.average(after - before, weights=some.weights))


def numbers_of(model: TableMixture, X: Any) -> np.ndarray:
    """The columns of ``X`` that the model's Gaussians are over."""
    schema = model._fitted.schema
    pairs = zip(schema.columns, schema.align(read(X)), strict=True)
    return np.column_stack([values for column, values in pairs if column.numeric])


def fit_coded(model: TableMixture, coded: Coded) -> TableMixture:
    """Models of parts of one table compare only if they share its schema."""
    model._check_settings()
    return model._fit(coded)
