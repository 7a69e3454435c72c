"""Writing a file so that an earlier one stays whole if that fails."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft beside the target, which is renamed over it once all is on disk."""
    target = check_target(path)
    draft = target.with_name(f".deepmix-{uuid.uuid4().hex}.tmp")
    # A draft that is to take the mode of an earlier file is private until then.
    mode = 0o600 & target.stat().st_mode if target.exists() else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        remedy = "An earlier file there is unchanged. Free some space, or choose another place"
        raise OSError(error.errno, f"{error.strerror}. {remedy}", os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def check_target(path: str | os.PathLike[str]) -> Path:
    """The file that a write to ``path`` would replace, if it can be written."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")
    return target
