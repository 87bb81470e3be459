"""Checkpoints: Orbax arrays beside a JSON file that says what they are. See docs/checkpoints.md."""

import dataclasses
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from cfm_jax import models, plain_weights
from data_pipelines.atomic import DRAFT_PREFIX, atomic
from data_pipelines.errors import InputError, one_line

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parent / "weights"
DESCRIPTION = "cfm.json"
FILE_SUFFIX = ".npz"  # Of a checkpoint in one file.
_PLAIN = ".safetensors"
DEFAULT = "small"
# Endings of a shipped name: for unknown noise only, and for the confidence network. A blind name
# with no folder of its own means the weights of the plain name.
BLIND, CONFIDENCE = "-blind", "-confidence"
_BLIND_FOLDER, _CONFIDENCE_FOLDER = "blind", "confidence"  # The same, inside a model's folder.


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A network and its weights.

    Attributes:
        config: What to build.
        variables: Flax variables, as NumPy arrays.
        blind: Whether it treats all noise as unknown, whatever sigma is given.
        provenance: How it was made: commands, data, time and hardware. Any JSON.
        calibration: For a confidence network, the denoiser it rates and its error bound's factors.
        blind_sigma: The constant sigma map that it was trained on for unknown noise, if it was.
    """

    config: models.Config
    variables: models.Variables
    blind: bool = False
    provenance: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    calibration: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    blind_sigma: float | None = None

    def __post_init__(self) -> None:
        if self.blind and self.blind_sigma is None:  # Format version 1 had this one value.
            object.__setattr__(self, "blind_sigma", 25 / 255)

    def as_denoiser(self, name: str) -> "Checkpoint":
        """This checkpoint, which the user calls `name`, if it is able to denoise."""
        if isinstance(self.config, models.ConfidenceConfig):
            raise InputError(f"{name}: is a confidence network, not a denoiser")
        return self

    @functools.cached_property
    def identity(self) -> str:
        """Names these weights, whether they are stored in half or in single precision."""
        return _digest(_cast(self.variables, "float16"))


def _cast(variables: models.Variables, dtype: str) -> models.Variables:
    """BatchNorm's variances can pass float16's range, so only parameters are narrowed."""
    params = jax.tree.map(lambda x: np.asarray(x, dtype), variables["params"])
    return {**jax.device_get(variables), "params": params}


def _digest(tree: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(traverse_util.flatten_dict(tree, sep="/").items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()


def _checkpointer() -> ocp.Checkpointer:
    """One that works alone, also when this process is one of several."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def save(
    path: str | os.PathLike[str],
    checkpoint: Checkpoint,
    *,
    dtype: str = "float32",
    optimizer: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a checkpoint atomically: a folder, or one file if `path` ends in .npz.

    Args:
        optimizer: An optimiser's arrays, which only a folder can hold.
        overwrite: Whether to replace an existing file. A folder is never replaced.
    """
    trees = {"variables": _cast(checkpoint.variables, dtype)}
    if optimizer is not None:
        trees["optimizer"] = jax.tree.map(np.asarray, optimizer)
    description = {
        "format_version": FORMAT_VERSION,
        "model": models.name_of(checkpoint.config),
        "config": dataclasses.asdict(checkpoint.config),
        "blind": checkpoint.blind,
        "blind_sigma": checkpoint.blind_sigma,
        "provenance": checkpoint.provenance,
        "calibration": checkpoint.calibration,
        "sha256": {name: _digest(tree) for name, tree in trees.items()},
    }
    text = json.dumps(description, indent=2) + "\n"
    with atomic(Path(path), overwrite=overwrite) as draft:
        if draft.suffix == FILE_SUFFIX:
            arrays = traverse_util.flatten_dict(trees["variables"], sep="/")
            np.savez_compressed(draft, **arrays | {DESCRIPTION: np.array(text.encode())})
            return
        draft.mkdir()
        for name, tree in trees.items():
            _checkpointer().save(draft / name, tree)
        for marker in draft.glob("*/commit_success.txt"):  # Orbax puts the writer's paths there.
            marker.write_text("")
        (draft / DESCRIPTION).write_text(text)


def save_model(folder: Path, networks: Sequence[tuple[Checkpoint, Checkpoint]]) -> None:
    """Writes a denoiser with its confidence network, and perhaps a second pair for unknown noise.

    `folder` may hold other things. It is no model until its description arrives, which is last.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as scratch:
        draft = Path(scratch, "model")
        for place, (denoiser, confidence) in zip(
            (draft, draft / _BLIND_FOLDER), networks, strict=False
        ):
            save(place, denoiser)
            save(place / _CONFIDENCE_FOLDER, confidence)
        for part in sorted(draft.iterdir(), key=lambda part: part.name == DESCRIPTION):
            part.rename(folder / part.name)


def blind_for(source: "str | os.PathLike[str] | Checkpoint", is_default: bool) -> Any:
    """What denoises unknown noise for `source`: a network beside it, or else `source` itself.

    The default pair is called "auto", so that each of its two networks can be named alone.
    """
    if isinstance(source, Checkpoint) or (source == DEFAULT and not is_default):
        return source
    if _is_shipped(source):
        return str(source).removesuffix(BLIND) + BLIND
    own = Path(source).expanduser() / _BLIND_FOLDER
    return own if (own / DESCRIPTION).is_file() else source


