"""The Deep GMM estimator."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_amount, check_choice, check_integer
from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run, Steps
from deepmix._engine.progress import Bar, Progress
from deepmix._engine.rows import JobFactory, Rows
from deepmix._engine.symmetry import Symmetries
from deepmix._frames import labels_in, note_labels
from deepmix._gaussians import Gaussians
from deepmix._models.covariance.prior import rounding_share
from deepmix._models.covariance.regularise import RELATIVE, Regulariser
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.e_step import PathSearch, Scoring
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.m_step import Effort
from deepmix._models.deep.prior import DeepPrior, Lent
from deepmix._models.deep.schedule import PacedSteps
from deepmix._models.deep.settings import (
    MAX_SCALES,
    MAX_VALUES,
    check_diagonals,
    check_layer_sizes,
    check_paths,
    check_symmetries,
)
from deepmix._models.deep.start import FlatStart
from deepmix._models.deep.steps import DeepSteps
from deepmix._models.deep.summary import above_the_top, lower_nodes, top_nodes
from deepmix._models.missing.conditioning import Known, condition
from deepmix._models.steps import Resumed
from deepmix._models.table import Table
from deepmix._state import Fields
from deepmix._summary import Summary, aligned, profiles_of, summarise
from deepmix.mixture._base import STREAM_HISTORY, Mixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._saved import DEEP_FIELDS, check_deep

_M_STEP_TOL = 3  # Times tol: an M-step leaves smaller gains to the next, whose weights are newer.


class DeepGaussianMixture(Mixture):
    """Layers of affine maps over a standard normal: one Gaussian for each path through them.

    NaN is a missing value.

    Parameters
    ----------
    layer_sizes : tuple of int, default=(4, 2)
        Nodes in each layer, from the top (the latent side) down. Raising them before a warm
        ``fit`` or a ``partial_fit`` grows the fitted model by splitting its heaviest nodes.
    assignment : {"auto", "coordinate", "hard", "soft"}, default="auto"
        How training gives rows to paths: the best one by coordinate ascent, the best of all, or
        all of them by their posteriors. "auto" is "soft", with a shortlist once that saves much
        time. It is "coordinate" only where each top node has too many paths to list: over 256.
    n_restarts : int, default=3
        Starts of coordinate ascent in each E-step, besides the row's last path.
    shortlist : int, optional
        In "soft" and "hard" training, try only the paths under each row's ``shortlist`` most
        likely pairs of top node and symmetry. Much faster, but the objective may then fall.
    n_diagonals : int, default=1
        Diagonal maps of each top node, one of which acts just before it. The node's matrix then
        sets the axes, and its diagonals give many means and spectra along them, at little cost.
        Labels and paths do not show them. It can be raised as ``layer_sizes`` can.
    n_scales : int, default=1
        Learned scalars that multiply the latent vector, which model contrast and heavy tails. Of 4
        or more, ``fit`` keeps one wide for outliers, unless there are symmetries.
    symmetries : array-like of shape (n_symmetries, n_features, n_features), optional
        Invertible matrices, one of which acts after the last layer. Include the identity.
    label_layer : int, optional
        The layer whose nodes are the labels. By default the paths are, in C order.
    prior_strength : float or "auto", default="auto"
        The rows that the prior lends, to draw each part towards its parent; 0 is maximum
        likelihood. For the top layer "auto" is as in `GaussianMixture`. For diagonals and lower
        nodes it outweighs the rows where a top node has under 20 for each column.
    reg_covar : float or "auto", default="auto"
        Variance added to each column, as in `GaussianMixture`.
    max_iter : int, default=1000
        The most EM iterations, growth included. The fitted model always has its full size. It
        starts as a `GaussianMixture` of a sample, whose iterations are not counted.
    m_step_max_iter : int, default=1000
        The most L-BFGS-B iterations in an M-step. It stops sooner once its gains are small.
    tol : float, default=1e-3
        EM stops when the objective, in nats a row, changes by less.
    n_init : int, default=1
        The number of starts; the fit with the best objective is kept.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the fitted model.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the start, the splits and ``sample``.
    verbose : int, default=0
        Above 0, fitting and scoring show a progress bar.

    Attributes
    ----------
    layer_matrices_ : list of ndarray of shape (layer_sizes[l], n_features, n_features)
    layer_biases_ : list of ndarray of shape (layer_sizes[l], n_features)
        Node ``i`` of layer ``l`` maps ``h`` to ``layer_matrices_[l][i] @ h + layer_biases_[l][i]``.
    weights_ : ndarray of shape layer_sizes
        The probability of each path.
    diagonals_ : ndarray of shape (layer_sizes[0], n_diagonals, n_features)
    diagonal_biases_ : ndarray of shape (layer_sizes[0], n_diagonals, n_features)
    diagonal_weights_ : ndarray of shape (layer_sizes[0], n_diagonals)
        Before top node ``i``, ``h`` becomes ``diagonals_[i, j] * h + diagonal_biases_[i, j]`` with
        probability ``diagonal_weights_[i, j]``.
    scales_ : ndarray of shape (n_scales,)
    scale_weights_ : ndarray of shape (layer_sizes[0], n_scales)
    symmetry_weights_ : ndarray of shape (n_symmetries,)
    history_ : list of dict
        For each iteration: the penalised ``objective`` in nats a row, ``layer_sizes``, ``seconds``
        of training so far, and an ``event``, which is None, "grew", "revived" or "restarted". A
        stream keeps the last 1,000.
    n_iter_ : int
    converged_ : bool

    References
    ----------
    .. [1] A. van den Oord and B. Schrauwen, "Factoring variations in natural images with deep
       Gaussian mixture models", Advances in Neural Information Processing Systems, 2014.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import DeepGaussianMixture
    >>> X = load_iris().data
    >>> model = DeepGaussianMixture((3, 2), label_layer=0, random_state=0).fit(X)
    >>> model.predict_proba(X).shape, model.predict_paths(X).shape
    ((150, 3), (150, 2))
    >>> model.to_gaussian_mixture().means_.shape
    (6, 4)
    """

    history_: list[dict[str, Any]]
    _prior_centre: np.ndarray
    _prior_root: np.ndarray
    _noise: np.ndarray
    _noise_setting: float | str  # the reg_covar that gave it

    _saved = DEEP_FIELDS

    def __init__(
        self,
        layer_sizes: tuple[int, ...] = (4, 2),
        *,
        assignment: str = "auto",
        n_restarts: int = 3,
        shortlist: int | None = None,
        n_diagonals: int = 1,
        n_scales: int = 1,
        symmetries: Any = None,
        label_layer: int | None = None,
        prior_strength: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        m_step_max_iter: int = 1000,
        tol: float = 1e-3,
        n_init: int = 1,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.layer_sizes = layer_sizes
        self.assignment = assignment
        self.n_restarts = n_restarts
        self.shortlist = shortlist
        self.n_diagonals = n_diagonals
        self.n_scales = n_scales
        self.symmetries = symmetries
        self.label_layer = label_layer
        self.prior_strength = prior_strength
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.m_step_max_iter = m_step_max_iter
        self.tol = tol
        self.n_init = n_init
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def score_samples(self, X: Any, shortlist: int | None = None) -> np.ndarray:
        """The log-density of each row, summed over all paths however the model was trained.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        shortlist : int, optional
            Gives a faster lower bound: the sum over the paths under each row's ``shortlist`` most
            likely pairs of top node and symmetry.

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. A row with NaN has the density of its other values.
        """
        if shortlist is not None:
            check_integer("shortlist", shortlist, 1)
        return self._map(X, "scores", (), np.float64, shortlist=shortlist)

    def predict_paths(self, X: Any) -> np.ndarray:
        """The most probable path of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_layers)
            The node in each layer, from the top down.
        """
        check_is_fitted(self)
        return self._map(X, "best_paths", (self.weights_.ndim,), np.intp)

    def to_gaussian_mixture(self) -> GaussianMixture:
        """The same density as a flat mixture.

        Returns
        -------
        GaussianMixture
            It has a component for each path, diagonal, scale and symmetry, in C order.
        """
        check_is_fitted(self)
        flat = GaussianMixture.from_parameters(*self._listable().flatten())
        note_labels(flat, labels_in(self))
        return flat.set_params(random_state=self.random_state, n_jobs=self.n_jobs)

    def _listable(self) -> Gaussians:
        model = self.__deepmix_gaussians__()
        if model.count > (limit := MAX_VALUES // model.n_features**2):
            raise ValueError(
                f"This model has {model.count:,} Gaussians, and a flat mixture of "
                f"{model.n_features} columns is limited to {limit:,}. Score with the deep model "
                "itself, or fit a smaller mixture to its samples."
            )
        return model

    def _conditional(self, known: Known) -> GaussianMixture:
        return GaussianMixture.from_parameters(*condition(self._listable(), known)[:3])

    def _objective(self) -> float:
        return self.history_[-1]["objective"]

    def _summary(self, heading: list[str]) -> Summary:
        model, prior = self._model(), self._prior()
        heading = [
            *heading,
            "",
            *above_the_top(model),
            f"Layer 0, the top: {model.sizes[0]} nodes.",
        ]
        ending = []
        for layer, size in enumerate(model.sizes[1:], 1):
            ending += ["", f"Layer {layer}: {size} nodes, in units of a typical top node's spread."]
            ending += ["", *aligned(lower_nodes(model, layer, prior))]
        if not model.symmetries.trivial:
            ending += ["", f"Symmetries: {len(model.symmetries)}, one of which acts last."]
        top = top_nodes(model, tuple(labels_in(self)))
        return summarise(heading, top.weights, profiles_of(top), "node", ending=ending)

    def _check_state(self, fields: Fields) -> None:
        check_deep(fields)

    def _check_settings(self) -> None:
        super()._check_settings()
        sizes = check_layer_sizes(self.layer_sizes)
        check_paths(sizes)
        check_diagonals(self.n_diagonals, sizes)
        self._label_layer(len(sizes))
        check_choice("assignment", self.assignment, ("auto", "coordinate", "hard", "soft"))
        check_integer("n_restarts", self.n_restarts, 1)
        check_integer("n_scales", self.n_scales, 1, MAX_SCALES)
        check_integer("m_step_max_iter", self.m_step_max_iter, 1)
        check_amount("prior_strength", self.prior_strength, ["auto"])
        if self.shortlist is not None:
            check_integer("shortlist", self.shortlist, 1)
            if self.assignment == "coordinate":
                raise ValueError('shortlist needs assignment="soft" or "hard".')

    def _label_layer(self, depth: int) -> int | None:
        layer = self.label_layer
        if layer is not None and not (isinstance(layer, Integral) and -depth <= layer < depth):
            raise ValueError(f"label_layer must be None or from 0 to {depth - 1}; got {layer!r}.")
        return None if layer is None else layer % depth

    def _n_nodes(self) -> int:
        return max(self._sizes())

    @property
    def _n_features_out(self) -> int:
        layer = self._label_layer(self.weights_.ndim)
        return self.weights_.size if layer is None else self.weights_.shape[layer]

    def _progress(self) -> Progress:
        return Bar()

    def _start_stream(self, steps: Any) -> Run:
        """More rows are to come, so the first batch gets few iterations."""
        steps.starter.limits, steps.lent = Limits(0, 0.0), steps.lent.on_stream()
        return driver.fit(steps, Limits(2 + 4 * len(self._sizes()), tol=0.0))

    def _learn_paced(
        self,
        X: np.ndarray,
        step_size: float,
        inertia: float = 0.0,
        momentum: float = 0.0,
        earlier: Layers | None = None,
    ) -> Layers | None:
        """`partial_fit` with `PacedSteps`. Returns the ``earlier`` of the next batch: the model
        that this one began from, or None if it added or replaced nodes."""
        before = self._model() if self.__sklearn_is_fitted__() else None
        pace = {"inertia": inertia, "momentum": momentum, "earlier": earlier}
        run = self._learn_batch(X, None, step_size, lambda steps: PacedSteps(**vars(steps) | pace))
        return None if run.iterations[-1].event else before

    def _sizes(self) -> tuple[int, ...]:
        return check_layer_sizes(self.layer_sizes)

    def _steps(self, table: Table, resumed: Resumed | None) -> Steps:
        rows, sizes, d = table.rows, self._sizes(), table.rows.n_features
        check_paths(sizes, d)
        check_diagonals(self.n_diagonals, sizes, d)
        symmetries = check_symmetries(self.symmetries, d)
        check_paths(sizes, d, len(symmetries))
        seen = table.weight + (resumed.weight if resumed else 0.0)
        given = self.prior_strength
        lent = Lent.auto(sizes[0], rows, seen) if given == "auto" else Lent(*4 * [float(given)])
        # Each batch of a stream must draw differently.
        seed = deepcopy(table.rng).randint(2**31)
        rng = np.random.default_rng([seed, self.n_iter_ if resumed else 0])
        widens = resumed is None or (not resumed.weight and sizes[0] > resumed.model.sizes[0])
        flat: Any = self._flat_start(table, lent.top, symmetries) if widens else None
        resolution = resumed.resolution if resumed else flat.steps.regulariser.resolution
        reg = Regulariser(self.reg_covar, resolution, rounding_share(lent.top, sizes[0], seen))
        prior = None
        if resumed is not None:
            # More top nodes are narrower, so they take the typical covariance of a cold fit.
            root = flat.fit(deadline=0.0)[1] if widens else resumed.prior.root
            prior = DeepPrior.of(resumed.model, root, lent, reg)
            noise = resumed.prior.noise if self.reg_covar == self._noise_setting else prior.noise
            prior = replace(prior, centre=resumed.prior.centre, noise=noise)
        shortlist = self.shortlist and int(self.shortlist)
        search = PathSearch(self.assignment, int(self.n_restarts), shortlist)
        effort = Effort(int(self.m_step_max_iter), _M_STEP_TOL * self.tol, self.n_jobs)
        structure = int(self.n_diagonals), *sizes
        return DeepSteps(rows, structure, search, effort, reg, lent, seen, rng, flat, prior)

    def _flat_start(self, table: Table, strength: float, symmetries: Symmetries) -> Any:
        """A flat mixture cannot share its nodes among symmetries, so with those it only starts."""
        settings: Any = {"prior_strength": strength, "reg_covar": self.reg_covar}
        template = GaussianMixture(self._sizes()[0], random_state=table.rng, **settings)
        steps = template._steps(template._table(table.rows).sampled(), None)
        max_iter = min(self.max_iter, template.max_iter) if len(symmetries) == 1 else 0
        return FlatStart(steps, Limits(max_iter, self.tol), int(self.n_scales), symmetries)

    def _rescaled(self, resumed: Resumed, factors: np.ndarray, shifts: np.ndarray) -> Resumed:
        model, prior, noise = resumed.model, resumed.prior, resumed.prior.noise
        if not model.symmetries.trivial:
            return resumed
        if isinstance(self._noise_setting, str):  # The noise was all of such a column's variance.
            noise = np.where(factors != 1, RELATIVE * factors**2, 1.0) * noise
        root, centre = factors[:, None] * prior.root, factors * prior.centre + shifts
        prior = replace(prior, root=root, centre=centre, noise=noise)
        return resumed._replace(model=model.rescaled(factors, shifts), prior=prior)

    def _prior(self) -> DeepPrior:
        """What is kept of it. Its strength follows the settings and the rows."""
        noise = self._noise
        return DeepPrior(self._prior_root, self._prior_centre, noise, noise, Lent(0, 0, 0, 0))

    def _resumed(self) -> tuple[Layers, DeepPrior]:
        model, sizes = self._model(), self._sizes()
        symmetries = check_symmetries(self.symmetries, model.n_features)
        shrunk = len(sizes) < len(model.sizes) or any(map(int.__lt__, sizes, model.sizes))
        for name, changed in [
            (f"layer_sizes can only grow, but went from {model.sizes} to {sizes}", shrunk),
            ("n_diagonals can only grow", self.n_diagonals < len(model.diagonals)),
            ("n_scales changed", self.n_scales != len(model.scales)),
            ("symmetries changed", not np.array_equal(symmetries.matrices, self._symmetries)),
        ]:
            if changed:
                raise ValueError(
                    f"{name}, so the fitted model cannot go on training. Set it back, or call fit "
                    "with warm_start=False."
                )
        return model, self._prior()

    def _adopt(self, run: Run, continues_stream: bool) -> None:
        steps: Any = run.steps
        model, prior = run.model, steps.prior
        self.layer_matrices_ = [np.ascontiguousarray(A) for A in model.matrices]
        self.layer_biases_ = [np.ascontiguousarray(b) for b in model.biases]
        self.weights_, self.scales_ = model.weights, model.scales
        self.scale_weights_, self.symmetry_weights_ = model.scale_weights, model.symmetry_weights
        self._symmetries = model.symmetries.matrices
        self.diagonals_ = np.ascontiguousarray(model.diagonals.deviations)
        self.diagonal_biases_ = np.ascontiguousarray(model.diagonals.biases)
        self.diagonal_weights_ = model.diagonals.weights
        self._prior_centre, self._prior_root = prior.centre, prior.root
        self._noise, self._noise_setting = prior.noise, self.reg_covar
        earlier = self.history_[1 - STREAM_HISTORY :] if continues_stream else []
        elapsed = earlier[-1]["seconds"] if earlier else 0.0
        self.history_ = earlier + [
            {
                "objective": i.objective,
                "layer_sizes": i.sizes[1:],
                "event": i.event,
                "seconds": elapsed + i.seconds,
            }
            for i in run.iterations
        ]

    def _model(self) -> Layers:
        diagonals = Diagonals.identity(*self.layer_biases_[0].shape)
        if self.diagonal_weights_.shape[1] > 1:
            arrays = self.diagonals_, self.diagonal_biases_, self.diagonal_weights_
            diagonals = Diagonals(*(np.asarray(array, np.float64) for array in arrays))
        return Layers(
            [np.asarray(A, np.float64) for A in self.layer_matrices_],
            [np.asarray(b, np.float64) for b in self.layer_biases_],
            self.weights_,
            self.scales_,
            self.scale_weights_,
            Symmetries(self._symmetries),
            self.symmetry_weights_,
            diagonals,
        )

    def _job(self, rows: Rows, output: str, shortlist: int | None = None) -> JobFactory:
        layer = None if output == "best_paths" else self._label_layer(self.weights_.ndim)
        size = None if shortlist is None else int(shortlist)
        return partial(Scoring, self._model(), rows.in_float32, output, layer, size)

    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        X, paths = self._model().sample(n, rng)
        layer = self._label_layer(self.weights_.ndim)
        return X, paths if layer is None else np.unravel_index(paths, self.weights_.shape)[layer]
