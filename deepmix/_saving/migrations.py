"""Bringing the settings and the fields of an earlier format up to today's.

Each step takes the names of a model's class and of its bases. It changes the settings, and the
fields unless those are empty, as an unfitted model's are.
"""

import datetime
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

FORMAT = 4
Values = dict[str, Any]

# Until format 4, a pickle held attributes. All but these are named as their fields are.
_FIELDS_OF_ATTRIBUTES = {
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "_steps": "column_steps",
    "_resolution": "column_steps",
    "_tied": "tied_loadings",
    "best_estimator_": "estimator",
    "_index": "bags",
}


def migrate(cls: type, settings: Values, fields: Values, version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"This model is of format {version}, from a newer deepmix. Upgrade deepmix."
        )
    names = {base.__name__ for base in cls.__mro__}
    for step in (_to_2, _to_3, _to_4)[version - 1 :]:
        step(names, settings, fields)


def split_old_pickle(attributes: Values, field_names: Any) -> Values:
    """Its state as today's pickles have it. It has no version, so it takes every step."""
    state, fields = {}, {}
    for name, value in attributes.items():
        field = _FIELDS_OF_ATTRIBUTES.get(name, name.strip("_"))
        if name == "_model":  # A table's held its fields already.
            fields.update(value)
        elif field != name and field in field_names and "_model" not in attributes:
            fields[field] = value
        else:
            state[name] = value
    return state | {"_format": 1, "_fields": fields}


def _to_2(names: set[str], settings: Values, fields: Values) -> None:
    if names & {"GaussianMixture", "StudentMixture"}:
        _add(settings, covariance_type="full", prior_strength=0.0)
    if "PatchDensity" in names:
        _add(settings, color=False)
        _add(fields, bits=8)


def _to_3(names: set[str], settings: Values, fields: Values) -> None:
    if names & {"PatchDensity", "MixtureClassifier", "MixtureOutlierDetector"}:
        _add(settings, n_jobs=None)
    if "DeepGaussianMixture" in names:
        _add(settings, n_diagonals=1)
    if "layer_biases" in fields:
        k, d = np.shape(fields["layer_biases"][0])
        _add(fields, diagonals=np.ones((k, 1, d)), diagonal_biases=np.zeros((k, 1, d)))
        _add(fields, diagonal_weights=np.ones((k, 1)))
    if "MixtureSearch" in names:
        _add(fields, left_out=[])
    if "MixtureClassifier" in names:
        _add(fields, constants=None, takes_tables=False)
    if "MixtureOutlierDetector" in names:
        _add(fields, other_members=[], quartiles=None, takes_tables=False)


def _to_4(names: set[str], settings: Values, fields: Values) -> None:
    if "Holder" in names:
        _add(settings, columns=None)
    if "bags" in fields:
        fields["bags"] = fields["bags"].bags._asdict()
    if "PatchDensity" in names:  # The search of format 3 had a calibration of its own.
        settings.pop("_quick_quantiles", None)
        fields.pop("quick_quantiles", None)
    if "DefectDetector" in names:  # One without notes was fitted with black slivers.
        _add(fields, keeps_fill="notes" not in fields)
        _add(fields, notes={"suspects": [], "suspect_names": [], "warnings": [], "sizes": []})
    if "TableMixture" in names and fields:
        columns = [_typed_column(dict(column), fields["library"]) for column in fields["columns"]]
        fields.update(columns=columns, named=isinstance(columns[0]["name"], str), level_names=())
        _join_warps(fields)


def _add(values: Values, **defaults: Any) -> None:
    for name in defaults.keys() - values.keys() if values else ():
        values[name] = defaults[name]


def _typed_column(column: Values, library: str) -> Values:
    """Format 3 described a type by name, and kept the levels of a column that it ignored."""
    described, native = column.pop("dtype"), None
    with suppress(TypeError, ValueError, NotImplementedError):  # Then the library chooses a type.
        native = _type_of(described, library)
    days = described == "object" and column["nature"] == "date" and column["step"] >= 86_400
    if column["kind"] == "ignore":
        column["nature"] = "label"
        native = None if "categor" in repr(native).lower() else native
    return column | {"type": (native, datetime.date if days else None, None, "")}


def _join_warps(fields: Values) -> None:
    """Format 3 had two maps for each number, and no parents. It scored a row at four points of a
    Latin hypercube in its cell, in the columns whose step was not small beside the spreads."""
    maps = list(zip(fields.pop("heaps"), fields.pop("knots"), fields.pop("slopes"), strict=True))
    latent, rng = fields["estimator"].__deepmix_gaussians__(), np.random.default_rng(0)
    offsets = np.zeros((4, latent.n_features))
    for column in fields["columns"]:
        column["warp"] = np.array([[0.0, 1.0], [0.0, 1.0], [0.0, 0.0]])
    for place, column in enumerate(c for c in fields["columns"] if c["has_number"]):
        steepest = 1.0
        if maps:
            column["warp"] = _one_warp(*maps[place])
            steepest = 1e100 if maps[place][0].size else maps[place][2].max()
        variance = latent.covariances(slice(None), slice(place, place + 1)).min()
        if column["step"] * steepest > 0.1 * np.sqrt(variance):
            offsets[:, place] = column["step"] * ((rng.permutation(4) + 0.5) / 4 - 0.5)
    fields.update(offsets=offsets if offsets.any() else offsets[:1], parents=())


def _one_warp(heaps: np.ndarray, knots: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The first map was straight between ``heaps``, and the second's slope between ``knots``."""
    x, y = heaps if heaps.size else (knots, knots)
    every = np.union1d(y, knots)
    every = np.r_[every[0] - np.ptp(every), every, every[-1] + np.ptp(every)]
    sources = np.interp(every, y, x) + (every - every.clip(y[0], y[-1])) * np.ptp(x) / np.ptp(y)
    own = np.interp(every, knots, slopes)
    heights = np.append(0, np.cumsum(np.diff(every) * (own[1:] + own[:-1]) / 2))
    bends = np.append(-np.diff(own) / (own[1:] + own[:-1]), 0)
    return np.array([sources, heights - heights[every == knots[0]], bends])


def _type_of(described: Any, library: str) -> Any:
    if library == "numpy" or described in (None, "category"):
        return None
    module = import_module(library)
    if library == "polars":
        name, settings = described
        return None if name == "Null" else getattr(module, name)(**settings)
    if isinstance(described, dict):
        return module.CategoricalDtype(described["levels"], described["ordered"])
    return module.api.types.pandas_dtype(described)
