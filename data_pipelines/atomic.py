"""Writes that either happen whole or leave nothing behind."""

import contextlib
import os
import secrets
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from data_pipelines.errors import FileError, one_line

DRAFT_PREFIX = ".cfm-draft-"
LOCK = ".lock"


def refuse_existing(path: Path) -> None:
    """Raises if something is at `path` already."""
    if os.path.lexists(path):
        raise FileError(f"{path}: exists already; pass --overwrite to replace it")


@contextlib.contextmanager
def locking(folder: Path) -> Iterator[bool]:
    """Holds a folder's lock, and yields whether it could. A killed process lets go of it.

    It is SQLite's, which works alike on every system.
    """
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context(
                contextlib.closing(sqlite3.connect(folder / LOCK, timeout=0))
            )
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            locked = False
        else:
            locked = True
        yield locked


@contextlib.contextmanager
def _draft_folder(path: Path, resumed: str | None) -> Iterator[Path]:
    """Clears away the drafts of `path` that a killed command left, but for the one to resume."""
    prefix = f"{DRAFT_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}-"
    folder = path.parent.absolute() / (prefix + (resumed or secrets.token_hex(8))[:16])
    for old in path.parent.glob(f"{prefix}*"):
        with locking(old) as abandoned:
            if not abandoned and old.name == folder.name:
                raise FileError(f"{path}: another command is writing it")
        if abandoned and old.name != folder.name:
            shutil.rmtree(old, ignore_errors=True)
    folder.mkdir(0o700, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        if not resumed:
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        with locking(folder):  # Some network drives have no locks, and are still written to.
            yield folder
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)


@contextlib.contextmanager
def atomic(path: Path, *, overwrite: bool = False, resumed: str | None = None) -> Iterator[Path]:
    """Yields a draft's path, and moves the file or folder made there to `path` on success.

    With `resumed`, a failed draft stays, and is yielded again to a call with the same key. Only
    such a call may overwrite a folder.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _draft_folder(path, resumed) as folder:
            yield (draft := folder / path.name)
            for file in [draft, *draft.rglob("*")]:
                if file.is_file():
                    with file.open("rb+") as written:
                        os.fsync(written.fileno())
            if not overwrite:
                refuse_existing(path)
            if resumed and path.is_dir():
                path.rename(folder / f"old-{path.name}")
            draft.replace(path)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {one_line(error)}") from error
