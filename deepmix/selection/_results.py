"""A search's table of candidates: its columns, its checks when loaded, and its printed form."""

from typing import Any

import numpy as np

from deepmix._state import require
from deepmix._summary import Summary
from deepmix.selection._candidates import Candidate

CRITERIA = ("bic", "icl", "cv")
_KINDS = {"model": "U", "n_components": "i", "n_parameters": "i", "status": "U", "rank": "i"}
_SHOWN = 5

Results = dict[str, np.ndarray]


def tabulate(candidates: list[Candidate], criterion: str) -> Results:
    """By size, and within a size by rank."""
    ranked = sorted(candidates, key=lambda candidate: candidate.order)
    rows = [
        {"model": c.model.name, "n_components": c.k, "n_parameters": c.n_parameters}
        | {name: c.scores[name] for name in _scores(criterion)}
        | {"status": c.status, "rank": rank}
        for rank, c in sorted(enumerate(ranked, 1), key=lambda pair: pair[1].k)
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def shift_scores(results: Results, change: float, n_rows: float) -> None:
    """Add so many nats to every row's log-density."""
    factors = {"log_likelihood": n_rows, "bic": -2 * n_rows, "icl": -2 * n_rows, "cv": 1.0}
    for name in factors.keys() & results.keys():
        results[name] += factors[name] * change


def check_results(results: Any, criterion: str) -> None:
    kinds = _KINDS | dict.fromkeys(_scores(criterion), "f")
    require(
        isinstance(results, dict) and results.keys() == kinds.keys(),
        f"results must have the columns {', '.join(kinds)}",
    )
    for name, kind in kinds.items():
        column = np.asarray(results[name])
        require(
            column.dtype.kind == kind and column.shape == (len(results["rank"]),),
            f"The column {name} of results must have one value of its type for each candidate",
        )


def at_the_edge(results: Results) -> str:
    """What to say if the best size is the largest of several."""
    sizes = results["n_components"]
    if sizes[results["rank"].argmin()] < sizes.max() or sizes.min() == sizes.max():
        return ""
    return (
        f"The best number of components, {sizes.max()}, is the largest that was tried, so more may "
        "be better. Widen n_components to find out."
    )


def summarise(results: Results, criterion: str, best: Any, left_out: list[Any]) -> Summary:
    shown, label = np.argsort(results["rank"])[:_SHOWN], criterion.upper()
    form = ".4f" if criterion == "cv" else ",.1f"
    columns = [
        ["model", *results["model"][shown]],
        ["components", *map(str, results["n_components"][shown])],
        ["parameters", *(f"{n:,}" for n in results["n_parameters"][shown])],
        [label, *(format(value, form) for value in results[criterion][shown])],
        ["status", *results["status"][shown]],
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    counts = [(np.sum(results["status"] == s), s) for s in ("collapsed", "failed")]
    notes = "".join(f", {n} {status}" for n, status in counts if n)
    better = "higher" if criterion == "cv" else "lower"
    heading = f"{len(results['rank'])} candidates{notes}. The best by {label} ({better} is better):"
    own = best.summary() if hasattr(best, "summary") else repr(best)
    lines = [heading, "", *map("  ".join, zip(*padded, strict=True)), ""]
    if left_out:
        names = ", ".join(map(str, left_out[:10])) + ", and so on" * (len(left_out) > 10)
        lines += [
            f"These scores leave out {len(left_out)} column(s) that are constant, or follow from "
            f"others: {names}.",
            "",
        ]
    if remark := at_the_edge(results):
        lines += [remark, ""]
    summary = Summary("\n".join([*lines, own]))
    summary.columns = getattr(own, "columns", {})
    return summary


def _scores(criterion: str) -> list[str]:
    return ["log_likelihood", "bic", "icl"] + ["cv"] * (criterion == "cv")
