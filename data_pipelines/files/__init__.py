"""Image files. What is written keeps the type, layout and metadata of what was read."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_pipelines.atomic import atomic, refuse_existing
from data_pipelines.errors import FileError, InputError, errors_naming
from data_pipelines.files import photo, tiff_reading, tiff_writing
from data_pipelines.files.picture import Frames, Metadata, Picture
from data_pipelines.stack import ChannelAxis, Stack, from_array

__all__ = [
    "FORMATS",
    "Metadata",
    "Picture",
    "check_writable",
    "find_images",
    "is_folder",
    "open_picture",
    "read_pixels",
    "write_picture",
    "write_pixels",
]

FORMATS = {
    ".png": "png",
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "jpeg"),
    ".webp": "webp",
    ".bmp": "bmp",
    **dict.fromkeys((".tif", ".tiff", ".btf"), "tiff"),
    ".npy": "npy",
}


def is_folder(path: Path) -> bool:
    """Whether a path is a folder of images, and not one image that is stored as a folder."""
    return path.is_dir() and path.suffix.lower() not in FORMATS


def find_images(folder: Path) -> list[Path]:
    """Every file below a folder that is named as an image, hidden ones apart."""
    found: list[Path] = []
    for root, folders, names in os.walk(folder, followlinks=True):
        above = {path.resolve() for path in (Path(root), *Path(root).parents)}  # Links can loop.
        folders[:] = [n for n in folders if n[0] != "." and Path(root, n).resolve() not in above]
        found += (Path(root, n) for n in names if n[0] != "." and Path(n).suffix.lower() in FORMATS)
    return sorted(found)


def _format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise FileError(f"{path}: the name must end in one of {' '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def _read_npy(path: Path, channel_axis: ChannelAxis, colour: bool | None) -> Picture:
    stack, assemble = from_array(np.lib.format.open_memmap(path, "r"), channel_axis, colour)
    return Picture("npy", [stack], rewrite=lambda _, out, new: _save_npy(out, assemble(new[0])))


def _save_npy(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:  # Given a name, NumPy would add .npy to .NPY.
        np.save(file, array, allow_pickle=False)


@contextlib.contextmanager
def open_picture(
    path: Path, channel_axis: ChannelAxis = "auto", colour: bool | None = None
) -> Iterator[Picture]:
    """Opens a file. Whatever is wrong with it, now or in a later frame, is an `InputError`.

    `channel_axis` is for .npy files, since the others know their own.
    """

    def guarded(stack: Stack) -> Stack:
        read = errors_naming(path, "cannot be read", Exception)(stack.read)
        return dataclasses.replace(stack.with_colour(colour), read=read)

    with contextlib.ExitStack() as files:
        # The decoders raise every kind of exception on a damaged file.
        with errors_naming(path, "cannot be read", Exception):
            if not path.stat().st_size:
                raise InputError("is empty")
            kind = _format_of(path)
            if kind == "tiff":
                picture = files.enter_context(tiff_reading.read(path))
            elif kind == "npy":
                picture = _read_npy(path, channel_axis, colour)
            else:
                picture = photo.read_bmp(path) if kind == "bmp" else photo.read(path)
            stacks = [guarded(stack) for stack in picture.stacks]
        yield dataclasses.replace(picture, stacks=stacks)


def read_pixels(path: Path) -> np.ndarray:
    """A file of one gray or RGB frame, as [height, width, 1 or 3] without its alpha."""
    with open_picture(path) as picture:
        stack = picture.stacks[0]
        if len(picture.stacks) > 1 or len(stack) > 1 or len(stack.parts()) > 1:
            raise FileError(f"{path}: must hold one gray or RGB image, not a stack or channels")
        return np.asarray(stack.read(0)[..., stack.parts()[0]])


def check_writable(path: Path, like: Picture, *, overwrite: bool = False) -> str:
    """Refuses early what `write_picture` would refuse. Gives the format."""
    kind = _format_of(path)
    if not overwrite:
        refuse_existing(path)
    with errors_naming(path):
        if len(like.stacks) > 1 and kind != "tiff":
            raise InputError("only a .tif can hold several series")
        if kind not in ("tiff", "npy"):
            photo.narrowing(kind, like.stacks[0], like.metadata)
    return kind


def write_picture(path: Path, like: Picture, frames: Frames, *, overwrite: bool = False) -> None:
    """Writes new frames for `like`'s stacks atomically, in the format that `path` names."""
    kind, stack = check_writable(path, like, overwrite=overwrite), like.stacks[0]
    with atomic(path, overwrite=overwrite) as draft:
        if like.rewrite and kind == like.format:
            like.rewrite(like.stacks, draft, frames)
        elif kind == "tiff":
            tiff_writing.write(draft, like.stacks, frames, like.metadata)
        elif kind == "npy":
            array = np.stack([like.metadata.upright(frame) for frame in frames[0]])
            array = array.reshape(*stack.shape[:-3], *array.shape[1:])
            _save_npy(draft, array[..., 0] if stack.shape[-1] == 1 else array)
        else:
            (frame,) = frames[0]
            with errors_naming(path, "cannot be written", photo.Error):
                photo.write(draft, kind, frame, stack, like.metadata)


def write_pixels(path: Path, pixels: np.ndarray, *, overwrite: bool = False) -> None:
    """Writes one gray or RGB array."""
    stack = from_array(pixels)[0]
    write_picture(path, Picture("", [stack]), [[stack.read(0)]], overwrite=overwrite)
