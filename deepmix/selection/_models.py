"""The models that a search tries, by name."""

from collections import Counter
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone

from deepmix._checks import check_choice
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix.mixture import DeepGaussianMixture, FactorMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import TEMPLATES, without_numbers
from deepmix.selection._shared import seeded
from deepmix.tables.internal import Schema

_DIAGONAL = ("EII", "VII", "EEI", "VEI", "EVI", "VVI")
_TIED = ("EEE", "VEE")
_ONE_ROTATION = ("EVE", "VVE")
_FREE = ("EEV", "VEV", "EVV", "VVV")
_FAMILIES = _DIAGONAL + _TIED + _ONE_ROTATION + _FREE
_UNIT_FREE = ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV")
_MAX_ROTATED, _MAX_FULL = 20, 128  # columns, past which those families take too long
_FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
LATENT_CLASSES = "latent classes"  # the one model of a table with no numbers
_DEEP_ROWS = 2000  # below which depth is not tried


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    estimator: Any  # unfitted
    shares_starts: bool = True  # Otherwise each candidate is fitted whole, as its settings say.
    follows: tuple[str, ...] = ()  # If any, it is only tried where one of those does well.

    @property
    def has_factors(self) -> bool:
        return isinstance(self.estimator, FactorMixture)

    @property
    def needs_two(self) -> bool:
        """Whether, with one component, it is the same as a family that is listed earlier."""
        return self.name in _FAMILIES and self.name not in ("EII", "EEI", "EEE")

    def widened(self, dependent: bool) -> "Model":
        """In a family that can hold constant columns, and ``dependent`` ones if there are any."""
        family = self.estimator.get_params().get("covariance_type")
        if family is None:
            return self
        tied = family in ("EII", "EEI", "EEE")
        if family in _DIAGONAL and not dependent:
            family = "EEI" if tied else "VVI"
        else:
            family = "EEE" if tied else "VVV"
        return replace(self, estimator=clone(self.estimator).set_params(covariance_type=family))

    def of_size(self, k: int) -> Any:
        if self.name == LATENT_CLASSES:
            return without_numbers(clone(self.estimator).set_params(n_components=k))
        if self.shares_starts:  # Its settings are plain values, and `clone` is slow.
            estimator = copy(self.estimator)
            estimator.n_components = k
            return estimator
        if "layer_sizes" in (settings := self.estimator.get_params()):
            return clone(self.estimator).set_params(layer_sizes=(k, *settings["layer_sizes"][1:]))
        return clone(self.estimator).set_params(n_components=k)


def automatic(n: int, d: int, common: dict[str, Any]) -> list[Model]:
    """Each family that a table of this shape can afford, then heavy tails, factors and depth."""
    common = common | {"reg_covar": "rounding"}
    families = [*_DIAGONAL]
    if d <= _MAX_FULL:
        families += _TIED + _ONE_ROTATION * (d <= _MAX_ROTATED) + _FREE * (n > d)
    if d == 1:  # One column has no shape and no orientation.
        families = ["EII", "VII"]
    models = [Model(f, GaussianMixture(covariance_type=f, **common)) for f in families]
    for f in families:
        student = StudentMixture(covariance_type=f, **common)
        models.append(Model(f"Student {f}", student, follows=(f,)))
    earlier: tuple[str, ...] = ()
    for q in _FACTORS:
        if (d - q) ** 2 > d + q and q < min(d, n / 4):  # Past Ledermann's bound, nothing is saved.
            name = f"{q} factor{'s' * (q > 1)}"
            models.append(Model(name, FactorMixture(n_factors=q, **common), follows=earlier))
            earlier = (name,)
    if 1 < d <= _MAX_FULL and n >= _DEEP_ROWS:
        deep = DeepGaussianMixture((1, 2), label_layer=0, **common)
        rotating = (*_FREE, *(f"Student {f}" for f in _FREE))
        models.append(Model("deep", deep, False, follows=rotating))
    return models


def free_of_units(models: list[Model], d: int) -> list[Model]:
    """The flat models whose fit does not depend on the columns' units."""
    flat = (model for model in models if model.shares_starts)
    return [m for m in flat if d == 1 or m.has_factors or m.name[-3:] in _UNIT_FREE]


def listed(given: Any, common: dict[str, Any]) -> list[Model] | None:
    """From covariance types and estimators. "auto" gives None."""
    if isinstance(given, str) and given == "auto":
        return None
    if isinstance(given, str) or not isinstance(given, list | tuple) or not given:
        raise ValueError(
            'models must be "auto", or a list of covariance types and estimators, such as '
            f'["VVV", StudentMixture()]; got {given!r}.'
        )
    models, seen = [], Counter[str]()
    for item in given:
        if isinstance(item, str):
            check_choice("Each covariance type in models", item, COVARIANCE_TYPES)
            name, estimator = item, GaussianMixture(covariance_type=item, **common)
        else:
            estimator, name = seeded(item, **common), " ".join(repr(item).split())
            sized = {"n_components", "layer_sizes"} & estimator.get_params().keys()
            if not (sized and hasattr(estimator, "aic") and hasattr(estimator, "predict_proba")):
                raise ValueError(
                    f"{name} cannot be searched: it needs n_components or layer_sizes, aic and "
                    "predict_proba. Give one of deepmix's mixtures."
                )
        seen[name] += 1
        name += f" #{seen[name]}" * (seen[name] > 1)
        models.append(Model(name, estimator, shares_starts=isinstance(item, str)))
    return models


def with_categories(models: list[Model], schema: Schema, common: dict[str, Any]) -> list[Model]:
    """Those for coded rows."""
    for model in models:
        if not isinstance(model.estimator, TEMPLATES):
            raise ValueError(
                f"{model.name} cannot model categories. List covariance types, or deepmix's "
                "Gaussian, Student-t, factor or deep mixtures."
            )
    return models if schema.numbers else [Model(LATENT_CLASSES, GaussianMixture(**common))]
