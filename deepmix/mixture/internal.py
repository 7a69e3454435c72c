"""What the other packages of deepmix may use of this one, beyond its estimators. Not public."""

from deepmix._engine.driver import Expected, Limits, Steps, fit
from deepmix._engine.progress import Progress
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.settings import check_paths, path_limit
from deepmix._models.missing.conditioning import Known, condition
from deepmix._models.mixed.categories import Categories, CategoryPrior
from deepmix._models.mixed.prediction import Conditionals, batches, conditionals, draw_places
from deepmix._models.start.k_means import k_means
from deepmix._models.start.moves import merges, split_merges, splits
from deepmix._models.start.sample import Start, one_hot, standardise
from deepmix.mixture._batches import BatchScorer, batch_scorer, is_approximated
from deepmix.mixture._coded import CodedMixture, CodedTable, n_components_of
from deepmix.mixture._deep_gaussian import layers_of
from deepmix.mixture._density import MAX_SAMPLE_VALUES, Density
from deepmix.mixture._stream import Budget, train_on_stream
from deepmix.mixture._summary import Profile, Summary, aligned, pooled, profiles_of, summarise
from deepmix.mixture._trials import Table, Trial, collapse_of, fit_quietly, mixture_of, refit

__all__ = [
    "BatchScorer",
    "Budget",
    "COVARIANCE_TYPES",
    "Categories",
    "CategoryPrior",
    "CodedMixture",
    "CodedTable",
    "Conditionals",
    "Density",
    "Expected",
    "Known",
    "Layers",
    "Limits",
    "MAX_SAMPLE_VALUES",
    "Profile",
    "Progress",
    "Start",
    "Steps",
    "Summary",
    "Table",
    "Trial",
    "batch_scorer",
    "batches",
    "check_paths",
    "collapse_of",
    "condition",
    "conditionals",
    "draw_places",
    "fit",
    "is_approximated",
    "layers_of",
    "merges",
    "mixture_of",
    "n_components_of",
    "one_hot",
    "k_means",
    "aligned",
    "fit_quietly",
    "refit",
    "path_limit",
    "pooled",
    "profiles_of",
    "split_merges",
    "splits",
    "standardise",
    "summarise",
    "train_on_stream",
]
