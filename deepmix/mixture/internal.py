"""What the other packages of deepmix may use of this one, beyond its estimators. Not public."""

from deepmix.mixture._batches import BatchScorer, batch_scorer, is_approximated
from deepmix.mixture._covariance.types import COVARIANCE_TYPES
from deepmix.mixture._deep.layers import Layers
from deepmix.mixture._deep.settings import check_paths, path_limit
from deepmix.mixture._deep_gaussian import layers_of
from deepmix.mixture._engine.driver import Expected, Limits, Steps, fit
from deepmix.mixture._engine.progress import Progress
from deepmix.mixture._start.moves import merges, split_merges, splits
from deepmix.mixture._start.sample import Start, one_hot, standardise
from deepmix.mixture._stream import Budget, train_on_stream
from deepmix.mixture._summary import Summary
from deepmix.mixture._trials import Table, Trial, collapse_of, mixture_of

__all__ = [
    "COVARIANCE_TYPES",
    "Budget",
    "BatchScorer",
    "Expected",
    "Layers",
    "Limits",
    "Progress",
    "Start",
    "Steps",
    "Summary",
    "Table",
    "Trial",
    "batch_scorer",
    "check_paths",
    "collapse_of",
    "fit",
    "is_approximated",
    "layers_of",
    "mixture_of",
    "merges",
    "one_hot",
    "path_limit",
    "split_merges",
    "splits",
    "standardise",
    "train_on_stream",
]
