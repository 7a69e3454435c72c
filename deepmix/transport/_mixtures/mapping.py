"""The mean map of a plan between mixtures (Delon and Desolneux, 2020).

``T(x) = sum_ij P(i | x) plan_ij / w_i T_ij(x)``, where ``T_ij`` is the optimal affine map from
component i to component j. In the coordinates ``z`` that make i standard, that is a rotation.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from deepmix._spans import spans
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._mixtures.bures import aligned
from deepmix.transport._mixtures.factorisation import Factorisation, check_size, to_estimator
from deepmix.transport._result import Shipments

_NEGLIGIBLE = -32.0  # nats under a row's likeliest component
_BLOCK_VALUES = 1 << 23  # of the rows, or their scores, held at once: 64 MiB


def move_rows(
    X: Floats, p: Factorisation, q: Factorisation, plan: Shipments, n_jobs: int | None
) -> Floats:
    """A missing value counts as its mean under ``p``, given the rest of its row, and stays NaN."""
    if X.ndim != 2 or X.shape[1] != p.n_features:
        raise ValueError(f"X must have shape (n_samples, {p.n_features}); got {X.shape}.")
    if (np.abs(X) >= 1e150).any():
        raise ValueError("X holds infinity or a number past 1e150. Make it NaN, or drop its row.")
    missing = np.isnan(X)
    if missing.any():
        check_size(p.weights.size, p.n_features, "Moving rows with missing values")
        X = to_estimator(p.gaussians(*p.weights.nonzero()), ()).impute(X)
    mean_map = _MeanMap(p, q, plan)
    moved = np.empty_like(X)
    for part in spans(len(X), max(X.shape[1], len(mean_map.sites)), _BLOCK_VALUES):
        moved[part] = mean_map.move(X[part], n_jobs)
    moved[missing] = np.nan
    return moved


class _MeanMap:
    def __init__(self, p: Factorisation, q: Factorisation, plan: Shipments) -> None:
        self.p, self.q = p, q
        self.diagonal = p.diagonal and q.diagonal
        self.sources, self.targets = p.locate(plan.rows), q.locate(plan.columns)
        self.shares = plan.amounts / p.weights[self.sources]
        self.sites = np.unique(self.sources[0])

    def move(self, X: Floats, n_jobs: int | None) -> Floats:
        def score(site: int) -> Floats:
            standardise = self._standardiser(site)
            parts = spans(len(X), X.shape[1], 1 << 15)
            return np.concatenate([standardise(X[part])[1].max(axis=0) for part in parts])

        joints = np.array(list(thread_map(score, self.sites, n_jobs)))
        tops = joints.max(axis=0)
        if not np.isfinite(tops).all():
            raise ValueError("X has a row too far from every component of p to be placed.")

        def images(place: int) -> tuple[Integers, Floats]:
            rows = np.flatnonzero(near[place])
            return rows, self._images(X[rows], tops[rows], self.sites[place])

        near = joints - tops > _NEGLIGIBLE
        sums = np.zeros((len(X), X.shape[1] + 1))
        for rows, values in thread_map(images, np.flatnonzero(near.any(axis=1)).tolist(), n_jobs):
            sums[rows] += values
        return sums[:, :-1] / sums[:, -1:]

    def _standardiser(self, site: int) -> Callable[[Floats], tuple[Floats, Floats]]:
        """From rows to the coordinates of a site's shape, and their log joint at each scale."""
        p = self.p
        d = p.n_features
        radii = p.radii[site, :, None]
        # Each size is a column's deviation given the columns before it.
        if self.diagonal:
            root = p.shape_diagonals(np.array([site]))[0]
            sizes = largest = root
        else:
            root = p.shape_roots(np.array([site]))[0]
            sizes = np.abs(np.diagonal(np.linalg.qr(root.T, mode="r")))
            largest = np.abs(root).max(axis=1)
        if not (sizes > 1e-14 * largest).all():
            raise ValueError(
                "p has a singular covariance, so it has no density to place rows by. Fit it with "
                "a reg_covar above 0."
            )
        inverse = 1 / root if self.diagonal else np.linalg.inv(root.T)
        with np.errstate(divide="ignore"):
            offsets = np.log(p.weights[site, :, None]) - d * np.log(radii) - np.log(sizes).sum()
        dof = np.inf if p.dof is None else p.dof[site]
        if dof < np.inf:
            offsets += gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(dof / 2 - 1)

        def standardise(X: Floats) -> tuple[Floats, Floats]:
            with np.errstate(over="ignore"):
                residuals = X - p.means[site]
                Z = residuals * inverse if self.diagonal else residuals @ inverse
                squares = np.einsum("ij,ij->i", Z, Z) / radii**2
            if dof < np.inf:
                squares = (dof + d) * np.log1p(squares / (dof - 2))
            return Z, offsets - squares / 2

        return standardise

    def _images(self, X: Floats, tops: Floats, site: int) -> Floats:
        """The weighted images of rows through one site, and last their weights."""
        p, q = self.p, self.q
        Z, joints = self._standardiser(site)(X)
        (moves,) = (self.sources[0] == site).nonzero()
        scales = self.sources[1][moves]
        targets = self.targets[0][moves], self.targets[1][moves]
        partners, places = np.unique(targets[0], return_inverse=True)
        # What each scale of this site sends to each partner: weight, and weight times stretch.
        weights, stretches = np.zeros((2, p.radii.shape[1], len(partners)))
        np.add.at(weights, (scales, places), self.shares[moves])
        ratios = q.radii[targets] / p.radii[site, scales]
        np.add.at(stretches, (scales, places), self.shares[moves] * ratios)
        posteriors = np.exp(joints - tops).T  # but for each row's own factor
        images = posteriors @ (weights @ np.c_[q.means[partners], np.ones(len(partners))])
        if self.diagonal:
            images[:, :-1] += Z * (posteriors @ stretches @ q.shape_diagonals(partners))
            return images
        root = p.shape_roots(np.array([site]))
        d = p.n_features
        maps = np.zeros((len(weights), d, d))  # from z, at each scale
        for part in spans(len(partners), d * d):
            target_roots = aligned(q.shape_roots(partners[part]), root)
            maps += np.tensordot(stretches[:, part], target_roots, 1)
        for scale in np.unique(scales):
            images[:, :-1] += posteriors[:, scale, None] * (Z @ maps[scale].T)
        return images
