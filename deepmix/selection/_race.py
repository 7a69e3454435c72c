"""Racing (Maron and Moore, 1994): iterate each candidate only for as long as it might still win."""

from operator import attrgetter

from deepmix.selection._candidates import Candidate

FIRST_ITERATIONS = 2  # the fewest that show a gain
TO_THE_END = 10**9  # iterations
# A candidate is taken to have at most so many times its recent gain still to come.
_OPTIMISM = 3.0
by_order = attrgetter("order")


def race(candidates: list[Candidate], rival: Candidate | None = None) -> Candidate:
    """The best of these. Each doubles its iterations until it ends, or cannot catch the leader.

    A ``rival`` may be the leader too.
    """
    for candidate in candidates:
        if not candidate.n_iter:
            candidate.advance(FIRST_ITERATIONS)
    while True:
        best = min(candidates, key=by_order)
        leader = min(best, rival or best, key=by_order)
        hopeful = [each for each in candidates if _might_beat(each, leader)]
        if not hopeful:
            return best
        least = min(each.n_iter for each in hopeful)
        for candidate in hopeful:
            if candidate.n_iter == least:
                candidate.advance(least)


def _might_beat(candidate: Candidate, leader: Candidate) -> bool:
    if candidate.finished or (leader.sound and not candidate.sound):
        return False
    return not leader.sound or candidate.loss - _OPTIMISM * candidate.recent_gain() <= leader.loss
