"""A training run's folder: its checkpoints, and the settings that they belong to."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from flax import serialization, traverse_util

from cfm_jax import checkpoints
from cfm_jax.checkpoints import Checkpoint
from data_pipelines.atomic import DRAFT_PREFIX
from data_pipelines.errors import InputError

_KEPT = 2


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keeps other commands out of the folder, and clears what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    if lock.lock_file not in map(str, folder.iterdir()) and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty, and is not a training run; choose another --out")
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder}: another command is training here") from None
    with contextlib.ExitStack() as stack:
        stack.callback(lock.release)
        for draft in folder.glob(f"checkpoints/{DRAFT_PREFIX}*"):
            shutil.rmtree(draft)
        yield


def check_same(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuses to mix other settings into a run."""
    for name, value in json.loads(json.dumps(wanted)).items():
        if stored.get(name) != value:
            change = f"--{name}={stored.get(name)}, not {value}"
            change = "other images" if name == "data_sha256" else change
            raise InputError(f"{folder}: this run was started with {change}; choose another --out")


def save(folder: Path, checkpoint: Checkpoint, optimizer: Any) -> None:
    """Adds a checkpoint, then drops all but the newest few."""
    step = checkpoint.provenance["step"]
    arrays = traverse_util.flatten_dict(serialization.to_state_dict(optimizer), sep=".")
    checkpoints.save(folder / "checkpoints" / f"{step:09d}", checkpoint, optimizer=arrays)
    for old in checkpoints.steps_of(folder)[:-_KEPT]:
        shutil.rmtree(old.rename(old.with_name(DRAFT_PREFIX + old.name)))


def restore_optimizer(folder: Path, like: Any) -> Any:
    """The optimiser's state in the newest checkpoint, in the structure of `like`."""
    arrays = checkpoints.read_arrays(checkpoints.locate(folder), "optimizer")
    empty = traverse_util.flatten_dict(serialization.to_state_dict(like), True, sep=".")
    return serialization.from_state_dict(
        like, traverse_util.unflatten_dict(empty | arrays, sep=".")
    )
