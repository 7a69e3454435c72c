"""A short printable table of a fitted mixture."""

import numpy as np

from deepmix._gaussians import Gaussians

_MAX_ROWS, _MAX_COLUMNS, _MAX_NAME = 20, 6, 14


class Summary(str):
    """Text that a prompt or a notebook shows as it prints."""

    def __repr__(self) -> str:
        return str(self)


def summarise(heading: list[str], model: Gaussians, unit: str) -> Summary:
    """The weights and means of the heaviest components, each of which is called a ``unit``."""
    k, d = model.means.shape
    shown = np.sort(np.argsort(-model.weights, kind="stable")[:_MAX_ROWS])
    columns = [[unit, *map(str, shown)], ["weight", *(f"{w:.3f}" for w in model.weights[shown])]]
    if model.dof is not None:
        columns.append(["dof", *(f"{dof:.1f}" for dof in model.dof[shown])])
    for i in range(min(d, _MAX_COLUMNS)):
        name = " ".join(model.names[i].split())[:_MAX_NAME] if model.names else f"x{i}"
        columns.append([name, *(f"{mean:.4g}" for mean in model.means[shown, i])])
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    note = "The columns give each one's mean"
    note += f" ({_MAX_COLUMNS} of {d:,} shown)." if d > _MAX_COLUMNS else "."
    note += f" These are the heaviest {_MAX_ROWS} of {k:,}." if k > _MAX_ROWS else ""
    return Summary("\n".join([*heading, "", *map("  ".join, zip(*padded, strict=True)), note]))
