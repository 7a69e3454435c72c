"""What changed in each column and in each component, in words and in the table's units."""

from typing import Any, NamedTuple

import numpy as np

from deepmix._frames.reading import Values
from deepmix._frames.writing import natural
from deepmix.drift._pooled import MAX_VALUES, Binned, Pooled

_MAX_BARS = 6
_MEASURES: Any = {"mean": np.nanmean, "median": np.nanmedian, "deviation": np.nanstd}


class Change(NamedTuple):
    column: str
    text: str
    size: float  # the total variation beyond chance, or half the change of a correlation
    pvalue: float
    places: np.ndarray  # of a picture: the names of its bars, or the middles of a histogram's
    heights: np.ndarray  # (2, n_places), for X and for Y
    label: str = ""  # of the heights, if they are not shares of the rows
    means: Any = ()  # on a histogram, if they are what changed


def change_of(pooled: Pooled, j: int, cause: Any, in_y: np.ndarray, pvalue: float) -> Change:
    column, (kind, which), halves = pooled.columns[j], cause, (~in_y, in_y)
    (values, nature, _), null = column.given, len(column.levels) - 1
    counts = np.array([np.bincount(column.bins[own], minlength=null + 1) for own in halves])
    shares = counts / counts.sum(axis=1, keepdims=True)
    if (shares[:, null] == 1).any():
        kind, which = "share", null
    if kind == "tie":
        return _tie(pooled, which[0], which[1], halves, pvalue)
    if kind == "mean" and np.abs(pooled.Z[:, j]).max() ** 2 > len(values) / 4:
        kind = "median"  # One row has much of the variance, and would lead the mean.

    text, measures = "it follows the other columns differently", np.empty(0)
    if kind == "share":
        text = f"the share of {_bin(column, which)} {_moved(shares[:, which], '{:.1%}'.format)}"
    elif kind in _MEASURES:
        x, y = measures = np.array([_MEASURES[kind](values[own]) for own in halves])
        unit = "duration" if (kind, nature) == ("deviation", "date") else nature
        text = f"the {kind} {_moved(measures, lambda value: _written(value, unit, abs(y - x)))}"
        if unit != "date" and x > 0 and (kind == "deviation" or np.nanmin(values) >= 0):
            text += f" ({y / x - 1:+.0%})"

    words = column.title, text, _size(counts), pvalue
    if nature != "label" and which != null > _MAX_BARS:
        means = _on_axis(measures, nature) if kind == "mean" else ()
        return Change(*words, *_histogram(column.given, halves), means=means)
    gaps = np.abs(shares[1] - shares[0]) + (np.arange(null + 1) == which)
    shown = sorted(b for b in np.argsort(-gaps)[:_MAX_BARS] if counts[:, b].any())
    shown = [null] if which == null > _MAX_BARS else shown
    return Change(*words, np.array([_bin(column, b) for b in shown]), shares[:, shown])


def _size(counts: np.ndarray) -> float:
    totals, both = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    gaps = np.abs(counts[1] / totals[1] - counts[0] / totals[0])
    by_chance = np.sqrt(2 / np.pi * both * (1 - both) * (1 / totals).sum())
    return float(np.sqrt(max(gaps.sum() ** 2 - by_chance.sum() ** 2, 0))) / 2


def _histogram(given: Values, halves: Any) -> tuple[np.ndarray, np.ndarray]:
    """The far ends are gathered in the outer bars. Each bar spans as many steps of a grid."""
    low, high = np.nanquantile(given.values, [0.005, 0.99], method="nearest")
    known = np.unique(given.values[given.known()])
    step = np.median(np.diff(known))
    width = step * np.ceil((high - low) / step / MAX_VALUES) or step
    edges = low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)
    values = given.values.clip(low, high)
    heights = [np.histogram(values[own], edges)[0] / own.sum() for own in halves]
    return _on_axis(edges[1:] - width / 2, given.nature), np.array(heights)


def _on_axis(values: np.ndarray, nature: str) -> np.ndarray:
    return values / 86_400 if nature == "duration" else natural(Values(values, nature))


