"""Writes a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` if the block succeeds."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
        yield target
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    with tempfile.TemporaryDirectory(prefix=".icfast-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
