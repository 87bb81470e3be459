"""Writes that either happen whole or leave nothing behind."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from data_pipelines.errors import FileError, one_line

DRAFT_PREFIX = ".cfm-draft-"


def refuse_existing(path: Path) -> None:
    """Raises if something is at `path` already."""
    if os.path.lexists(path):
        raise FileError(f"{path}: exists already; pass --overwrite to replace it")


@contextlib.contextmanager
def atomic(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields a draft's path, and moves the file or folder made there to `path` on success."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
            draft = Path(folder).absolute() / path.name
            yield draft
            for file in [draft, *draft.rglob("*")]:
                if file.is_file():
                    with file.open("rb+") as written:
                        os.fsync(written.fileno())
            if not overwrite:
                refuse_existing(path)
            draft.replace(path)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {one_line(error)}") from error
