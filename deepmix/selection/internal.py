"""What other packages may use of `deepmix.selection`. It is not public."""

from deepmix.selection._models import Model
from deepmix.selection._shared import (
    COLUMN_FIELDS,
    Holder,
    check_held,
    fit_to,
    point_masses,
    rows_of,
    seeded,
)

__all__ = [
    "COLUMN_FIELDS",
    "Holder",
    "Model",
    "check_held",
    "fit_to",
    "point_masses",
    "rows_of",
    "seeded",
]
