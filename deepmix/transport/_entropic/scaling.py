"""Matrix scaling: the iteration behind ``sinkhorn``.

With the rows always scaled to their weights, the dual is a smooth concave function of the columns'
log-scalings. Each round takes one Sinkhorn step, which mends badly scaled columns, and one damped
Newton step, which moves the slow directions. Epsilon falls to its target in stages. Scalings are
absorbed into the costs before they can overflow, so the entries that matter stay near zero, at
full precision, however small epsilon is.
"""

import math
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve

from deepmix.transport._checks import Floats
from deepmix.transport._costs import sum_over_rows, typical_cost

_FALL = 4.0  # of epsilon, from one stage to the next
_HIGHEST = 1e300  # epsilon, so that it stays finite as it rises
_FIRST_TOL = 3e-2  # An early stage has only to give the next a start.
_REACH = 20.0  # the range of log-scalings in one step, and between absorptions
_CUTOFF = -75.0  # logits under this cannot matter within two such ranges
_ABSORPTIONS = 12  # a stage that needs more has too far to go at its epsilon
_SPARSE_SHARE = 0.08  # of the kernel's entries, under which it is stored as sparse
_TREE_LIKE = 24  # links for each column, under which a sparse factor stays sparse
# Columns up to which Newton's system is factored: always, and once conjugate gradients stall.
_SMALL, _FACTORABLE = 128, 3000


