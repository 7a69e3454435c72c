"""What a block of rows gives under a model, from its joint log-densities."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from deepmix._engine.posteriors import largest, softmax
from deepmix._engine.rows import Block


class Scorer(ABC):
    """A job that applies the method named by ``output``. A subclass may offer quicker ones."""

    output: str
    block_rows: int

    def __call__(self, block: Block) -> Any:
        return getattr(self, self.output)(block)

    @abstractmethod
    def joint(self, block: Block) -> np.ndarray:
        """``log p(row, label)``, of shape ``(n_labels, n)``."""

    def scores(self, block: Block) -> np.ndarray:
        return softmax(self.joint(block), normalise=False)[1]

    def posteriors(self, block: Block) -> np.ndarray:
        return softmax(self.joint(block))[0].T

    def log_posteriors(self, block: Block) -> np.ndarray:
        joint = self.joint(block)
        joint = joint - joint.max(axis=0)  # The total of a far row would round its posteriors away.
        return (joint - softmax(joint.copy(), normalise=False)[1]).T

    def labels(self, block: Block) -> np.ndarray:
        return largest(self.joint(block))

    def labelled_scores(self, block: Block) -> np.ndarray:
        """The log-density of each row together with its most probable label."""
        return self.joint(block).max(axis=0)
