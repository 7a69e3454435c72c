"""How a model gives its fitted state to `save`, and takes it back from `load`."""

import math
from typing import Any, ClassVar

import numpy as np

Fields = dict[str, Any]

MAX_SAVED = 1e250  # No fit to values within the limits gives a larger number.


class Saveable:
    """A model whose fitted state is a set of named fields, which docs/saving.md lists.

    A field's name is part of the format. An attribute may be renamed, so long as its field is not.
    """

    _saved: ClassVar[dict[str, str]]  # the attribute that holds each field
    _optional: ClassVar[tuple[str, ...]] = ()  # fields that a model, or an older format, may lack

    def __deepmix_state__(self) -> Fields:
        return {field: getattr(self, a) for field, a in self._saved.items() if hasattr(self, a)}

    def __deepmix_restore__(self, fields: Fields) -> None:
        """Check the fields, and become the fitted model that they describe."""
        if missing := self._saved.keys() - fields.keys() - set(self._optional):
            raise ValueError(f"It lacks the fields {sorted(missing)}.")
        if unknown := fields.keys() - self._saved.keys():
            raise ValueError(f"It has the unknown fields {sorted(unknown)}.")
        self._check_state(fields)
        for field, value in fields.items():
            restored = np.array(value, dtype=object) if field == "feature_names" else value
            setattr(self, self._saved[field], restored)

    def _check_state(self, fields: Fields) -> None:
        """Raise a ValueError unless the fields describe a sound model."""
        raise NotImplementedError


def require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(f"{message}.")


def is_list(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def check_floats(
    value: Any,
    name: str,
    shape: tuple[int, ...],
    least: float = -math.inf,
    most: float = MAX_SAVED,
) -> None:
    """A finite array of that shape, no value of which is under ``least`` or past ``most``."""
    require(
        isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64),
        f"{name} must be an array of floats",
    )
    require(value.shape == shape, f"{name} must have shape {shape}, not {value.shape}")
    require(np.isfinite(value).all(), f"{name} must be finite")
    require(float(np.abs(value).max(initial=0)) <= most, f"{name} must be at most {most:g} in size")
    lowest = float(value.min(initial=math.inf))
    require(lowest >= least, f"{name} must be {'positive' if least else 'at least 0'}")


def check_probabilities(
    value: Any, name: str, shape: tuple[int, ...], axis: int | None = None
) -> None:
    check_floats(value, name, shape, least=0)
    require((abs(value.sum(axis=axis) - 1) < 1e-6).all(), f"{name} must sum to 1")
