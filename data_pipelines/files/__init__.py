"""Image files. What is written keeps the type, layout and metadata of what was read."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.atomic import atomic, refuse_existing
from data_pipelines.errors import FileError, InputError, errors_naming
from data_pipelines.files import photo, tiff_writing
from data_pipelines.files.adapters import npy
from data_pipelines.files.formats import FORMATS, format_of, name_of, suffix_of
from data_pipelines.files.picture import Frames, Metadata, Picture, Resumable
from data_pipelines.stack import ChannelAxis, Stack, from_array

__all__ = [
    "FORMATS",
    "Metadata",
    "Picture",
    "Resumable",
    "check_writable",
    "find_files",
    "find_images",
    "format_of",
    "in_numbered_order",
    "is_folder",
    "name_of",
    "open_picture",
    "open_series",
    "read_pixels",
    "suffix_of",
    "write_picture",
    "write_pixels",
    "write_series",
]


def is_folder(path: Path) -> bool:
    """Whether a path is a folder of images, and not one image that is stored as a folder."""
    return path.is_dir() and name_of(path) != "zarr"


def find_files(folder: Path) -> list[Path]:
    """Every file below a folder, hidden ones apart. A Zarr counts as one file.

    A folder that cannot be read is listed in place of its files.
    """
    found: list[Path] = []
    walk = os.walk(folder, onerror=lambda x: found.append(Path(x.filename)), followlinks=True)
    for root, folders, names in walk:
        above = {path.resolve() for path in (Path(root), *Path(root).parents)}  # Links can loop.
        names += [n for n in folders if not is_folder(Path(root, n))]
        folders[:] = [
            n
            for n in folders
            if n[0] != "." and n not in names and Path(root, n).resolve() not in above
        ]
        found += (Path(root, n) for n in names if n[0] != ".")
    return sorted(found)


def find_images(folder: Path) -> list[Path]:
    """Those of `find_files` that are named as images."""
    return list(filter(suffix_of, find_files(folder)))


def in_numbered_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that frame 9 comes before frame 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda x: x[0].zfill(20), str(path)))


@contextlib.contextmanager
def open_picture(
    path: Path, channel_axis: ChannelAxis = "auto", colour: bool | None = None
) -> Iterator[Picture]:
    """Opens a file. Whatever is wrong with it, now or in a later frame, is an `InputError`.

    `channel_axis` is for arrays without named axes, since other files know their own.
    """

    def guarded(stack: Stack) -> Stack:
        read = errors_naming(path, "cannot be read", Exception)(stack.read)
        return dataclasses.replace(stack.with_colour(colour), read=read)

    with contextlib.ExitStack() as files:
        # The decoders raise every kind of exception on a damaged file.
        with errors_naming(path, "cannot be read", Exception):
            if not (path.stat().st_size or path.is_dir()):
                raise InputError("is empty")
            reader = format_of(path).library().read
            picture = files.enter_context(reader(path, channel_axis, colour))
            if not picture.stacks:
                raise InputError("holds no image")
            stacks = [guarded(stack) for stack in picture.stacks]
        yield dataclasses.replace(picture, stacks=stacks)


@contextlib.contextmanager
def open_series(paths: Sequence[Path], colour: bool | None = None) -> Iterator[Picture]:
    """Files of one frame each, as one stack in time."""
    with open_picture(paths[0], colour=colour) as picture:
        first = picture.stacks[0]

    @functools.lru_cache(2)
    def read(index: int) -> np.ndarray:
        with open_picture(paths[index], colour=colour) as other:
            stack = other.stacks[0]
            if len(other.stacks) > 1 or len(stack) > 1:
                raise FileError(f"{paths[index]}: is a stack already, not one frame of one")
            if (stack.shape[-3:], stack.dtype) != (first.shape[-3:], first.dtype):
                raise FileError(f"{paths[index]}: has another size or type than {paths[0].name}")
            return np.array(stack.read(0))

    stack = dataclasses.replace(first, shape=(len(paths), *first.shape[-3:]), read=read, axes="T")
    yield Picture("", [stack], picture.metadata)


def read_pixels(path: Path) -> np.ndarray:
    """A file of one gray or RGB frame, as [height, width, 1 or 3] without its alpha."""
    with open_picture(path) as picture:
        stack = picture.stacks[0]
        if len(picture.stacks) > 1 or len(stack) > 1 or len(stack.parts()) > 1:
            raise FileError(f"{path}: must hold one gray or RGB image, not a stack or channels")
        return np.array(stack.read(0)[..., stack.parts()[0]])


def check_writable(path: Path, like: Picture, *, overwrite: bool = False) -> str:
    """Refuses early what `write_picture` would refuse. Gives the format's name."""
    kind = format_of(path)
    if not overwrite:
        refuse_existing(path)
    if like.rewrite and kind.name == like.format:
        return kind.name
    with errors_naming(path):
        if not kind.from_others:
            raise InputError(f"this image cannot be written as {kind.name.upper()}; name a .tif")
        if len(like.stacks) > 1 and kind.name != "tiff":
            raise InputError("only a .tif can hold several series")
        if kind.module == "photo":
            photo.narrowing(kind.name, like.stacks[0], like.metadata)
    return kind.name


def write_picture(path: Path, like: Picture, frames: Frames, *, overwrite: bool = False) -> None:
    """Writes new frames for `like`'s stacks atomically, in the format that `path` names."""
    kind, stacks = check_writable(path, like, overwrite=overwrite), like.stacks
    resumed = frames[0].key if kind == "zarr" and isinstance(frames[0], Resumable) else None
    with atomic(path, overwrite=overwrite, resumed=resumed) as draft:
        if like.rewrite and kind == like.format:
            return like.rewrite(stacks, draft, frames)
        if like.develop:
            developed = like.develop(*frames[0])
            stacks, frames = [from_array(developed)[0]], [[developed]]
        if kind == "tiff":
            tiff_writing.write(draft, stacks, frames, like.metadata)
        elif kind == "npy":
            npy.write(draft, stacks[0], frames[0], like.metadata)
        else:
            (frame,) = frames[0]
            with errors_naming(path, "cannot be written", photo.Error):
                photo.write(draft, kind, frame, stacks[0], like.metadata)


def write_series(
    outputs: dict[Path, Path], frames: Iterable[np.ndarray], *, overwrite: bool = False
) -> None:
    """Writes the frames of `open_series`, each into its source's output, with its own metadata."""
    for output in () if overwrite else outputs.values():
        refuse_existing(output)
    for (source, output), frame in zip(outputs.items(), frames, strict=True):
        with open_picture(source) as picture:
            write_picture(output, picture.as_type(frame.dtype), [[frame]], overwrite=overwrite)


def write_pixels(path: Path, pixels: np.ndarray, *, overwrite: bool = False) -> None:
    """Writes one gray or RGB array."""
    stack = from_array(pixels)[0]
    write_picture(path, Picture("", [stack]), [[stack.read(0)]], overwrite=overwrite)
