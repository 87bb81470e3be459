"""A training run's folder: its checkpoints, and the settings that they belong to."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flax import serialization, traverse_util

from cfm_jax import checkpoints
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.training.settings import Settings
from data_pipelines.atomic import DRAFT_PREFIX, LOCK, locking
from data_pipelines.errors import InputError

_KEPT = 2
_PARTS = {"tensorboard"}  # What a run holds before its first checkpoint.


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keeps other commands out of the folder, and clears what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()}
    if not (names <= _PARTS or LOCK in names or checkpoints.steps_of(folder)):
        raise InputError(f"{folder}: is not empty, and is not a training run; choose another --out")
    with locking(folder) as locked:
        if not locked:
            raise InputError(f"{folder}: another command is training here, or it cannot be locked")
        for draft in folder.glob(f"checkpoints/{DRAFT_PREFIX}*"):
            shutil.rmtree(draft)
        yield


def newest(folder: Path, piece: Path | None) -> tuple[Checkpoint | None, bool]:
    """The checkpoint to go on from, if any, and whether it is the folder's and not `piece`."""
    stored = checkpoints.restore(folder) if checkpoints.steps_of(folder) else None
    if piece and piece.suffix != checkpoints.FILE_SUFFIX:
        raise InputError(f"{piece}: the name must end in {checkpoints.FILE_SUFFIX}")
    if piece and piece.exists():
        carried = checkpoints.restore(piece)
        if "settings" not in carried.provenance:
            raise InputError(
                f"{piece}: is not a piece of a training run; start from it with --init"
            )
        if not stored or carried.provenance["step"] > stored.provenance["step"]:
            return carried, False
        # The piece is about to be replaced, so it must be this run's own.
        same = {k: v for k, v in stored.provenance["settings"].items() if not k.startswith("data")}
        check_same(piece, carried.provenance["settings"], same)
    return stored, stored is not None


def check_same(source: Path | None, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Refuses to mix other settings into a run."""
    stored = dataclasses.asdict(Settings()) | stored  # Later releases have more settings.
    for name, value in json.loads(json.dumps(wanted)).items():
        if stored.get(name) != value:
            change = f"--{name}={stored.get(name)}, not {value}"
            change = "other images" if name == "data_sha256" else change
            raise InputError(f"{source}: this run was started with {change}; choose another name")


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
