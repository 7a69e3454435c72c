"""The mean map of a plan between mixtures (Delon and Desolneux, 2020).

``T(x) = sum_ij P(i | x) plan_ij / w_i T_ij(x)``, where ``T_ij`` is the optimal affine map from
component i to component j. In the coordinates ``z`` that make i standard, that is a rotation.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from deepmix._frames import column_names
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers, as_floats, column_order
from deepmix.transport._costs import row_slices
from deepmix.transport._mixtures.bures import rotations
from deepmix.transport._mixtures.components import Components
from deepmix.transport._result import Shipments

_NEGLIGIBLE = 1e-14  # a posterior
_SITES_IN_TASK = 8


def check_rows(X: Any, width: int, names: tuple[str, ...]) -> tuple[Floats, Integers]:
    """The rows, and where each of the model's columns stands in them."""
    rows, given = as_floats(X, "X"), column_names(X)
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"X must have shape (n_samples, {width}); got {rows.shape}.")
    if not (np.abs(rows) < 1e150).all():
        raise ValueError("X holds NaN, a missing value or a number past 1e150. Impute it first.")
    if not names or given is None or tuple(given) == names:
        return rows, np.arange(width)
    if (order := column_order(names, given)) is None:
        raise ValueError(f"X has the columns {list(given)}, but the models have {list(names)}.")
    return rows, np.array(order)


def move_rows(
    X: Floats, p: Components, q: Components, plan: Shipments, n_jobs: int | None
) -> Floats:
    mean_map = _MeanMap(p, q, plan)
    sites, moved = np.unique(mean_map.sources[0]), np.empty_like(X)
    tasks = row_slices(len(sites), 1, _SITES_IN_TASK)
    for part in row_slices(len(X), X.shape[1], 1 << 20):
        rows = X[part]

        def log_density(task: slice, rows: Floats = rows) -> Floats:
            joints = [mean_map.standardise(rows, site)[1] for site in sites[task]]
            return logsumexp(np.vstack(joints), axis=0)

        totals = np.full(len(rows), -np.inf)
        for values in thread_map(log_density, tasks, n_jobs):
            np.logaddexp(totals, values, out=totals)
        if not np.isfinite(totals).all():
            raise ValueError("X has a row too far from every component of p to be placed.")

        def images(task: slice, rows: Floats = rows, totals: Floats = totals) -> Floats:
            sums = np.zeros((len(rows), X.shape[1] + 1))
            for site in sites[task]:
                mean_map.add_images(rows, totals, site, sums)
            return sums

        sums = sum(thread_map(images, tasks, n_jobs), np.zeros((len(rows), X.shape[1] + 1)))
        moved[part] = sums[:, :-1] / sums[:, -1:]
    return moved


class _MeanMap:
    def __init__(self, p: Components, q: Components, plan: Shipments) -> None:
        self.p, self.q, self.diagonal = p, q, p.diagonal and q.diagonal
        self.sources, self.targets = p.locate(plan.rows), q.locate(plan.columns)
        self.shares = plan.amounts / p.weights[self.sources]

    def standardise(self, X: Floats, site: int) -> tuple[Floats, Floats]:
        """The rows in the coordinates of a site's shape, and their log joint at each scale."""
        p, d = self.p, X.shape[1]
        radii = p.radii[site, :, None]
        if self.diagonal:
            root = sizes = p.shape_diagonals(np.array([site]))[0]
        else:
            root = p.shape_roots(np.array([site]))[0]
            sizes = np.abs(np.diagonal(np.linalg.qr(root, mode="r")))
        # Each size is a column's deviation given the columns before it.
        if not (sizes > 1e-14 * (root if self.diagonal else np.abs(root).max(axis=0))).all():
            raise ValueError(
                "p has a singular covariance, so it has no density to place rows by. Fit it with "
                "a reg_covar above 0."
            )
        Z = X - p.means[site]
        Z = Z / root if self.diagonal else Z @ np.linalg.inv(root)
        with np.errstate(divide="ignore", over="ignore"):
            squares = np.einsum("ij,ij->i", Z, Z) / radii**2
            offsets = np.log(p.weights[site, :, None]) - d * np.log(radii) - np.log(sizes).sum()
        dof = np.inf if p.dof is None else p.dof[site]
        if dof == np.inf:
            return Z, offsets - squares / 2
        offsets += gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(dof / 2 - 1)
        return Z, offsets - (dof + d) / 2 * np.log1p(squares / (dof - 2))

    def add_images(self, X: Floats, totals: Floats, site: int, sums: Floats) -> None:
        """Add the weighted images of the rows through one site, and last their weights."""
        p, q = self.p, self.q
        Z, joints = self.standardise(X, site)
        (rows,) = (joints.max(axis=0) - totals > np.log(_NEGLIGIBLE)).nonzero()
        if not len(rows):
            return
        (moves,) = (self.sources[0] == site).nonzero()
        scales, targets = self.sources[1][moves], (self.targets[0][moves], self.targets[1][moves])
        partners, places = np.unique(targets[0], return_inverse=True)
        # What each scale of this site sends to each partner: weight, and weight times stretch.
        weights, stretches = np.zeros((2, p.radii.shape[1], len(partners)))
        np.add.at(weights, (scales, places), self.shares[moves])
        ratios = q.radii[targets] / p.radii[site, scales]
        np.add.at(stretches, (scales, places), self.shares[moves] * ratios)
        posteriors, Z = np.exp(joints[:, rows] - totals[rows]).T, Z[rows]
        images = posteriors @ (weights @ np.c_[q.means[partners], np.ones(len(partners))])
        if self.diagonal:
            images[:, :-1] += Z * (posteriors @ stretches @ q.shape_diagonals(partners))
        else:
            left, maps = p.shape_roots(np.array([site])), np.zeros((len(weights), Z.shape[1] ** 2))
            for part in row_slices(len(partners), maps.shape[1]):
                right = q.shape_roots(partners[part])
                maps += stretches[:, part] @ (rotations(left, right) @ right).reshape(
                    len(right), -1
                )
            for scale in np.unique(scales):
                images[:, :-1] += posteriors[:, scale, None] * (
                    Z @ maps[scale].reshape(Z.shape[1], -1)
                )
        sums[rows] += images
