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
from deepmix.tables._model import TableModel
from deepmix.tables._schema import Schema
from deepmix.tables._warps import Warp

_OF_SCHEMA = ("library", "named", "level_names")
FIELDS = {*_OF_SCHEMA, "estimator", "columns", "offsets", "parents", "level_probabilities"}


def fields_of(model: TableModel, estimator: Any) -> Fields:
    return {
        "estimator": estimator,
        **{name: getattr(model.schema, name) for name in _OF_SCHEMA},
        "columns": [
            vars(column) | {"type": tuple(column.type), "warp": np.array(column.warp)}
            for column in model.schema.columns
        ],
        "offsets": model.offsets,
        "parents": model.mixture.categories.parents,
        "level_probabilities": model.mixture.categories.probabilities,
    }


def table_model_of(fields: Fields) -> TableModel:
    require(fields.keys() == FIELDS, f"It must have the fields {sorted(FIELDS)}")
    check_choice("library", fields["library"], ("numpy", "pandas", "polars", "pyarrow"))
    require(isinstance(fields["named"], bool), "named must be true or false")
    columns = tuple(map(_column, fields["columns"]))
    schema = Schema(fields["library"], columns, fields["named"], tuple(fields["level_names"]))
    estimator, offsets = fields["estimator"], fields["offsets"]
    width = getattr(estimator, "n_features_in_", None)
    require(
        hasattr(estimator, "weights_") and width == schema.d,
        f"estimator must be a fitted mixture of {schema.d} columns",
    )
    if offsets is not None:
        check_floats(offsets, "offsets", (max(len(offsets), 1), schema.d))
    n_levels = schema.n_levels + (3,) * sum(column.nullable for column in columns)
    categories = Categories(n_levels, fields["level_probabilities"], tuple(fields["parents"]))
    require(
        len(categories.order) == len(categories.parents) == len(n_levels),
        "parents must form a tree",
    )
    shape = (categories.sizes.sum(), estimator.weights_.size)
    check_floats(categories.probabilities, "level_probabilities", shape, least=1e-300)
    for table in map(categories.table, categories.order):
        check_probabilities(table, "level_probabilities", table.shape, 2)
    mixture = MixedModel(model_of(estimator), categories)
    return TableModel(schema, mixture, estimator.n_jobs, offsets)


def _column(values: dict[str, Any]) -> Column:
    check_floats(values["warp"], "warp", (3, max(np.size(values["warp"]) // 3, 2)))
    warp = Warp(*values["warp"])
    require((np.diff(warp[:2]) >= 0).all() and (abs(warp.bends) <= 1).all(), "A warp must rise")
    column = replace(Column(**values), type=Type(*values["type"]), warp=warp)
    check_choice("The kind of a column", column.kind, KINDS)
    check_choice("The nature of a column", column.nature, ("number", "date", "duration", "label"))
    require(
        0 <= column.step < np.inf and column.low <= column.high, "A column's grid must be sound"
    )
    return column
