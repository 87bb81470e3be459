"""What microscopes' formats share: named axes, of which OME knows only T, Z and C."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Mapping

import numpy as np

from data_pipelines.stack import Labels, Stack

# From a place on each axis to a frame of [height, width], or [height, width, 3] for RGB.
ReadPlane = Callable[[dict[str, int]], np.ndarray]


def stacks_of(sizes: Mapping[str, int], read_plane: ReadPlane, labels: Labels) -> list[Stack]:
    """A stack over T, Z and C for each place on the other axes, such as positions or tiles."""
    axes = "".join(axis for axis in "TZC" if sizes.get(axis, 1) > 1)
    others = [axis for axis in sizes if axis not in axes]
    leading, reading = [sizes[axis] for axis in axes], threading.Lock()

    def read(fixed: dict[str, int], index: int) -> np.ndarray:
        place = dict(zip(axes, map(int, np.unravel_index(index, leading or 1)), strict=False))
        with reading:
            return np.array(np.atleast_3d(read_plane(fixed | place)))

    stacks, frame = [], read(dict.fromkeys(others, 0), 0)
    for places in itertools.product(*(range(sizes[axis]) for axis in others)):
        fixed = dict(zip(others, places, strict=True))
        marks = (f"{axis}{place + 1}" for axis, place in fixed.items() if sizes[axis] > 1)
        named = dataclasses.replace(labels, name=" ".join([labels.name, *marks]).strip())
        shape, colour = (*leading, *frame.shape), frame.shape[-1] == 3
        stacks.append(
            Stack(
                shape, frame.dtype, functools.partial(read, fixed), colour, axes=axes, labels=named
            )
        )
    return stacks
