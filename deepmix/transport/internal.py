"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.transport._mixtures.moves import Moves, costliest_moves

__all__ = ["Moves", "costliest_moves"]
