"""MRC, through mrcfile."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import mrcfile

from data_pipelines.files.picture import Frames, Picture, gathered
from data_pipelines.stack import Labels, Stack, from_array


def _rewrite(source: Path, stacks: Sequence[Stack], path: Path, frames: Frames) -> None:
    shutil.copyfile(source, path)
    with mrcfile.open(path, "r+", permissive=True) as file:
        sampling = {name: file.header[name].item() for name in ("mx", "my", "mz", "ispg")}
        file.set_data(gathered(stacks[0], frames[0]).reshape(file.data.shape))
        for name, value in sampling.items():  # The voxel size depends on these.
            file.header[name] = value


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A volume's sections are depth; what a stack of images runs over is not known."""
    with mrcfile.mmap(path) as file:
        axes = {2: "", 3: "Z" if file.is_volume() else "Q", 4: "RZ"}[file.data.ndim]
        steps = {axis.upper(): float(file.voxel_size[axis]) / 1e4 for axis in "xyz"}
        stack = dataclasses.replace(
            from_array(file.data, None)[0], axes=axes, labels=Labels("", steps)
        )
        yield Picture("mrc", [stack], rewrite=functools.partial(_rewrite, path))