def _tie(pooled: Pooled, a: int, b: int, halves: Any, pvalue: float) -> Change:
    """Its picture is the mean of the other column, in each of this one's commonest bins."""
    column, pair = pooled.columns[pooled.owners[a]], pooled.ranks[:, [a, b]]
    covariances = (np.cov(pair[own].T) for own in halves)
    x, y = (c[0, 1] / (np.sqrt(c[0, 0] * c[1, 1]) or 1) for c in covariances)
    flag = pooled.flags[a]
    own = "its correlation" if flag is None else f"the correlation of {_bin(column, flag)}"
    text = f"{own} with {_title(pooled, b)} {_moved((x, y), '{:z.2f}'.format)}"
    shown = np.sort(np.argsort(-np.bincount(column.bins))[:_MAX_BARS])
    cells = np.array([[half & (column.bins == place) for place in shown] for half in halves])
    means = _in_units(pooled, b, cells @ pooled.Z[:, b] / cells.sum(axis=2).clip(1))
    places = np.array([_bin(column, place) for place in shown])
    heights, label = np.where(cells.any(axis=2), means, np.nan), f"mean of {_title(pooled, b)}"
    return Change(column.title, text, abs(y - x) / 2, pvalue, places, heights, label)


def components_of(pooled: Pooled, p: Any, q: Any) -> list[str]:
    """A line for each component, by how much it changed: what marks it, and what moved in it."""
    steps, both = q.means_ - p.means_, (p.weights_ + q.weights_) / 2
    means = (p.weights_ * p.means_.T + q.weights_ * q.means_.T).T / (2 * both[:, None])
    marks = np.abs(means - both @ means).argmax(axis=1)
    steps *= np.minimum(p.weights_, q.weights_)[:, None]
    lines = []
    for c in np.argsort(-np.abs(q.weights_ - p.weights_) - np.abs(steps).max(axis=1)):
        a, b = marks[c], np.abs(steps[c]).argmax()
        mark = f"{_title(pooled, a)} is {_value(pooled, a, means[c, a])}"
        before, after = (_value(pooled, b, own.means_[c, b]) for own in (p, q))
        moved = "" if before == after else f", and its {_title(pooled, b)} from {before} to {after}"
        lines.append(
            f"Component {c}, where {mark}, went from {p.weights_[c]:.0%} to {q.weights_[c]:.0%} "
            f"of the rows{moved}."
        )
    return lines


def _moved(values: Any, write: Any) -> str:
    x, y = values
    if write(x) == write(y):
        return f"stayed at {write(x)}"
    return f"{'rose' if y > x else 'fell'} from {write(x)} to {write(y)}"


def _written(value: float, nature: str, gap: float = 0.0) -> str:
    """With enough digits to show a difference of ``gap``."""
    if nature == "date":
        time = str(np.datetime64(int(value), "s"))
        return time[:10] if gap > 86_400 else time.removesuffix("T00:00:00")
    if nature == "duration":
        return f"{_written(value / 86_400, 'number', gap / 86_400)} days"
    return f"{round(float(value), 1 - int(np.floor(np.log10(gap)))) if gap else value:z,.15g}"


def _bin(column: Binned, place: int) -> str:
    level, (values, nature, _) = column.levels[place], column.given
    if level is None or nature == "label":
        return "nulls" if level is None else repr(" ".join(str(level).split()))
    most = values[column.bins == place].max()
    return " to ".join(_written(end, nature, most - level) for end in sorted({level, most}))


def _title(pooled: Pooled, a: int) -> str:
    column, flag = pooled.columns[pooled.owners[a]], pooled.flags[a]
    return column.title if flag is None else f"{column.title} = {_bin(column, flag)}"


def _in_units(pooled: Pooled, a: int, z: Any) -> Any:
    return pooled.centres[a] + pooled.scales[a] * z if pooled.flags[a] is None else z


def _value(pooled: Pooled, a: int, z: float) -> str:
    if pooled.flags[a] is not None:
        return f"{z:.0%}"
    return _written(_in_units(pooled, a, z), pooled.columns[a].given.nature, pooled.scales[a] / 3)
