"""NumPy's own files."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from data_pipelines.files.picture import Metadata, Picture
from data_pipelines.stack import ChannelAxis, Stack, from_array


def _save(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:  # Given a name, NumPy would add .npy to .NPY.
        np.save(file, array, allow_pickle=False)


@contextlib.contextmanager
def read(path: Path, channel_axis: ChannelAxis, colour: bool | None) -> Iterator[Picture]:
    """By the Python API's rules for shapes."""
    stack, assemble = from_array(np.lib.format.open_memmap(path, "r"), channel_axis, colour)
    yield Picture("npy", [stack], rewrite=lambda _, out, new: _save(out, assemble(new[0])))


def write(path: Path, stack: Stack, frames: Iterable[np.ndarray], metadata: Metadata) -> None:
    """Writes frames from another format upright, with their channels last."""
    array = np.stack([metadata.upright(frame) for frame in frames])
    array = array.reshape(*stack.shape[:-3], *array.shape[1:])
    _save(path, array[..., 0] if stack.shape[-1] == 1 else array)
