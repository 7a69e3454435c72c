"""What other packages may use of `deepmix.tables`. It is not public."""

from deepmix.tables._frames import Frame, has_labels, is_numeric, read
from deepmix.tables._mixture import (
    STRUCTURES,
    fit_with_schema,
    model_in,
    numbers_of,
    table_mixture_of,
)
from deepmix.tables._model import TableModel
from deepmix.tables._schema import Schema

__all__ = [
    "STRUCTURES",
    "Frame",
    "Schema",
    "TableModel",
    "fit_with_schema",
    "has_labels",
    "is_numeric",
    "model_in",
    "numbers_of",
    "read",
    "table_mixture_of",
]
