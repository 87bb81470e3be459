"""Zeiss's CZI, through their own pylibCZIrw."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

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


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each scene, with its tiles stitched."""
    with czi.open_czi(str(path)) as file:
        if len(set(file.pixel_types.values())) > 1:
            raise InputError("its channels have different pixel types; export them apart")
        bounds = {
            k: v for k, v in file.total_bounding_box_no_pyramid.items() if k not in ("X", "Y")
        }
        scenes = file.scenes_bounding_rectangle_no_pyramid
        scenes = scenes or {None: file.total_bounding_rectangle_no_pyramid}
        root = ElementTree.fromstring(file.raw_metadata)
        names = {
            x.get("Index"): x.get("Name") for x in root.findall(f"{_DIMENSIONS}/S/Scenes/Scene")
        }

        def read_plane(scene: int | None, place: dict[str, int]) -> np.ndarray:
            plane = {axis: bounds[axis][0] + n for axis, n in place.items()}
            return file.read(scenes[scene], plane, scene)[..., ::-1]  # Its colours are BGR.

        stacks, sizes = [], {axis: end - start for axis, (start, end) in bounds.items()}
        for scene, rectangle in scenes.items():
            check_size(rectangle.h, rectangle.w)
            labels = dataclasses.replace(_labels(root), name=names.get(str(scene)) or path.stem)
            stacks += stacks_of(sizes, functools.partial(read_plane, scene), labels)
        yield Picture("czi", stacks)
