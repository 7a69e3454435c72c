"""What the other packages of deepmix may use of this one, beyond its estimators. Not public."""

from deepmix.mixture._deep.settings import check_paths, path_limit
from deepmix.mixture._stream import Budget, train_on_stream

__all__ = ["Budget", "check_paths", "path_limit", "train_on_stream"]
