"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.transport._checks import check_points
from deepmix.transport._mixtures.moves import Moves, costliest_moves

__all__ = ["Moves", "check_points", "costliest_moves"]
