"""OME-Zarr, through Zarr: single images, series and plates, a slab of chunks at a time."""

import contextlib
import functools
import itertools
import math
import shutil
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from data_pipelines.errors import InputError
from data_pipelines.files.picture import Frames, Picture, Resumable
from data_pipelines.stack import Labels, Stack

_UNITS = {"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "meter": 1e6}
_UNITS |= {"millisecond": 1e-3, "second": 1.0, "minute": 60.0, "hour": 3600.0}
_MOST_SLAB_BYTES = 2**28


class _Image(NamedTuple):
    """`levels` are its arrays, largest first."""

    levels: list[Any]
    axes: str
    labels: Labels


def _images(group: Any) -> Iterator[_Image]:
    """Every image below a group. Labels are no pictures, and are copied as they are."""
    attributes = group.attrs.get("ome", group.attrs)
    if "multiscales" not in attributes:
        for name, child in sorted(group.groups()):
            yield from _images(child) if name != "labels" else ()
        return
    (pyramid, *_), steps = attributes["multiscales"], {}
    axes: list[Any] = [
        {"name": x} if isinstance(x, str) else x for x in pyramid.get("axes", "tczyx")
    ]
    kinds = {"time": "T", "channel": "C"}
    letters = "".join(kinds.get(x.get("type"), x["name"][0].upper()) for x in axes)
    transforms = [
        *pyramid["datasets"][0].get("coordinateTransformations", []),
        *pyramid.get("coordinateTransformations", []),
    ]
    if scales := [x["scale"] for x in transforms if "scale" in x]:
        sizes = zip(letters, np.prod(scales, 0).tolist(), axes, strict=True)
        steps = {letter: size * _UNITS.get(axis.get("unit"), 0) for letter, size, axis in sizes}
    channels = tuple(x.get("label", "") for x in attributes.get("omero", {}).get("channels", []))
    levels = [group[dataset["path"]] for dataset in pyramid["datasets"]]
    yield _Image(levels, letters[:-2], Labels(pyramid.get("name") or group.path, steps, channels))


def _slab_length(array: Any) -> int:
    """How many planes along the innermost long axis to take at once: a chunk's, if they fit."""
    long = [axis for axis, size in enumerate(array.shape[:-2]) if size > 1]
    plane = math.prod(array.shape[-2:]) * array.dtype.itemsize
    return (
        max(1, min((array.shards or array.chunks)[long[-1]], _MOST_SLAB_BYTES // plane))
        if long
        else 1
    )


def _slab(array: Any, index: int) -> tuple[range, tuple[Any, ...]]:
    """The frames of the slab that holds a frame, and where they are in the array."""
    leading, length = array.shape[:-2], _slab_length(array)
    if (axis := max((i for i, size in enumerate(leading) if size > 1), default=None)) is None:
        return range(1), (0,) * len(leading)
    place: list[Any] = list(map(int, np.unravel_index(index, leading)))
    first, start = place[axis] // length * length, index - place[axis] % length
    place[axis] = slice(first, min(first + length, leading[axis]))
    return range(start, start + place[axis].stop - first), tuple(place)


def _stack(image: _Image) -> Stack:
    array, reading = image.levels[0], threading.Lock()

    @functools.lru_cache(3)
    def planes(first: int) -> np.ndarray:
        return array[_slab(array, first)[1]].reshape(-1, *array.shape[-2:], 1)

    def read(index: int) -> np.ndarray:
        with reading:
            first = _slab(array, index)[0].start
            return planes(first)[index - first].copy()

    return Stack((*array.shape, 1), array.dtype, read, axes=image.axes, labels=image.labels)


def _fill(array: Any, frames: Iterable[np.ndarray], progress: Path) -> None:
    """`progress` has a byte for each frame that is safely written."""
    progress.touch()
    done = progress.stat().st_size if isinstance(frames, Resumable) else 0
    remaining = iter(frames.starting_at(done) if isinstance(frames, Resumable) else frames)
    for first in remaining:
        members, place = _slab(array, done)
        slab = np.stack([first, *itertools.islice(remaining, len(members) - 1)])[..., 0]
        array[place] = slab if any(isinstance(x, slice) for x in place) else slab[0]
        with progress.open("ab") as file:
            file.write(bytes(len(members)))
        done = members.stop


def _shrink(larger: Any, smaller: Any) -> None:
    """Each value of `smaller` is the mean of those that it stands for."""
    factors = [max(1, round(n / m)) for n, m in zip(larger.shape, smaller.shape, strict=True)]
    sides = smaller.shards or smaller.chunks
    for corner in itertools.product(*map(range, [0] * smaller.ndim, smaller.shape, sides)):
        box = [
            slice(a, min(a + side, n))
            for a, side, n in zip(corner, sides, smaller.shape, strict=True)
        ]
        starts = [
            (f * np.arange(x.start, x.stop)).clip(0, n - 1)
            for x, f, n in zip(box, factors, larger.shape, strict=True)
        ]
        values = larger[
            *(slice(x[0], x[-1] + f) for x, f in zip(starts, factors, strict=True))
        ].astype("f8")
        for axis, places in enumerate(x - x[0] for x in starts):
            counts = np.diff(places, append=values.shape[axis]).clip(1)
            values = np.add.reduceat(values, places, axis) / counts.reshape(
                [-1 if i == axis else 1 for i in range(values.ndim)]
            )
        smaller[*box] = values if smaller.dtype.kind == "f" else np.rint(values)


def _like(array: Any, path: Path, dtype: np.dtype) -> Any:
    """An array with the same chunks and compression, or the one that an earlier try made."""
    with contextlib.suppress(FileNotFoundError, zarr.errors.ArrayNotFoundError):
        return zarr.open_array(path, mode="r+")
    layout = {"zarr_format": array.metadata.zarr_format, "attributes": dict(array.attrs)}
    if layout["zarr_format"] == 2:
        layout["chunk_key_encoding"] = {
            "name": "v2",
            "separator": array.metadata.dimension_separator,
        }
    else:
        layout["dimension_names"] = array.metadata.dimension_names
    return zarr.create_array(
        path,
        shape=array.shape,
        dtype=dtype,
        chunks=array.chunks,
        shards=array.shards,
        compressors=array.compressors,
        **layout,
    )


def _rewrite(
    source: Path, images: list[_Image], stacks: Sequence[Stack], path: Path, frames: Frames
) -> None:
    for number, (image, stack, new) in enumerate(zip(images, stacks, frames, strict=True)):
        levels = [_like(level, path / level.path, stack.dtype) for level in image.levels]
        _fill(levels[0], new, path.parent / f"progress-{number}")
        for larger, smaller in itertools.pairwise(levels):
            _shrink(larger, smaller)
    # The descriptions come last, so that no reader takes the draft for an image.
    remade = {source / level.path for image in images for level in image.levels}
    shutil.copytree(
        source,
        path,
        ignore=lambda folder, names: [name for name in names if Path(folder, name) in remade],
        copy_function=shutil.copyfile,
        dirs_exist_ok=True,
    )
    if zarr.open_group(source, mode="r").metadata.consolidated_metadata:
        with warnings.catch_warnings(action="ignore"):  # That Zarr 3 has not specified it yet.
            zarr.consolidate_metadata(str(path))


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each image, from its largest level."""
    root = zarr.open(path, mode="r")
    if not isinstance(root, zarr.Group) or not (images := list(_images(root))):
        raise InputError("is not an OME-Zarr; open a plain Zarr array in Python")
    yield Picture(
        "zarr", list(map(_stack, images)), rewrite=functools.partial(_rewrite, path, images)
    )
