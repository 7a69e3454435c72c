"""The files that a command reads and writes, and care of its inputs."""

import glob
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from tqdm import tqdm

import deepmix
from deepmix._cli._shell import report
from deepmix._pictures import list_images, name_order
from deepmix._targets import check_target
from deepmix._threads import thread_map

_USES = {"PatchDensity": "is for `deepmix score`", "DefectDetector": "is for `deepmix inspect`"}


def pictures(arguments: Iterable[str]) -> list[Any]:
    """The files that arguments name: files, folders, or wildcards that the shell has left."""
    names: list[str] = []
    for text in arguments:
        matches = [] if os.path.lexists(text) else glob.glob(text.replace("[", "[[]"))
        names += sorted(matches, key=name_order) or [text]
    return list_images(names)


def attempts(
    job: Callable[..., Any], items: Sequence[Any], errors: list[str], quiet: bool, n_jobs: Any = 1
) -> Iterator[Any]:
    """The job's result for each item. One that fails is reported, and noted in ``errors``."""

    def attempt(item: Any) -> Any:
        try:
            return job(item)
        except (ValueError, OSError) as error:
            return error

    results, hidden = thread_map(attempt, items, n_jobs), quiet or len(items) == 1
    for result in tqdm(results, total=len(items), unit="image", delay=1.0, disable=hidden):
        if isinstance(result, Exception):
            errors.append(report(result))
        else:
            yield result


def load_model(path: str, kind: type, maker: str) -> Any:
    """A saved model of the kind that a command needs, which the command ``maker`` writes."""
    model = deepmix.load(path)
    if not isinstance(model, kind):
        name = type(model).__name__
        raise ValueError(
            f"{path} holds a {name}, which {_USES.get(name, 'scores rows, not images')}. Give a "
            f"model from `{maker}`, or a saved {kind.__name__}."
        )
    return model


def files_for(
    paths: Sequence[Any], folder: Path | None, ending: str, kept_suffixes: Sequence[str] = ()
) -> list[Path]:
    """A file of its own for each picture, in the folder or else beside it: NAME, ending, .png."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        suffix = path.suffix if path.suffix.lower() in kept_suffixes else ".png"
        stems = chain([path.stem], (f"{path.stem}-{n}" for n in count(2)))
        choices = ((folder or path.parent) / f"{stem}{ending}{suffix}" for stem in stems)
        file = next(file for file in choices if str(file).casefold() not in files)
        files[str(file).casefold()] = file
    return list(files.values())


def check_outputs(inputs: Iterable[Any], outputs: Sequence[Path], suffix: str = "") -> None:
    """Before any work, refuse outputs that cannot be written, or are inputs under any name."""

    def identity(path: Any) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_dev, status.st_ino

    taken = {identity(path) for path in inputs if path and os.path.exists(path)}
    for path in outputs:
        if path.exists() and identity(path) in taken:
            raise ValueError(f"Writing {path} would overwrite an input. Choose another place.")
        if not path.name.lower().endswith(suffix):  # Else `fit -o *.jpg` would destroy a picture.
            raise ValueError(f"The output must be a file whose name ends in {suffix}; got {path}.")
        check_target(path)


def check_unnamed(options: Namespace, outputs: Iterable[Path], *, own: bool) -> None:
    """Refuse to replace files that the user did not name, unless told to ``--overwrite``.

    ``own`` says that whatever lies there is the command's earlier result, as a NAME.denoised.png
    is. A link never is: writing would follow it to a file of another name.
    """
    others = [path for path in outputs if path.is_symlink() or (path.exists() and not own)]
    if others and not options.overwrite:
        more = f" and {len(others) - 1} more file(s)" * (len(others) > 1)
        raise ValueError(
            f"This would replace {others[0]}{more}. Choose another folder, or add --overwrite."
        )
