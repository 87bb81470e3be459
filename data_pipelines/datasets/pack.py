"""Packs: training and held-out images in one .npz file, which NumPy and Pillow alone can read.

A key is `SPLIT/NUMBER/clean` or `SPLIT/NUMBER/noisy`. Its array holds a JPEG file's bytes, or else
the pixels themselves.
"""

import functools
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.atomic import atomic, refuse_existing
from data_pipelines.datasets.example import Example
from data_pipelines.errors import errors_naming

SUFFIX = ".npz"
TRAINING, HELD_OUT = "training", "held-out"
_HALVES = "clean", "noisy"
_JPEG = b"\xff\xd8\xff"


def _decode(array: np.ndarray) -> np.ndarray:
    return (
        np.atleast_3d(np.asarray(Image.open(io.BytesIO(array.data)))) if array.ndim == 1 else array
    )


def _encode(example: Example) -> list[np.ndarray]:
    files = example.encoded() if example.encoded else []
    if files and all(isinstance(file, bytes) and file.startswith(_JPEG) for file in files):
        return [np.frombuffer(file, np.uint8) for file in files]
    return example.images()


def write(path: Path, splits: Mapping[str, Sequence[Example]], parts: int = 1) -> list[Path]:
    """Writes `path`, or deals each split's examples out to NAME-1.npz, NAME-2.npz and so on."""
    paths = [path.with_stem(f"{path.stem}-{i + 1}") for i in range(parts)] if parts > 1 else [path]
    for each in paths:
        refuse_existing(each)
    for part, each in enumerate(paths):
        arrays: dict[str, Any] = {
            f"{split}/{number}/{half}": array
            for split, examples in splits.items()
            for number in range(part, len(examples), parts)
            for half, array in zip(_HALVES, _encode(examples[number]), strict=False)
        }
        with atomic(each) as draft:
            np.savez_compressed(draft, **arrays)
    return paths


def read(path: Path) -> dict[str, list[Example]]:
    """The examples of both splits."""
    splits: dict[str, list[Example]] = {TRAINING: [], HELD_OUT: []}
    failures = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error
    with (
        errors_naming(path, "not a pack of images", *failures),
        path.open("rb") as file,
        np.load(file) as arrays,
    ):
        for name in dict.fromkeys(key.rpartition("/")[0] for key in arrays):
            keys = (key for half in _HALVES if (key := f"{name}/{half}") in arrays)
            loaders = [functools.partial(_decode, arrays[key]) for key in keys]
            splits[name.partition("/")[0]].append(Example(f"{path}: {name}", *loaders))
    return splits
