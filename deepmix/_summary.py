"""Short printable tables of a fitted mixture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from deepmix._frames import titles_of
from deepmix._gaussians import Gaussians

_MAX_COMPONENTS, _MAX_COLUMNS = 10, 10  # that are printed
_ABREAST = 5  # components
_MAX_LEVELS = 3  # of a category


class Summary(str):
    """Text that a prompt or a notebook shows as it prints.

    Attributes
    ----------
    columns : dict of list
        Its table in full, ready for ``pandas.DataFrame``. There is a row for each pair of a label
        and a column of the data, or a level of one: ``label``, ``weight``, ``column``, ``level``,
        ``mean`` and ``deviation``. The label "all" is the whole table. A level's mean is its share.

    References
    ----------
    Columns are ranked by the correlation ratio of Pearson (1905): the share of their variance that
    lies between the labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import GaussianMixture
    >>> model = GaussianMixture(3, random_state=0).fit(load_iris(as_frame=True).data)
    >>> model.summary().columns["column"][0]
    'petal length (cm)'
    """

    columns: dict[str, list[Any]]

    def __repr__(self) -> str:
        return str(self)


class Profile(NamedTuple):
    """One column of the data, or one level of a categorical one, within each label."""

    column: str
    level: Any  # None for a number
    means: np.ndarray
    variances: np.ndarray


def profiles_of(model: Gaussians) -> list[Profile]:
    """A Student-t component gives the variances of its shape."""
    d, every = model.n_features, slice(None)
    blocks = [model.covariances(every, slice(start, start + 16)) for start in range(0, d, 16)]
    variances = np.hstack([b if b.ndim == 2 else np.einsum("kii->ki", b) for b in blocks])
    names = titles_of(model.names) or [f"x{i}" for i in range(d)]
    return [Profile(names[i], None, model.means[:, i], variances[:, i]) for i in range(d)]


def pooled(profile: Profile, shares: np.ndarray) -> Profile:
    """The profile of groups of labels, where each row of ``shares`` sums to 1."""
    means = shares @ profile.means
    between = (shares * (profile.means - means[:, None]) ** 2).sum(axis=1)
    return profile._replace(means=means, variances=shares @ profile.variances + between)


def grouped(
    profiles: list[Profile], weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, list[Profile]]:
    """The weight and the profiles of each group of components."""
    members = (groups == np.arange(groups.max() + 1)[:, None]) * (weights + 1e-300)
    totals = members.sum(axis=1)
    return totals, [pooled(profile, members / totals[:, None]) for profile in profiles]


def summarise(
    heading: Sequence[str],
    weights: np.ndarray,
    profiles: list[Profile],
    unit: str = "label",
    dof: np.ndarray | None = None,
    ending: Sequence[str] = (),
) -> Summary:
    """The heaviest labels side by side, in the columns that tell the labels apart best."""
    k = len(weights)
    shown = np.sort(np.argsort(-weights, kind="stable")[:_MAX_COMPONENTS])
    with_all = np.vstack([weights / weights.sum(), np.eye(k)[shown]])
    ranked = _ranked(profiles, weights)
    rows = [[unit, "all", *map(str, shown)]]
    rows.append(["weight", "1", *(f"{weight:.3f}" for weight in weights[shown])])
    if dof is not None:
        rows.append(["dof", "", *(f"{each:.1f}" for each in dof[shown])])
    for group in ranked[:_MAX_COLUMNS]:
        rows += [_cells(pooled(profile, with_all)) for profile in group[:_MAX_LEVELS]]
    note = "Each cell is a mean +- a deviation"
    note += ", or a level's share." if any(p.level is not None for p in profiles) else "."
    if len(ranked) > _MAX_COLUMNS:
        note += f"\nThese are the {_MAX_COLUMNS} of {len(ranked):,} columns that differ most."
    if k > _MAX_COMPONENTS:
        note += f"\nThese {unit}s are the heaviest {_MAX_COMPONENTS} of {k:,}."
    names, whole, *labels = map(list, zip(*rows, strict=True))
    table = []
    for start in range(0, len(labels), _ABREAST):
        table += ["", *aligned([names, whole, *labels[start : start + _ABREAST]])]
    summary = Summary("\n".join([*heading, *table, note, *ending]))
    summary.columns = _as_columns([profile for group in ranked for profile in group], weights)
    return summary


def aligned(columns: list[list[str]]) -> list[str]:
    """The lines of a table, whose first column is set to the left."""
    widths = [max(map(len, column)) for column in columns]
    padded = [[cell.rjust(width) for cell in c] for c, width in zip(columns, widths, strict=True)]
    padded[0] = [cell.ljust(widths[0]) for cell in columns[0]]
    return ["  ".join(cells) for cells in zip(*padded, strict=True)]


def _ranked(profiles: list[Profile], weights: np.ndarray) -> list[list[Profile]]:
    """The profiles of each column, by the share of their variance that lies between the labels."""

    def between(profile: Profile) -> float:
        whole = pooled(profile, weights[None]).variances[0]
        return round(1 - weights @ profile.variances / whole, 9) if whole > 0 else 0.0

    groups: dict[str, list[Profile]] = {}
    for profile in sorted(profiles, key=between, reverse=True):
        groups.setdefault(profile.column, []).append(profile)
    return list(groups.values())


def _cells(profile: Profile) -> list[str]:
    name = " ".join(profile.column.split())
    if profile.level is not None:
        level = " ".join(str(profile.level).split())
        return [f"{name} = {level}", *(f"{share:.0%}" for share in profile.means)]
    deviations = np.sqrt(profile.variances)
    if not 1e-4 < (typical := float(np.median(deviations))) < 1e9:
        return [name, *map("{:.4g} +- {:.2g}".format, profile.means, deviations)]
    decimals = max(0, 1 - int(np.floor(np.log10(typical))))
    form = f"{{:z,.{decimals}f}} +- {{:,.{decimals}f}}"
    return [name, *map(form.format, profile.means, deviations)]


def _as_columns(profiles: list[Profile], weights: np.ndarray) -> dict[str, list[Any]]:
    k, whole = len(weights), [pooled(profile, weights[None]) for profile in profiles]
    pairs = list(zip(whole, profiles, strict=True))
    return {
        "label": ["all", *range(k)] * len(profiles),
        "weight": [1.0, *weights.tolist()] * len(profiles),
        "column": [profile.column for profile in profiles for _ in range(k + 1)],
        "level": [profile.level for profile in profiles for _ in range(k + 1)],
        "mean": np.ravel([np.r_[a.means, b.means] for a, b in pairs]).tolist(),
        "deviation": np.sqrt([np.r_[a.variances, b.variances] for a, b in pairs]).ravel().tolist(),
    }
