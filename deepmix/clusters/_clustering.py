"""The estimator of clusters of any shape."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_integer
from deepmix._frames import read_weights
from deepmix._gaussians import gaussians_of, mixture_in
from deepmix._state import Fields, require
from deepmix._threads import single_threaded_blas
from deepmix.clusters._components import fit_components
from deepmix.clusters._graph import cut
from deepmix.clusters._valleys import count_clusters, landscape
from deepmix.mixture import Summary
from deepmix.mixture.internal import one_hot, pooled, profiles_of, summarise
from deepmix.selection.internal import COLUMN_FIELDS, Holder, check_held, fit_to, rows_of, seeded
from deepmix.tables import TableMixture
from deepmix.tables.internal import STRUCTURES, has_labels, model_in, read

_MAX_ROWS = 20_000  # of the sample that sets the overlaps, and any size past the search's
_BATCH = 20_000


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
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.estimator = estimator
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture, and group its components. A failure leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        if self.n_clusters is not None:
            check_integer("n_clusters", self.n_clusters, 1)
        seed = int(check_random_state(self.random_state).randint(2**31))
        with all_or_nothing(self), single_threaded_blas():
            if labelled := has_labels(X):
                self._note_columns(read(X))
            rows = X if labelled else self._read(X, reset=True)
            weights = read_weights(sample_weight, len(rows))
            sampled = np.random.default_rng(seed).permutation(len(rows)) < _MAX_ROWS
            X = X if hasattr(X, "columns") and not hasattr(X, "__dask_graph__") else rows
            self.estimator_ = self._fit_mixture(X, weights, sampled, seed)
            own = np.ones(len(rows)) if weights is None else weights
            table = isinstance(self.estimator_, TableMixture)
            land = landscape(self.estimator_, rows_of(X if table else rows, sampled), own[sampled])
            # An overlap of under one row may have gone unseen, so it cannot decide a cut.
            overlaps = land.overlaps + 1 / (sampled.sum() * land.overlaps.size)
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
        members = one_hot(groups, self.n_clusters_) * (mixture.weights_ + 1e-300)
        weights = members.sum(axis=1)
        if isinstance(mixture, TableMixture):
            profiles = model_in(mixture).profiles(groups)
        else:
            shares = members / weights[:, None]
            profiles = [pooled(profile, shares) for profile in profiles_of(gaussians_of(mixture))]
        heading = f"{self.n_clusters_} cluster(s), from {len(groups)} component(s) of {mixture!r}"
        return summarise([heading], weights, profiles, "cluster")

    def _fit_mixture(
        self, X: Any, weights: np.ndarray | None, sampled: np.ndarray, seed: int
    ) -> Any:
        least = int(self.n_clusters or 1)
        if self.estimator is None:
            settings = {"random_state": seed, "n_jobs": self.n_jobs, "verbose": self.verbose}
            return fit_components(X, weights, sampled, least, settings)
        model = seeded(self.estimator, seed, self.n_jobs)
        if isinstance(model, STRUCTURES) and has_labels(X):
            model = TableMixture(model, warp=False, random_state=seed)
        mixture = mixture_in(fit_to(model, X, weights))
        numbers = mixture.estimator_ if isinstance(mixture, TableMixture) else mixture
        if not hasattr(numbers, "means_") or len(numbers.means_) < least:
            raise ValueError(
                f"estimator must be a flat mixture with at least {least} components, one for each "
                f"cluster; got {self.estimator!r}."
            )
        return mixture

    def _checked(self, X: Any) -> Any:
        """A `TableMixture` checks for itself, and any mixture may want its names."""
        if isinstance(self.estimator_, TableMixture) and (hasattr(X, "columns") or has_labels(X)):
            return X
        rows = self._read(X, reset=False)
        return (
            X if hasattr(self.estimator_, "feature_names_in_") and hasattr(X, "columns") else rows
        )

    def _posteriors(self, X: Any) -> Any:
        """A batch at a time, since the components may be many."""
        check_is_fitted(self)
        X = self._checked(X.compute() if hasattr(X, "__dask_graph__") else X)
        members = one_hot(self.component_labels_, self.n_clusters_)
        for start in range(0, len(X), _BATCH):
            batch = getattr(X, "iloc", X)[start : start + _BATCH]
            yield self.estimator_.predict_proba(batch) @ members.T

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
