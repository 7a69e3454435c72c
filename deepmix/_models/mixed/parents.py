"""Which variable tells most about each other one: a tree after Chow and Liu (1968)."""

from typing import NamedTuple

import numpy as np

from deepmix._models.mixed.categories import Categories, CategoryPrior, indicators

DETERMINED = 0.9  # the share of a variable's entropy that another must explain, to determine it
MAX_PAIRS = 100_000  # of the levels of a variable and its parent
_LEAST_GAIN = 5.0  # nats in all, which chance seldom gives
_SMOOTHINGS = np.geomspace(0.01, 1000, 11)  # rows with the child's shares, for each parent level
_MAX_WORK = 2**27  # rows times pairs of variables


class Links(NamedTuple):
    """Of each variable as a parent, in the rows, and each as its child, in the columns."""

    gains: np.ndarray  # in the log-likelihood of rows that are left out in turn
    explained: np.ndarray  # the same, as a share of the child's entropy
    smoothings: np.ndarray


def links_of(codes: np.ndarray, n_levels: tuple[int, ...]) -> Links:
    """A pair is judged on the rows where both are known."""
    m = len(n_levels)
    codes = codes[:: 1 + len(codes) // max(1000, _MAX_WORK // m**2)]
    levels, variables = indicators(codes, n_levels), np.repeat(np.arange(m), n_levels)
    pairs, beside = (levels.T @ levels).tocoo(), levels.T @ (1.0 * (codes >= 0))
    parents, children, counts = variables[pairs.row], variables[pairs.col], pairs.data
    places = parents * m + children

    def total(logs: np.ndarray) -> np.ndarray:
        return np.bincount(places, counts * logs, m * m).reshape(m, m)

    n_known = total(np.ones(1)).ravel()[places]
    shares = (beside[pairs.col, parents] - 0.5) / n_known
    others, entropies = beside[pairs.row, children] - 1, total(-np.log(shares))
    fits = [total(np.log((counts - 1 + a * shares) / (others + a))) for a in _SMOOTHINGS]
    gains = np.max(fits, axis=0) + entropies
    gains *= (gains > _LEAST_GAIN) & (np.outer(n_levels, n_levels) <= MAX_PAIRS)
    np.fill_diagonal(gains, 0)
    return Links(gains, gains / np.maximum(entropies, 1), _SMOOTHINGS[np.argmax(fits, axis=0)])


def prior_with_parents(
    codes: np.ndarray,
    weights: np.ndarray,
    n_levels: tuple[int, ...],
    row_weight: float,
    n_flags: int = 0,
    least: float = 0.0,
) -> CategoryPrior:
    """The last ``n_flags`` variables are parents of none but each other. For the rest, a parent
    must explain at ``least`` such a share of the child's entropy, or the child of the parent's."""
    links, m = links_of(codes, n_levels), len(n_levels)
    allowed = np.maximum(links.explained, links.explained.T) >= least
    parents = _tree(links.gains * (allowed | (np.arange(m) >= m - n_flags)), m - n_flags)
    alone = CategoryPrior.of(weights @ indicators(codes, n_levels), n_levels, row_weight).typical
    tree = Categories(n_levels, np.empty(0), parents)
    counts = np.split(weights @ tree.indicators(codes) / row_weight, np.cumsum(tree.sizes))
    for child, parent in enumerate(parents):
        lent = alone.table(child).ravel() * (links.smoothings[parent, child] if parent >= 0 else 1)
        counts[child] = (counts[child].reshape(-1, len(lent)) * (parent >= 0) + lent).ravel()
    return CategoryPrior(tree.from_counts(np.concatenate(counts)[:, None]), row_weight)


def _tree(gains: np.ndarray, n_first: int) -> tuple[int, ...]:
    """Prim's algorithm, which joins the first so many variables before the others."""
    m = len(gains)
    parents, best, waiting = np.full(m, -1), np.zeros(m), np.ones(m, bool)
    for done in range(m):
        joined = np.where(waiting, best, -1)[: n_first if done < n_first else m].argmax()
        waiting[joined] = False
        better = waiting & (gains[joined] > best)
        parents[better], best[better] = joined, gains[joined, better]
    return tuple(parents.tolist())
