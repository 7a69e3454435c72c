"""How a model gives its fitted state to a file or a pickle, and takes it back."""

import math
import pkgutil
from typing import Any, ClassVar

import numpy as np

from deepmix._checks import check_integer
from deepmix._saving.migrations import FORMAT, migrate, split_old_pickle

Fields = dict[str, Any]

MAX_SAVED = 1e250  # No fit to values within the limits gives a larger number.
COLUMN_FIELDS = {
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "column_labels": "_column_labels",
}


class Saveable:
    """A model whose fitted state is a set of named fields, which docs/saving.md lists.

    A field's name is part of the format. An attribute may be renamed, so long as its field is not.
    """

    _saved: ClassVar[dict[str, str]]  # the attribute that holds each field
    _optional: ClassVar[tuple[str, ...]] = ("feature_names", "column_labels")  # It may lack these.

    def __deepmix_state__(self) -> Fields:
        return {field: getattr(self, a) for field, a in self._saved.items() if hasattr(self, a)}

    def __deepmix_restore__(self, fields: Fields) -> None:
        """Check the fields, and become the fitted model that they describe."""
        if missing := self._saved.keys() - fields.keys() - set(self._optional):
            raise ValueError(f"It lacks the fields {sorted(missing)}.")
        if unknown := fields.keys() - self._saved.keys():
            raise ValueError(f"It has the unknown fields {sorted(unknown)}.")
        self._check_state(fields)
        self._set_fields(fields)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle names one of our classes by its package, so that its module can move."""
        package = ".".join(type(self).__module__.split(".")[:2])
        if not package.startswith("deepmix."):
            return super().__reduce_ex__(protocol)
        return blank, (f"{package}:{type(self).__name__}",), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """The fields of a file, beside whatever else the model holds."""
        state: Any = super().__getstate__()
        others = {name: value for name, value in state.items() if name not in self._saved.values()}
        fields = self.__deepmix_state__() if len(others) < len(state) else {}
        return others | {"_format": FORMAT, "_fields": fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state) if "_format" in state else split_old_pickle(state, self._saved)
        version, fields = state.pop("_format"), dict(state.pop("_fields"))
        migrate(type(self), state, fields, version)
        super().__setstate__(state)  # type: ignore[misc]
        if fields:
            self._set_fields(fields)

    def _set_fields(self, fields: Fields) -> None:
        for field, value in fields.items():
            restored = np.array(value, dtype=object) if field == "feature_names" else value
            setattr(self, self._saved[field], restored)

    def _check_state(self, fields: Fields) -> None:
        """Raise a ValueError unless the fields describe a sound model."""
        raise NotImplementedError


def blank(name: str) -> Any:
    """An instance for a pickle to fill. Pickles name this function, so it must stay here."""
    return object.__new__(pkgutil.resolve_name(name))


def check_columns(fields: Fields) -> int:
    """Returns their number."""
    d = fields["n_features"]
    check_integer("n_features", d, 1)
    for field, kind in [("feature_names", str), ("column_labels", object)]:
        labels = fields.get(field, [""] * d)
        require(is_list(labels, kind) and len(labels) == d, f"{field} must name {d} columns")
    return int(d)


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
