"""`save` and `load`."""

import os
from typing import Any

from deepmix._saving._archive import read_archive, write_archive
from deepmix._saving._values import Arrays, decode_model, encode_model
from deepmix._saving.migrations import FORMAT


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one ``.npz`` file, which holds no pickle.

    A save that fails or is interrupted leaves an earlier file at ``path`` whole.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of deepmix but `WMDNeighbors`. Those that it holds must be ours too.
    path : str or path-like
        The file to write, exactly as named: no suffix is added.

    Raises
    ------
    TypeError
        If the model, or one of its settings, is of a type that the format cannot hold.
    ValueError
        If the model is not fitted, is inconsistent, or has over 4 GiB of arrays.
    """
    arrays: Arrays = {}
    record = encode_model(model, "", arrays)
    try:
        decode_model(record, arrays, FORMAT)
    except ValueError as error:
        raise ValueError(f"This model would not load again, so it was not saved: {error}") from None
    write_archive(path, record, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. It scores as it did, and can go on training.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        Of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a deepmix model, from a newer release, or declares
        over 4 GiB of arrays. The message says which.
    """
    record, arrays, version = read_archive(path)
    try:
        return decode_model(record, arrays, version)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged: its contents are not a valid model. {cause} Restore the file "
            "from a copy, or save the model again."
        ) from error
