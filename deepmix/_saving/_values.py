"""Models and their values as strict JSON, with the arrays set aside.

What JSON lacks is an object of one key, which names the type: ``{"tuple": [4, 2]}``.
"""

import math
from inspect import signature
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils.validation import check_is_fitted

from deepmix._saving._objects import make, maker_of
from deepmix._saving.migrations import migrate
from deepmix.clusters import MixtureClustering
from deepmix.mixture import (
    BayesianGaussianMixture,
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    StudentMixture,
)
from deepmix.patches import DefectDetector, PatchDensity
from deepmix.selection import MixtureClassifier, MixtureOutlierDetector, MixtureSearch
from deepmix.tables import TableMixture

Arrays = dict[str, np.ndarray]

SAVEABLE = (
    GaussianMixture,
    StudentMixture,
    FactorMixture,
    BayesianGaussianMixture,
    DeepGaussianMixture,
    TableMixture,
    MixtureSearch,
    MixtureClassifier,
    MixtureOutlierDetector,
    MixtureClustering,
    PatchDensity,
    DefectDetector,
)
_CLASSES: dict[str, Any] = {cls.__name__: cls for cls in SAVEABLE}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "GroupKFold", "StratifiedKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("ShuffleSplit", "GroupShuffleSplit", "StratifiedShuffleSplit", "PredefinedSplit"),
        *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
        *("RepeatedKFold", "RepeatedStratifiedKFold"),
    )
}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def encode_model(model: Any, place: str, arrays: Arrays, fitted: bool = True) -> dict[str, Any]:
    """A model's record. Its arrays go into ``arrays``, under names that start with ``place``."""
    cls = type(model)
    if cls not in SAVEABLE:
        subject = "its estimator" if place else "the model"
        raise TypeError(
            f"Only deepmix's {', '.join(_CLASSES)} can be saved, and {subject} is a "
            f"{cls.__module__}.{cls.__qualname__}. Use one of those, or store it with joblib.dump."
        )
    parts = {"settings": model.get_params(deep=False)}
    if fitted:
        check_is_fitted(model)
        parts["fields"] = model.__deepmix_state__()
    record: dict[str, Any] = {"class": cls.__name__}
    for part, values in parts.items():
        record[part] = {
            name: _encode(value, f"{place}{part}.{name}", arrays) for name, value in values.items()
        }
    return record


def decode_model(record: Any, arrays: Arrays, version: int, fitted: bool = True) -> Any:
    """The model of a record in this version of the format, once every field has been checked."""
    if record["class"] not in _CLASSES:
        raise ValueError(f"It holds the unknown class {record['class']!r}.")
    cls, settings = _CLASSES[record["class"]], _decode_each(record["settings"], arrays, version)
    fields = _decode_each(record["fields"], arrays, version) if fitted else {}
    migrate(cls, settings, fields, version)
    model = cls(**settings)
    if fitted:
        model.__deepmix_restore__(fields)
    return model


def _encode(value: Any, place: str, arrays: Arrays) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return {"times": [value.dtype.str, value.astype(np.int64).tolist()]}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, list):
        return [_encode(item, f"{place}.{i}", arrays) for i, item in enumerate(value)]
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return {tag: _encode(list(value), place, arrays)}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {k: _encode(item, f"{place}.{k}", arrays) for k, item in value.items()}}
    if isinstance(value, dict):
        return {"pairs": _encode([list(pair) for pair in value.items()], place, arrays)}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": _encode(value.get_state(legacy=False), place, arrays)}
    if isinstance(value, np.random.Generator):
        return {"Generator": _encode(value.bit_generator.state, place, arrays)}
    if type(value) in _SPLITTERS.values():
        known = vars(value) | getattr(value, "cvargs", {})  # A repeated one keeps n_splits there.
        settings = {name: known[name] for name in signature(type(value)).parameters}
        return {"splitter": [type(value).__name__, _encode(settings, place, arrays)]}
    if hasattr(value, "get_params"):
        # An estimator that is a setting is only ever cloned, so its settings are all of it.
        fitted = "settings" not in place.split(".")
        return {
            "model" if fitted else "estimator": encode_model(value, f"{place}.", arrays, fitted)
        }
    if maker := maker_of(value):
        return {"object": _encode(list(maker), place, arrays)}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            return _encode(array.tolist(), place, arrays)
        arrays[place] = array
        return {"array": place}
    raise TypeError(
        f"{place} is a {type(value).__name__}, which a model file cannot hold. Set it to a number, "
        "a string, an array or None."
    )


def _decode(value: Any, arrays: Arrays, version: int) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays, version) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_decode(content, arrays, version))
    match tag:
        case "float":
            return float(content)
        case "range":
            return range(*content)
        case "times":
            return np.array(content[1], np.int64).astype(content[0])
        case "splitter":
            return _SPLITTERS[content[0]](**_decode(content[1], arrays, version))
        case "pairs":
            return dict(_decode(content, arrays, version))
        case "object":
            return make(*_decode(content, arrays, version))
        case "array":
            return arrays[content]
        case "dict":
            return _decode_each(content, arrays, version)
        case "model" | "estimator":
            return decode_model(content, arrays, version, fitted=tag == "model")
        case "RandomState" | "Generator":
            return _decode_seed(tag, _decode(content, arrays, version))
    raise ValueError(f"It holds a value of the unknown type {tag!r}.")


def _decode_each(values: Any, arrays: Arrays, version: int) -> dict[str, Any]:
    return {name: _decode(value, arrays, version) for name, value in dict(values).items()}


def _decode_seed(tag: str, state: Any) -> np.random.RandomState | np.random.Generator:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    # numpy does not check these places in its buffers, and would read outside them.
    if not (0 <= dict(state["state"]).get("pos", 0) <= 624 and state.get("buffer_pos", 0) >= 0):
        raise ValueError("The position of its random state is out of range.")
    if tag == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    seed = np.random.RandomState(bits)
    seed.set_state(state)
    return seed
