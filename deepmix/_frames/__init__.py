"""Tables as users have them. narwhals gives pandas, polars and pyarrow one path."""

from deepmix._frames.numbers import as_array, nan_for_missing, read_weights
from deepmix._frames.reading import column_names, labels_of, place_of, rows_of
from deepmix._frames.writing import like

__all__ = [
    "as_array",
    "column_names",
    "labels_of",
    "like",
    "nan_for_missing",
    "place_of",
    "read_weights",
    "rows_of",
]
