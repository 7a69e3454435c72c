"""Tables as users have them. narwhals gives pandas, polars and pyarrow one path."""

from deepmix._frames.labels import labels_in, labels_of, note_labels, place_of, titles_of
from deepmix._frames.numbers import as_array, nan_for_missing, read_weights
from deepmix._frames.reading import rows_of
from deepmix._frames.writing import like

__all__ = [
    "as_array",
    "labels_in",
    "labels_of",
    "like",
    "nan_for_missing",
    "note_labels",
    "place_of",
    "read_weights",
    "rows_of",
    "titles_of",
]
