"""What the steps of every mixture offer, beyond what the driver asks of them."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.driver import Expected, Model, Steps
from deepmix._models.covariance.collapse import Collapse
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.mixed.categories import Categories


class Resumed(NamedTuple):
    """What training goes on from."""

    model: Any
    prior: Any
    resolution: np.ndarray  # the least difference between two values of each column
    weight: float = 0.0  # of the earlier batches, in a stream


class MixtureSteps(Steps[Model]):
    regulariser: Regulariser
    weight_seen: float  # that of the rows, and of a stream's earlier ones

    @abstractmethod
    def expect(
        self, model: Model, carried: Any = None, categories: Categories | None = None
    ) -> Expected:
        """The E-step. The rows' ``categories`` weigh on the posteriors, and are counted."""

    def collapse(self, model: Model, names: Any = ()) -> list[Collapse]:
        """What to warn of, if the rows do not determine some component."""
        return []

    def n_parameters(self, model: Any) -> int:
        """Those that are learned."""
        return int(model.n_parameters())
