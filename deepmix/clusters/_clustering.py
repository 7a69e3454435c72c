"""The estimator of clusters of any shape."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_integer, check_jobs
from deepmix._frames import rows_of
from deepmix._frames.reading import computed
from deepmix._gaussians import gaussians_of, mixture_in
from deepmix._models.start.sample import one_hot
from deepmix._state import COLUMN_FIELDS, Fields, require
from deepmix._summary import grouped, profiles_of, summarise
from deepmix._threads import single_threaded_blas
from deepmix.clusters._components import fit_components, searched_sizes
from deepmix.clusters._graph import cut
from deepmix.clusters._valleys import count_clusters, landscape
from deepmix.mixture import Summary
from deepmix.mixture.internal import model_of
from deepmix.selection.internal import Contest, Holder, as_it_came, check_held, fit_to
from deepmix.tables import TableMixture
from deepmix.tables.internal import Input, settle

_MAX_ROWS = 20_000  # of the sample that sets the overlaps, and any size past the search's
_BATCH = 20_000  # rows, whose posteriors of all components are held at once
# A few readings at the end of an instrument's range belong with their neighbours.
_LEAST_MASS = 1 / 3


class MixtureClustering(ClusterMixin, Holder):
    """Clusters of any shape, each made of some components of one mixture.

    A skewed or curved population takes several Gaussians. This fits as many as BIC wants, and
    groups them so that a row's cluster is as certain as it can be. The result does not depend on
    the columns' units. It takes NaN, and frames with categories as `TableMixture` does.

    Parameters
    ----------
    n_clusters : int, optional
        None counts the peaks of the density that a deep valley parts.
    estimator : unfitted flat mixture, `TableMixture` of one, or `MixtureSearch`, optional
        A copy is fitted, and its components are grouped. None chooses up to 250 by BIC.
    columns : mapping, optional
        Overrides the kind of some columns, as in `TableMixture`.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None
    verbose : int, default=0
        Above 0, it prints the leader of its search at each size.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row. Cluster 0 has the most weight.
    n_clusters_ : int
    estimator_ : fitted mixture
    component_labels_ : ndarray of shape (n_components,)
        The cluster of each of its components.

    References
    ----------
    Hennig, "Methods for merging Gaussian mixture components", 2010.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from deepmix import MixtureClustering
    >>> X, y = make_moons(400, noise=0.06, random_state=0)
    >>> model = MixtureClustering(random_state=0).fit(X)
    >>> model.n_clusters_, len(set(zip(y, model.labels_)))
    (2, 2)
    """

    _saved = COLUMN_FIELDS | {
        "estimator": "estimator_",
        "component_labels": "component_labels_",
        "labels": "labels_",
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        estimator: Any = None,
        columns: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.estimator = estimator
        self.columns = columns
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture, and group its components. A failure leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y, sample_weight
            As in `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        if self.n_clusters is not None:
            check_integer("n_clusters", self.n_clusters, 1)
        check_jobs(self.n_jobs)
        seed = int(check_random_state(self.random_state).randint(2**31))
        with all_or_nothing(self), single_threaded_blas():
            given = self._read_training(X, sample_weight)
            X = computed(X)
            fit = self._choose_mixture if self.estimator is None else self._fit_copy
            self.estimator_, draws = fit(given, X, seed)
            sampled = _sampled(len(draws.origins), seed)
            rows = rows_of(X, given.kept[draws.origins[sampled]])
            if not isinstance(self.estimator_, TableMixture):
                rows = self._read_numbers(rows)
            weights = np.ones(len(sampled)) if draws.weights is None else draws.weights[sampled]
            land = landscape(self.estimator_, rows, weights, ridges=not self.n_clusters)
            # An overlap of under one row may have gone unseen, so it cannot decide a cut.
            overlaps = land.overlaps + 1 / (len(sampled) * land.overlaps.size)
            groups = cut(overlaps, int(self.n_clusters or count_clusters(land)))
            ranks = np.argsort(-np.bincount(groups, self.estimator_.weights_), kind="stable")
            self.component_labels_ = np.argsort(ranks)[groups]
            self.labels_ = self.predict(X)
        return self

    @property
    def n_clusters_(self) -> int:
        return int(self.component_labels_.max()) + 1

    def predict(self, X: Any) -> np.ndarray:
        """The most probable cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return np.concatenate([part.argmax(axis=1) for part in self._posteriors(X)])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each cluster: the sum of its components'.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
        """
        return np.concatenate(list(self._posteriors(X)))

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row under the mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return self.estimator_.score_samples(self._checked(X))  # type: ignore[no-any-return]

    def summary(self) -> Summary:
        """A short table of the clusters.

        Returns
        -------
        Summary
            Text: each cluster in the columns that tell the clusters apart, beside the whole table.
        """
        check_is_fitted(self)
        mixture, groups = self.estimator_, self.component_labels_
        is_table = isinstance(mixture, TableMixture)
        profiles = model_of(mixture).profiles() if is_table else profiles_of(gaussians_of(mixture))
        weights, profiles = grouped(profiles, mixture.weights_, groups)
        heading = f"{self.n_clusters_} cluster(s), from {len(groups)} component(s) of {mixture!r}"
        return summarise([heading], weights, profiles, "cluster")

    def _choose_mixture(self, given: Input, X: Any, seed: int) -> tuple[Any, Any]:
        """A fitted mixture, and the draws that it saw."""
        least, own_seed = int(self.n_clusters or 1), int(check_random_state(seed).randint(2**31))
        coded = given.with_masses(X, own_seed, _LEAST_MASS)
        whole = coded.table(searched_sizes(least)[-1], own_seed, self.n_jobs)
        settings = {"random_state": seed, "n_jobs": self.n_jobs}
        contest = Contest(whole, coded.schema, settings, verbose=self.verbose, unit_free=True)
        best = fit_components(contest, whole.part(_sampled(whole.n_rows, seed)), least)
        mixture = contest.estimator(best, self, given.weights)
        if coded.schema is not None:
            settle(mixture, coded, own_seed)
        return mixture, coded

    def _fit_copy(self, given: Input, X: Any, seed: int) -> tuple[Any, Any]:
        least, copy = int(self.n_clusters or 1), self._copy_for(given, self.estimator, seed)
        mixture = mixture_in(fit_to(copy, rows_of(X, given.kept), given.weights))
        numbers = mixture.estimator_ if isinstance(mixture, TableMixture) else mixture
        if not hasattr(numbers, "means_") or len(numbers.means_) < least:
            raise ValueError(
                f"estimator must be a flat mixture with at least {least} components, one for each "
                f"cluster; got {self.estimator!r}."
            )
        return mixture, given.draws()

    def _checked(self, X: Any) -> Any:
        """A `TableMixture` checks for itself, and any mixture may want its names."""
        if isinstance(self.estimator_, TableMixture):
            return X
        return as_it_came(self.estimator_, X, self._read_numbers(X))

    def _posteriors(self, X: Any) -> Any:
        """A batch at a time, since the components may be many."""
        check_is_fitted(self)
        X = self._checked(computed(X))
        members = one_hot(self.component_labels_, self.n_clusters_)
        if len(X) <= _BATCH:
            yield self.estimator_.predict_proba(X) @ members.T
            return
        for batch in np.array_split(np.arange(len(X)), len(X) // _BATCH + 1):
            yield self.estimator_.predict_proba(rows_of(X, batch)) @ members.T

    def _check_state(self, fields: Fields) -> None:
        check_held(fields, [fields["estimator"]])
        groups, labels = np.asarray(fields["component_labels"]), np.asarray(fields["labels"])
        whole = groups.dtype.kind == labels.dtype.kind == "i"
        require(
            whole and groups.shape == fields["estimator"].weights_.shape,
            "component_labels must have an integer for each component",
        )
        used = set(groups.tolist())
        require(
            used == set(range(len(used))) >= set(np.unique(labels).tolist()),
            "Clusters must be numbered from 0",
        )


def _sampled(n_rows: int, seed: int) -> np.ndarray:
    return np.flatnonzero(np.random.default_rng(seed).permutation(n_rows) < _MAX_ROWS)
