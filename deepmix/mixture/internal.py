"""What the other packages of deepmix may use of this one, beyond its estimators. Not public."""

from deepmix.mixture._base import warn_of_trouble
from deepmix.mixture._batches import BatchScorer, batch_scorer
from deepmix.mixture._density import MAX_SAMPLE_VALUES, Density
from deepmix.mixture._input import (
    check_enough,
    note_weights,
    read_numbers,
    read_rows,
    refuse_text_on_dask,
    was_weighted,
)
from deepmix.mixture._runs import (
    TEMPLATES,
    begin,
    estimator_around,
    estimator_of,
    model_of,
    n_components_of,
    n_parameters_of,
    of_numbers,
    resume,
    run_whole,
    without_numbers,
)
from deepmix.mixture._stream import Budget, train_on_stream
