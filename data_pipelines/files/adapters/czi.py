"""Zeiss's CZI, through czifile."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import czifile
import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.files.adapters.scenes import stacks_of
from data_pipelines.files.picture import Picture
from data_pipelines.stack import Labels, check_size

_DIMENSIONS = "./Metadata/Information/Image/Dimensions"


def _labels(root: Any) -> Labels:
    steps = {
        distance.get("Id"): 1e6 * float(distance.findtext("Value") or 0)
        for distance in root.findall("./Metadata/Scaling/Items/Distance")
    }
    steps["T"] = float(root.findtext(f"{_DIMENSIONS}/T/Positions/Interval/Increment") or 0)
    channels = root.findall(f"{_DIMENSIONS}/Channels/Channel")
    return Labels("", steps, tuple(channel.get("Name", "") for channel in channels))


def _read_plane(scene: Any, place: dict[str, int]) -> np.ndarray:
    """Always over the whole scene, since a plane may lack some tiles, or all."""
    starts = dict(zip(scene.dims, scene.start, strict=True))
    shape = [scene.sizes[axis] for axis in "YXS"]
    try:
        plane = scene(roi=scene.bbox, **{axis: starts[axis] + n for axis, n in place.items()})
    except ValueError:
        return np.zeros(shape, scene.dtype)
    return plane.asarray().reshape(shape)


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each scene, with its tiles stitched."""
    with czifile.CziFile(path, squeeze=False) as file:
        file.set_lock(True)
        if len({entry.pixel_type for entry in file.filtered_subblock_directory}) > 1:
            raise InputError("its channels have different pixel types; export them apart")
        root = ElementTree.fromstring(file.metadata())
        names = {
            x.get("Index"): x.get("Name") for x in root.findall(f"{_DIMENSIONS}/S/Scenes/Scene")
        }
        stacks = []
        for index, scene in file.scenes.items():
            check_size(scene.sizes["Y"], scene.sizes["X"])
            sizes = {axis: n for axis, n in scene.sizes.items() if axis not in "YXS"}
            labels = dataclasses.replace(_labels(root), name=names.get(str(index)) or path.stem)
            stacks += stacks_of(sizes, functools.partial(_read_plane, scene), labels)
        yield Picture("czi", stacks)
