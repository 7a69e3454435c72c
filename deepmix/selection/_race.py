"""How a search spends its iterations: a few on many candidates, and the rest on the promising.

Sizes are explored from the least. At each, the last size's leading model tries a few starts, and
the other models start from the best fit that it finds. The best sizes then get more starts.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from deepmix.mixture.internal import Start
from deepmix.selection._candidates import Candidate, Judge
from deepmix.selection._models import Model
from deepmix.selection._starts import Starts

_SHORT_RUN, _LONG_RUN, _WHOLE_RUN = 2, 5, 10**9  # iterations
_CONTENDERS = 4  # models that go on from one size to the next
_PATIENCE = 2  # Sizes past the best so far. Those beyond get one start, and half the contenders.
_POLISHED = 2  # sizes
_FRESH, _MOVES, _ROUNDS = 2, 4, 6  # In polishing: new partitions, changes in a round, and rounds.
_MARGIN = 0.1  # For each parameter. On small tables, a start that gains less is as likely spurious.
_DEEP_ROWS = 4  # for each parameter of the best flat model, below which depth is not tried
_ORDER = attrgetter("order")

Shares = list[np.ndarray]  # for each of the judge's tables


class Race:
    """Unless it may ``prune``, every model is tried at every size, and run to its end."""

    def __init__(self, models: list[Model], judge: Judge, prune: bool) -> None:
        self.models = [model for model in models if model.shares_starts]
        self.others = [model for model in models if not model.shares_starts]
        self.judge, self.prune = judge, prune
        self.starts = [Starts(table) for table in judge.tables]
        self.entries: dict[int, dict[Model, Candidate]] = {}  # the best of each size and model

    def run(self, sizes: list[int], report: Callable[[Candidate], None]) -> Candidate:
        """The winner, which is sound if any candidate is."""
        for k in sizes:
            if self.models:
                self._explore(k)
            for model in self.others:
                if not model.follows:
                    self._enter([model], k, None, _WHOLE_RUN)
            report(self._ranked(k)[0])
        waiting = list(sizes) if self.models else []
        for _ in waiting[:_POLISHED]:
            waiting.remove(k := min(waiting, key=lambda k: self._ranked(k)[0].order))
            self._polish(k, thorough=len(waiting) == len(sizes) - 1)
        for candidate in [] if self.prune else self.candidates():
            candidate.advance(_WHOLE_RUN)
        self._deepen(self._finish())
        return self._finish()

    def candidates(self) -> list[Candidate]:
        return [candidate for row in self.entries.values() for candidate in row.values()]

    def _explore(self, k: int) -> None:
        earlier, best = list(self.entries), min(self.candidates(), key=_ORDER, default=None)
        hopeful = not (self.prune and best and sum(size > best.k for size in earlier) >= _PATIENCE)
        last = self._leader(earlier[-1]) if earlier else None
        starts = self._from(last, Starts.grown, 1) if last and last.k == k - 1 else []
        if hopeful or not starts:
            starts = self._fresh(Starts.own, k) + self._fresh(Starts.linked, k) * (k > 1) + starts
        if last is None or last.k == 1:  # One component tells few models apart.
            self._enter(self._openers(k), k, starts[0], 1)
            last, rivals = self._leader(k), self._ranked(k)[:_CONTENDERS]
            contenders = [candidate.model for candidate in rivals]
        else:
            contenders = self._contenders(k)[: _CONTENDERS if hopeful else _CONTENDERS // 2]
        if last and k > 1:
            self._heat(last.model, k, starts)
            others = [m for m in (contenders if self.prune else self.models) if m is not last.model]
            self._sweep(others, k)
        if hopeful:
            self._promote(k, {candidate.model for candidate in self.candidates()})

    def _polish(self, k: int, thorough: bool) -> None:
        """Try new partitions, and changes to the best fit, for as long as they gain."""
        for round_ in range(_ROUNDS if thorough else _ROUNDS // 3):
            if (
                (leader := self._leader(k)) is None
                or not leader.advance(_LONG_RUN).trials
                or k == 1
            ):
                break
            starts = self._from(leader, Starts.moved, _MOVES)
            if round_ == 0:
                for index in range(_FRESH):
                    starts += self._fresh(Starts.k_means, k, index % 2 == 0)
                if larger := self._leader(k + 1):
                    starts += self._from(larger, Starts.shrunk, 2)
            self._heat(leader.model, k, starts)
            if self._leader(k) is leader:
                break
        tried = {*self.entries[k]}
        rivals = [c.model for c in self._ranked(k)[1:_CONTENDERS] if c.model.shares_starts]
        self._sweep(rivals + [m for m in self._openers(k) if thorough and m not in tried], k)
        self._promote(k, tried)

    def _finish(self) -> Candidate:
        while not (best := min(self.candidates(), key=_ORDER)).finished:
            best.advance(_WHOLE_RUN)
        return best

    def _deepen(self, best: Candidate) -> None:
        if self.judge.tables[0].weight >= _DEEP_ROWS * best.n_parameters:
            due = [model for model in self.others if best.model.name in model.follows]
            self._enter(due, best.k, None, _WHOLE_RUN)

    def _openers(self, k: int) -> list[Model]:
        models = [model for model in self.models if not model.follows]
        return [m for m in models if not (self.prune and k == 1 and m.needs_two)]

    def _contenders(self, k: int) -> list[Model]:
        """By how far each model would trail at this size, at its latest rate of catching up."""
        gaps: dict[Model, list[tuple[int, float]]] = {}
        for size in self.entries:
            sound = [c for c in self._ranked(size) if c.sound and c.model.shares_starts]
            for candidate in sound:
                gaps.setdefault(candidate.model, []).append((size, candidate.loss - sound[0].loss))

        def trail(model: Model) -> float:
            (a, first), (b, last) = gaps[model][-2:][0], gaps[model][-1]
            return last + min(0.0, last - first) / max(b - a, 1) * (k - b)

        return sorted(gaps, key=trail)

    def _heat(self, model: Model, k: int, starts: list[Shares]) -> None:
        """A short run from each start, and a longer one from the best."""
        runs = (self._candidate(model, k, shares).advance(_SHORT_RUN) for shares in starts)
        if best := min(runs, key=_ORDER, default=None):
            self._keep(best.advance(_LONG_RUN))

    def _sweep(self, models: list[Model], k: int, n_iter: int = 1) -> None:
        """Start these from the leader. If it has collapsed, the other openers get their turn."""
        leader = self._leader(k)
        if not (leader and leader.sound):
            models = models + [m for m in self._openers(k) if m not in {*models, *self.entries[k]}]
        if models:
            shares = leader.shares() if leader else self._fresh(Starts.own, k)[0]
            self._enter(models, k, shares, n_iter)

    def _promote(self, k: int, tried: set[Model]) -> None:
        """Run the best on, and bring in the models that follow them and are not yet ``tried``."""
        while True:
            good = [candidate.advance(_LONG_RUN).model.name for candidate in self._ranked(k)[:2]]
            good += [c.model.name for c in self._ranked(k) if c.model.has_factors][:1]
            due = [m for m in self.models if m not in tried and {*good} & {*m.follows}]
            if not due:
                return
            tried.update(due)
            self._sweep(due, k, _SHORT_RUN)

    def _enter(self, models: list[Model], k: int, shares: Shares | None, n_iter: int) -> None:
        starts = None if shares is None else list(map(Start, self.judge.tables, shares))
        for model in models:
            self._keep(Candidate(model, k, self.judge, starts).advance(n_iter))

    def _candidate(self, model: Model, k: int, shares: Shares) -> Candidate:
        return Candidate(model, k, self.judge, list(map(Start, self.judge.tables, shares)))

    def _keep(self, new: Candidate) -> None:
        row = self.entries.setdefault(new.k, {})
        old = row.get(new.model)
        if old is None or (not new.sound, new.loss + _MARGIN * new.n_parameters) < old.order:
            row[new.model] = new

    def _ranked(self, k: int) -> list[Candidate]:
        return sorted(self.entries.get(k, {}).values(), key=_ORDER)

    def _leader(self, k: int) -> Candidate | None:
        """The best candidate of this size from which others can start."""
        usable = (c for c in self._ranked(k) if c.model.shares_starts and c.trials)
        return next(usable, None)

    def _fresh(self, make: Callable[..., np.ndarray], *settings: Any) -> list[Shares]:
        return [[make(starts, *settings) for starts in self.starts]]

    def _from(self, source: Candidate, make: Callable[..., Shares], n: int) -> list[Shares]:
        """Up to ``n`` changes to a candidate's fit, made alike in every table."""
        each = [make(*pair, n) for pair in zip(self.starts, source.shares(), strict=True)]
        return [list(shares) for shares in zip(*each, strict=False)]
