"""A table's model as the fields of a file, and the checks of those fields."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepmix._checks import check_choice
from deepmix._frames.reading import Type
from deepmix._models.mixed.categories import Categories
from deepmix._models.mixed.model import MixedModel
from deepmix._state import Fields, check_floats, check_probabilities, require
from deepmix.mixture.internal import model_of
from deepmix.tables._columns import KINDS, Column
from deepmix.tables._heaps import Heaps
from deepmix.tables._model import TableModel
from deepmix.tables._schema import Schema
from deepmix.tables._warps import N_KNOTS, Warp

FIELDS = {
    "estimator",
    "library",
    "named",
    "level_names",
    "columns",
    "knots",
    "slopes",
    "heaps",
    "level_probabilities",
}


def fields_of(model: TableModel, estimator: Any) -> Fields:
    return {
        "estimator": estimator,
        "library": model.schema.library,
        "named": model.schema.named,
        "level_names": model.schema.level_names,
        "columns": [vars(column) | {"type": tuple(column.type)} for column in model.schema.columns],
        "knots": np.reshape([warp.knots for warp in model.warps], (-1, N_KNOTS)),
        "slopes": np.reshape([warp.slopes for warp in model.warps], (-1, N_KNOTS)),
        "heaps": [np.array(warp.heaps) for warp in model.warps],
        "level_probabilities": model.mixture.categories.probabilities,
    }


def table_model_of(fields: Fields) -> TableModel:
    require(fields.keys() == FIELDS, f"It must have the fields {sorted(FIELDS)}")
    check_choice("library", fields["library"], ("numpy", "pandas", "polars", "pyarrow"))
    require(isinstance(fields["named"], bool), "named must be true or false")
    columns = tuple(map(_column, fields["columns"]))
    schema = Schema(fields["library"], columns, fields["named"], tuple(fields["level_names"]))
    estimator, knots, slopes = fields["estimator"], fields["knots"], fields["slopes"]
    width = getattr(estimator, "n_features_in_", None)
    require(
        hasattr(estimator, "weights_") and width == schema.d,
        f"estimator must be a fitted mixture of {schema.d} columns",
    )
    shape = (len(schema.numbers) if len(knots) else 0, N_KNOTS)
    check_floats(knots, "knots", shape)
    check_floats(slopes, "slopes", shape, least=1e-250)
    require((np.diff(knots) > 0).all(), "knots must rise")
    require(len(fields["heaps"]) == len(knots), "heaps must have an array for each warp")
    for heaps in fields["heaps"]:
        check_floats(heaps, "heaps", (2, np.size(heaps) // 2))
        require((np.diff(heaps) > 0).all(), "heaps must rise")
    warps = list(map(Warp, knots, slopes, (Heaps(*heaps) for heaps in fields["heaps"])))
    k, probabilities = estimator.weights_.size, fields["level_probabilities"]
    check_floats(probabilities, "level_probabilities", (sum(schema.n_levels), k), least=1e-300)
    categories = Categories(schema.n_levels, probabilities)
    for variable, count in enumerate(schema.n_levels):
        check_probabilities(categories.of_variable(variable), "level_probabilities", (count, k), 0)
    return TableModel(schema, warps, MixedModel(model_of(estimator), categories), estimator.n_jobs)


def _column(values: dict[str, Any]) -> Column:
    column = replace(Column(**values), type=Type(*values["type"]))
    check_choice("The kind of a column", column.kind, KINDS)
    check_choice("The nature of a column", column.nature, ("number", "date", "duration", "label"))
    require(
        0 <= column.step < np.inf and column.low <= column.high, "A column's grid must be sound"
    )
    return column