class Scaling:
    """Entropic transport between positive weights that each sum to 1.

    ``slack`` is ``cost - f[:, None] - g``. ``epsilon`` and ``error`` are the current stage's.
    """

    def __init__(self, a: Floats, b: Floats, cost: Floats, max_iter: int) -> None:
        self.a, self.b, self._cost, self._max_iter = a, b, cost, max_iter
        self.slack, self._buffer = np.empty(cost.shape), np.empty(cost.shape)
        self.n_iter = 0
        self._reset()

    def _reset(self) -> None:
        self.f = self._cost.min(axis=1)
        np.subtract(self._cost, self.f[:, None], out=self.slack)
        self.g = self.slack.min(axis=0)
        self.slack -= self.g
        self._floor = self.a @ self.f + self.b @ self.g  # what every plan costs at least
        self._logs = np.zeros(len(self.b))
        self._damping = 1e-2
        self._factor = len(self.b) <= _SMALL
        self.epsilon, self.error = 1.0, math.inf

    @property
    def usual_cost(self) -> float:
        """About what a unit of mass pays over the least costs of its row and column."""
        return float(self.epsilon + abs(self.a @ self.f + self.b @ self.g - self._floor))

    def run(self, epsilon: float, tol: float) -> bool:
        """Return whether the columns came within ``tol`` at ``epsilon``."""
        start = max(epsilon, min(typical_cost(self.slack.ravel()) / 16, _HIGHEST))
        while self._descend(start, epsilon, tol):
            # A start among huge costs that the plan does not use has rounded the others away.
            if start < 1e5 * self.usual_cost:
                return True
            start = self.usual_cost
            self._reset()
        return False

    def _descend(self, level: float, epsilon: float, tol: float) -> bool:
        stage_tol, slope, previous = _FIRST_TOL, np.zeros_like(self.g), None
        patience = _ABSORPTIONS
        while True:
            self._drift = slope * (level - self.epsilon)  # of g, since the last stage ended
            self._absorb(level, self._drift)
            if not self._converge(tol if level == epsilon else max(tol, stage_tol), patience):
                # Mass that a loose stage overlooked must cross a barrier of many epsilons.
                patience *= 1 if previous is None else 2
                level, stage_tol, previous = min(level * _FALL**3, _HIGHEST), tol, None
                slope[:] = 0
            elif level == epsilon:
                return True
            else:
                # The potentials are nearly linear in epsilon, which predicts the next stage's.
                if previous is not None:
                    slope = (self._drift + level * self._logs) / (level - previous)
                previous, stage_tol = level, stage_tol / 3
                level = epsilon if level < 1.5 * _FALL * epsilon else level / _FALL
            if self.n_iter >= self._max_iter:
                return False

    def finish(self) -> Floats:
        """Return the plan, which is then ``a[:, None] * b * exp(-slack / epsilon)``."""
        plan = self._buffer
        if sparse.issparse(self._kernel):
            self._kernel.toarray(out=plan)
        plan *= self._v
        plan *= (self.a / self._row_sums)[:, None]
        self._shift(-self.epsilon * np.log(self._row_sums), slice(None))
        self.g += self.epsilon * self._logs
        self.slack -= self.epsilon * self._logs
        return plan

    def _shift(self, change: Floats, rows: slice) -> None:
        self.f[rows] += change
        self.slack[rows] -= change[:, None]

    def _absorb(self, epsilon: float, nudge: Floats | float = 0.0) -> None:
        """Move the scalings into the potentials, and build the kernel with 1 atop each row."""
        change = self.epsilon * self._logs + nudge
        self.g += change
        self.epsilon, log_b = epsilon, np.log(self.b)

        def rebuild(rows: slice) -> int:
            slack, logits = self.slack[rows], self._buffer[rows]
            slack -= change
            self._shift(slack.min(axis=1), rows)
            np.divide(slack, -epsilon, out=logits)
            logits += log_b
            top = logits.max(axis=1)
            logits -= top[:, None]
            self._shift(-epsilon * top, rows)
            kept = logits > _CUTOFF
            np.exp(np.maximum(logits, _CUTOFF, out=logits), out=logits)
            logits *= kept
            return int(np.count_nonzero(kept))

        n_kept = sum_over_rows(rebuild, len(self.a), len(self.b))
        self._kernel: Any = self._buffer  # dense or sparse
        if len(self.b) > _SMALL and n_kept < _SPARSE_SHARE * self._buffer.size:
            self._kernel = _compress(self._buffer)
        self._transposed = self._kernel.T
        self._move_to(np.zeros(len(self.b)))

    def _move_to(self, logs: Floats) -> None:
        self._logs, self._v = logs, np.exp(logs)
        self._row_sums = self._kernel @ self._v
        self._sums = self._v * (self._transposed @ (self.a / self._row_sums))
        self.error = float(np.abs(self._sums - self.b).sum())

    def _converge(self, tol: float, patience: int) -> bool:
        absorptions, newton = 0, False
        while self.error > tol:
            if self.n_iter >= self._max_iter or absorptions > patience:
                return False
            self.n_iter += 1
            if newton:
                self._newton_step(tol)
            else:
                step = np.log(self.b / np.maximum(self._sums, 1e-300))
                self._move_to(self._logs + step.clip(-_REACH / 2, _REACH / 2))
            newton = not newton
            if np.ptp(self._logs) > _REACH:
                self._drift += self.epsilon * self._logs
                self._absorb(self.epsilon)
                absorptions += 1
        return True

    def _newton_step(self, tol: float) -> None:
        gradient = self.b - self._sums
        diagonal = self._sums + self._damping * self.b
        if self._factor:
            step = self._solve_by_factoring(gradient, diagonal)
        else:
            step = self._solve_by_iterating(gradient, diagonal, tol)
        step -= self.b @ step
        span = float(np.ptp(step))
        full = span <= _REACH
        step *= 1 if full else _REACH / span
        logs, row_sums, error = self._logs, self._row_sums, self.error
        for _ in range(6):
            self._move_to(logs + step)
            gain = self.b @ step - self.a @ np.log(self._row_sums / row_sums)
            # Close to the answer the gain drowns in rounding, and the error has to judge.
            if gain > max(0.1 * float(gradient @ step), 1e-15) or (
                gain > -1e-15 and self.error < error
            ):
                break
            step, full = step / 3, False
        else:
            self._move_to(logs)
        self._damping = min(max(self._damping * (0.1 if full else 4), 1e-13), 1.0)

    def _solve_by_factoring(self, gradient: Floats, diagonal: Floats) -> Floats:
        """Solve with the negated Hessian, ``diag(sums) - plan.T @ diag(1 / a) @ plan``, damped."""
        root = np.sqrt(diagonal)
        half: Any = self._kernel * (np.sqrt(self.a) / self._row_sums)[:, None] * (self._v / root)
        # A link far weaker than the damping does not change the step.
        entries = half.data if sparse.issparse(half) else half
        entries[entries < self._damping / 100] = 0
        if sparse.issparse(half):
            half = half.tocsr()
            half.eliminate_zeros()
            links = half.T @ half
            if links.nnz < _TREE_LIKE * len(root):
                matrix = (sparse.eye_array(len(root)) * (1 + 1e-13) - links).tocsc()
                return spsolve(matrix, gradient / root, permc_spec="MMD_AT_PLUS_A") / root
            links = links.toarray()
        else:
            links = half.T @ half
        matrix = np.negative(links, out=links)
        matrix.flat[:: len(root) + 1] += 1 + 1e-13
        factor = linalg.cho_factor(matrix, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, gradient / root, check_finite=False) / root

    def _solve_by_iterating(self, gradient: Floats, diagonal: Floats, tol: float) -> Floats:
        """The same by conjugate gradients, each iteration of which costs one Sinkhorn step.

        scipy's ``cg`` stops on the L2 norm of the residual, and ``tol`` bounds its L1 norm.
        """
        weights, v = self.a / self._row_sums**2, self._v
        enough = max(min(0.1, math.sqrt(self.error)) * self.error, tol / 2)
        step, residual = np.zeros_like(v), gradient.copy()
        direction = residual / diagonal
        size = residual @ direction
        for _ in range(min(len(v) // 2, self._max_iter - self.n_iter)):
            self.n_iter += 1
            image = self._transposed @ (weights * (self._kernel @ (v * direction)))
            image = diagonal * direction - v * image
            length = size / (direction @ image)
            if not 0 < length < math.inf:
                break
            step += length * direction
            residual -= length * image
            if np.abs(residual).sum() < enough:
                break
            previous, size = size, residual @ (residual / diagonal)
            direction = residual / diagonal + size / previous * direction
        else:
            self._factor = len(v) <= _FACTORABLE
        return step


def _compress(matrix: Floats) -> sparse.csr_array:
    n, m = matrix.shape
    places = np.flatnonzero(matrix > 0)
    starts = places.searchsorted(np.arange(n + 1) * m)
    return sparse.csr_array((matrix.ravel()[places], places % m, starts), shape=(n, m))
