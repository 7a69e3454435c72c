"""The grid of models and sizes, and the starts that are tried in its cells.

Every family enters at every size from one start. The leader at each size tries some others, and
then the best size and its neighbours are searched locally, by splitting and merging components.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.start.moves import merges, split_merges, splits
from deepmix._models.start.sample import Start
from deepmix.selection._candidates import Candidate, Criterion, candidate_of
from deepmix.selection._models import Model
from deepmix.selection._race import FIRST_ITERATIONS, TO_THE_END, by_order, race

_MOVES = 4  # splits and merges that are tried in a round of the local search
_RESTARTS = 3  # in its first round
_MAX_ROUNDS = 6  # of the local search at one size
_LEAST_GAIN = 2.0  # On BIC's scale, a smaller difference is no evidence (Kass and Raftery, 1995).
# Columns. In more, to split a cluster gains more than to join two loses, so moves undo clusters.
_MAX_MOVED = 128
_DEEP_ROWS = 4  # for each parameter of the best flat model, below which depth is not tried

Starts = list[Start]  # one for each of the criterion's tables


class Grid:
    """If it is ``exhaustive``, every candidate is run to its end."""

    def __init__(self, models: list[Model], criterion: Criterion, exhaustive: bool) -> None:
        self.models = [model for model in models if model.shares_starts]
        self.others = [model for model in models if not model.shares_starts]
        self.criterion, self.exhaustive = criterion, exhaustive
        self.cells: dict[int, dict[Model, Candidate]] = {}  # the best of each size and model

    def search(self, sizes: list[int], verbose: bool) -> list[Candidate]:
        for k in sizes:
            self.cells[k] = {}
            if self.models:
                self._explore(k)
            for model in self.others:
                if not model.follows:
                    self._enter([model], k, None)
            if verbose:
                leader, name = self._ranked(k)[0], self.criterion.name
                print(f"{k} components: {leader.model.name}, {name} {leader.scores[name]:.6g}")
        searched: set[int] = set()
        while self.models and self.criterion.tables[0].rows.n_features <= _MAX_MOVED:
            best = race(self._candidates())
            waiting = self.cells.keys() - searched
            near = [k for k in (best.k, best.k - 1, best.k + 1) if k in waiting]
            if not near:
                break
            searched.add(near[0])
            self._search_locally(near[0], best)
        for candidate in self._candidates() if self.exhaustive else []:
            candidate.advance(TO_THE_END)
        self._deepen(race(self._candidates()))
        return self._candidates()

    def _candidates(self) -> list[Candidate]:
        return [candidate for row in self.cells.values() for candidate in row.values()]

    def _explore(self, k: int) -> None:
        self._enter(self._openers(k), k, self._restart(k, 0))
        self._try_other_starts(k)
        self._bring_followers(k)

    def _try_other_starts(self, k: int) -> None:
        """Ward's agglomeration, and a split of the best fit with one component fewer."""
        if k > 1 and (leader := self._leader(k)):
            starts = [self._restart(k, 1), *self._moved(self._leader(k - 1), splits, 1)]
            self._challenge(leader, starts)

    def _search_locally(self, k: int, best: Candidate) -> None:
        """Try other starts for the leader. Each time that one gains, the others start from it."""
        starts = [self._restart(k, 2 + index) for index in range(_RESTARTS * (k > 1))]
        starts += self._moved(self._leader(k - 1), splits, 2)
        starts += self._moved(self._leader(k + 1), merges, 2)
        for index in range(_MAX_ROUNDS):
            if (leader := self._leader(k)) is None or k == 1:
                return
            before = race([leader]).loss
            self._challenge(leader, starts + self._moved(leader, split_merges, _MOVES))
            leader, starts = self._leader(k) or leader, []
            if leader.loss < before - _LEAST_GAIN or (index == 0 and k == best.k):
                rivals = [m for m in self.cells[k] if m.shares_starts and m is not leader.model]
                self._enter(rivals, k, self._from(leader))
                race(self._ranked(k), best)
                self._bring_followers(k)
            if self._ranked(k)[0].loss > before - _LEAST_GAIN or k != best.k:
                return

    def _challenge(self, leader: Candidate, starts: list[Starts]) -> None:
        """Race the leader against its own model from other starts."""
        rivals = [Candidate(leader.model, leader.k, self.criterion, start) for start in starts]
        best = min(self._candidates(), key=by_order)
        self._keep(race([leader, *rivals], best))

    def _bring_followers(self, k: int) -> None:
        """Enter the models that follow those that do well, each from the fit that it follows."""
        while True:
            ranked = [each for each in self._ranked(k) if each.model.shares_starts and each.runs]
            good = ranked[:2] + [each for each in ranked if each.model.has_factors][:1]
            due = {
                model: candidate
                for candidate in good
                for model in self.models
                if candidate.model.name in model.follows and model not in self.cells[k]
            }
            if not due:
                return
            for model, candidate in due.items():
                self._enter([model], k, self._from(candidate))
            race(self._ranked(k), min(self._candidates(), key=by_order))

    def _deepen(self, best: Candidate) -> None:
        if self.criterion.tables[0].rows.n_counted >= _DEEP_ROWS * best.n_parameters:
            due = [model for model in self.others if best.model.name in model.follows]
            self._enter(due, best.k, None)

    def _openers(self, k: int) -> list[Model]:
        models = [model for model in self.models if not model.follows]
        return [m for m in models if self.exhaustive or k > 1 or not m.needs_two]

    def _enter(self, models: list[Model], k: int, starts: Starts | None) -> None:
        for model in models:
            self._keep(candidate_of(model, k, self.criterion, starts).advance(FIRST_ITERATIONS))

    def _keep(self, new: Candidate) -> None:
        old = self.cells[new.k].get(new.model, new)
        self.cells[new.k][new.model] = min(old, new, key=by_order)

    def _ranked(self, k: int) -> list[Candidate]:
        return sorted(self.cells.get(k, {}).values(), key=by_order)

    def _leader(self, k: int) -> Candidate | None:
        """The best candidate of this size from which others can start."""
        usable = (each for each in self._ranked(k) if each.model.shares_starts and each.runs)
        return next(usable, None)

    def _restart(self, k: int, index: int) -> Starts:
        def labels(starts: Any) -> np.ndarray:
            full = COVARIANCE_TYPES["full"]
            return starts.restart(k, full, index) if index else starts.thorough(k, full)

        return [table.start(labels(table.starts), k) for table in self.criterion.tables]

    def _from(self, source: Candidate) -> Starts:
        pairs = zip(self.criterion.tables, source.posteriors(), strict=True)
        return [Start(table.sample, posteriors) for table, posteriors in pairs]

    def _moved(
        self, source: Candidate | None, move: Callable[..., list[np.ndarray]], n: int
    ) -> list[Starts]:
        """Up to ``n`` changes to a candidate's fit, made alike in every table."""
        if source is None:
            return []
        each = [
            [Start(table.sample, moved) for moved in move(table.starts, posteriors, n)]
            for table, posteriors in zip(self.criterion.tables, source.posteriors(), strict=True)
        ]
        return [list(starts) for starts in zip(*each, strict=False)]
