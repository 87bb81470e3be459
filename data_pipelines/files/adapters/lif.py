"""Leica's LIF, through liffile."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from data_pipelines.files.adapters.scenes import stacks_of
from data_pipelines.files.picture import Picture
from data_pipelines.stack import Labels, Stack


def _stacks(image: Any) -> list[Stack]:
    """An XZ scan's rows run in depth. They become Y, with their own step, and its Y becomes Z."""
    down, across = list(image.frames.frame_sizes)[:2]
    names = {"Y": "Z", down: "Y", across: "X"}
    outer = {
        names.get(axis, axis): axis for axis in image.dims if axis not in image.frames.frame_sizes
    }
    steps = {
        names.get(axis, axis): abs(float(np.diff(places).mean())) * (1 if axis == "T" else 1e6)
        for axis, places in image.coords.items()
        if axis in ("X", "Y", "Z", "T")
        and len(places) > 1
        and (axis == "T") == (names.get(axis, axis) == "T")
    }
    channels = image.xml_element.findall(
        "./Data/Image/ImageDescription/Channels/ChannelDescription"
    )
    named = tuple(map(str, image.coords.get("C", [x.get("LUTName", "") for x in channels])))
    return stacks_of(
        {axis: image.sizes[own] for axis, own in outer.items()},
        lambda place: image.frame(**{outer[axis]: n for axis, n in place.items()}),
        Labels(image.path, steps, named),
    )


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each image, and for each tile of one. Raw lifetime data is no image."""
    with liffile.LifFile(path) as file:
        images = [image for image in file.images if not image.is_flim and image.ndim > 1]
        yield Picture("lif", [stack for image in images for stack in _stacks(image)])