def shipped_names() -> list[str]:
    """The denoisers inside the package."""
    names = (path.parent.name for path in SHIPPED.glob(f"*/{DESCRIPTION}"))
    plain = [name for name in names if not name.endswith((BLIND, CONFIDENCE))]
    return sorted(name + ending for name in plain for ending in ("", BLIND))


def _is_shipped(source: object) -> bool:
    return isinstance(source, str) and source.removesuffix(CONFIDENCE) in shipped_names()


def confidence_for(
    source: "str | os.PathLike[str] | Checkpoint", *, blind: bool = False
) -> str | Path:
    """The confidence network that goes with a denoiser: its own if it has one, else the default."""
    if _is_shipped(source):
        return f"{source}{CONFIDENCE}"
    if (
        not isinstance(source, Checkpoint)
        and (own := Path(source).expanduser() / _CONFIDENCE_FOLDER).is_dir()
    ):
        return own
    return DEFAULT + BLIND * blind + CONFIDENCE


def portable(source: Any) -> Any:
    """A name or a checkpoint as it is, and a path as one that holds in any working folder."""
    is_path = isinstance(source, str | os.PathLike) and source != "auto" and not _is_shipped(source)
    return str(Path(source).expanduser().absolute()) if is_path else source


def steps_of(run: Path) -> list[Path]:
    """A training run's checkpoints, oldest first."""
    return sorted(path.parent for path in run.glob(f"checkpoints/[0-9]*/{DESCRIPTION}"))


def locate(source: str | os.PathLike[str]) -> Path:
    """Where a shipped name, a checkpoint, or a run's latest checkpoint is."""
    if _is_shipped(source):
        return (
            own if (own := SHIPPED / source).is_dir() else SHIPPED / str(source).replace(BLIND, "")
        )
    path = Path(source).expanduser()
    if (path / DESCRIPTION).is_file() or (path.suffix in (FILE_SUFFIX, _PLAIN) and path.is_file()):
        return path
    if steps := steps_of(path):
        return steps[-1]
    names = ", ".join(shipped_names())
    raise InputError(f"{source}: not a checkpoint, a training run or a shipped model ({names})")


def version_of(source: str | os.PathLike[str]) -> object:
    """Changes whenever `restore(source)` would give other weights."""
    location = locate(source).resolve()
    return location, location.stat().st_mtime_ns


def _migrate(description: dict[str, Any]) -> dict[str, Any]:
    """A description of any format version, as the newest has it."""
    if description["format_version"] == 1:  # A denoiser then took one kind of noise.
        tables = dict(description["calibration"])
        if denoiser := tables.pop("denoiser", None):
            tables = {"denoiser": denoiser, "known": tables, "blind": tables}
        description = description | {"blind_sigma": None, "calibration": tables}
    return description


def _read_description(location: Path) -> dict[str, Any]:
    if location.is_dir():
        return json.loads((location / DESCRIPTION).read_bytes())
    with location.open("rb") as opened, np.load(opened) as file:
        return json.loads(file[DESCRIPTION].item())


def _read_tree(location: Path, name: str) -> dict[str, Any]:
    if location.is_dir():
        return _checkpointer().restore((location / name).absolute())
    with location.open("rb") as opened, np.load(opened) as file:
        return traverse_util.unflatten_dict({k: file[k] for k in file if k != DESCRIPTION}, sep="/")


def read_arrays(folder: Path, name: str) -> dict[str, Any]:
    """A checkpoint's "variables" or "optimizer", checked against the stored checksum."""
    try:
        tree = _read_tree(folder, name)
        intact = _digest(tree) == _read_description(folder)["sha256"][name]
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception included.
        raise InputError(f"{folder}: damaged checkpoint: its {name} cannot be read") from error
    if not intact:
        raise InputError(f"{folder}: damaged checkpoint: its {name} do not match their checksum")
    return tree


def _check_shapes(folder: Path, config: models.Config, variables: models.Variables) -> None:
    expected = jax.eval_shape(lambda: models.initialise(config, jax.random.key(0)))
    wanted, found = (
        {name: x.shape for name, x in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (expected, variables)
    )
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"{folder}: {name} has shape {found.get(name)}, "
                f"but its config needs {wanted.get(name)}"
            )


def restore(source: str | os.PathLike[str]) -> Checkpoint:
    """Reads what `locate` finds, or `plain_weights`, as float32, on any number of devices."""
    if (folder := locate(source)).suffix == _PLAIN:
        config, variables = plain_weights.read(folder)
        _check_shapes(folder, config, variables)
        return Checkpoint(config, _cast(variables, "float32"))
    try:
        description = _read_description(folder)
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder}: format version {version} is newer than this release's "
                f"{FORMAT_VERSION}; upgrade cfm-jax"
            )
        config = models.make_config(description["model"], description["config"])
        names = "blind", "blind_sigma", "provenance", "calibration"
        notes = {name: _migrate(description)[name] for name in names}
        notes["blind"] |= _is_shipped(source) and str(source).endswith(BLIND)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        BadZipFile,
    ) as error:
        cause = f"{DESCRIPTION} is not valid ({one_line(error)})"
        raise InputError(f"{folder}: damaged checkpoint: {cause}") from error
    variables = read_arrays(folder, "variables")
    if folder.parent != SHIPPED:  # Tracing takes a while, and these have passed their checksum.
        _check_shapes(folder, config, variables)
    return Checkpoint(config, _cast(variables, "float32"), **notes)
