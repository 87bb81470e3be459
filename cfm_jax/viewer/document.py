"""A file that is open under one set of options, with the frames restored so far."""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cachetools
import numpy as np

from cfm_jax.files.restore import Request, open_pipelines
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.pipeline import Frame, Pipeline, Progress
from cfm_jax.inference.plane import Plane
from cfm_jax.viewer.scene import COMPOSITE_COLOURS, probe_plane
from data_pipelines import files
from data_pipelines.errors import FileError

_AXIS_NAMES = {"T": "Time", "Z": "Depth", "C": "Channel"}
_KEPT_PIXELS, _TRACED_PIXELS, _LONGEST_TRACE = 12_000_000, 6_000_000, 60


class Place(NamedTuple):
    """Samples of one frame of one series."""

    series: int
    frame: int
    samples: slice


def _planes_of(frame: Frame, samples: slice) -> list[Plane]:
    pairs = zip(frame.parts, frame.planes, strict=True)
    return [plane for part, plane in pairs if samples.start <= part.start < samples.stop]


class Document:
    """A position has a number for the series, one for each of its axes, and one for its part."""

    def __init__(self, denoiser: Denoiser, request: Request, stamp: str) -> None:
        opened = contextlib.ExitStack()
        weakref.finalize(self, opened.close)  # A thread may read on after its tab has moved on.
        self.picture, self.pipelines = opened.enter_context(open_pipelines(denoiser, request))
        self.request, self.stamp, self._lock = request, stamp, threading.Lock()
        self._frames = cachetools.LRUCache[tuple[int, int], Frame](
            _KEPT_PIXELS, lambda frame: min(frame.source[..., 0].size, _KEPT_PIXELS)
        )

    def clamped(self, position: Sequence[int]) -> list[int]:
        """The nearest position that exists."""
        wanted = itertools.chain(map(int, position), itertools.repeat(0))
        series = int(np.clip(next(wanted), 0, len(self.pipelines) - 1))
        stack = self.pipelines[series].stack
        sizes = *stack.shape[:-3], len(stack.parts())
        return [series, *(int(np.clip(next(wanted), 0, size - 1)) for size in sizes)]

    def axes(self, position: Sequence[int]) -> list[dict[str, Any]]:
        """For each number of a position: what it is called, how far it runs, and any labels."""
        stack, stacks = self.pipelines[position[0]].stack, self.picture.stacks
        names = [x.labels.name if x.labels else "" for x in stacks]
        channels = stack.labels.channels if stack.labels else ()
        leading = [
            (_AXIS_NAMES.get(letter, "Plane"), size, channels if letter == "C" else ())
            for letter, size in zip(stack.axes, stack.shape, strict=False)
        ]
        every = ("Series", len(stacks), names), *leading, ("Channel", len(stack.parts()), ())
        return [dict(zip(("name", "size", "labels"), axis, strict=True)) for axis in every]

    def place(self, position: Sequence[int]) -> Place:
        """What a position shows."""
        series, *leading, part = position
        stack = self.pipelines[series].stack
        frame = np.ravel_multi_index([0, *leading], [1, *stack.shape[:-3]])
        return Place(series, int(frame), stack.parts()[part])

    def along(self, position: Sequence[int], axis: int, numbers: range) -> list[Place]:
        """The places that differ from a position on one axis."""
        return [self.place([*position[:axis], n, *position[axis + 1 :]]) for n in numbers]

    def channels(self, position: Sequence[int]) -> list[Place]:
        """The gray channels at a position, if a composite can show them; or none."""
        for number, axis in enumerate(self.axes(position)):
            if axis["name"] == "Channel" and 1 < axis["size"] <= len(COMPOSITE_COLOURS):
                is_gray = not self.pipelines[position[0]].stack.colour
                return self.along(position, number, range(axis["size"] * is_gray))
        return []

    def planes(self, place: Place, progress: Progress) -> list[Plane]:
        """The restored planes of a place."""
        with self._lock:
            frame = self._frames.get(place[:2])
        frame = frame or self.pipelines[place.series].frame(place.frame, progress)
        with self._lock:
            self._frames[place[:2]] = frame
        return _planes_of(frame, place.samples)

    def preview(self, place: Place, box: tuple[slice, ...]) -> tuple[list[Plane], np.ndarray]:
        """The restored planes of a part of a place, and its whole input."""
        pipeline: Pipeline = self.pipelines[place.series]
        whole = pipeline.stack.read(place.frame)[..., place.samples]
        return _planes_of(pipeline.preview(place.frame, box), place.samples), whole

    def reference(self, path: Path, places: Sequence[Place]) -> np.ndarray:
        """Those places of a clean file."""
        with files.open_picture(path, self.request.channel_axis) as clean:
            found, wanted = (
                [(s.shape[:-1], s.dtype, s.parts()) for s in stacks]
                for stacks in (clean.stacks, [pipeline.stack for pipeline in self.pipelines])
            )
            if found != wanted:
                raise FileError(
                    f"{path}: the reference must have the result's size, channels and type"
                )
            return np.dstack([clean.stacks[s].read(i)[..., samples] for s, i, samples in places])

    def trace(
        self, position: Sequence[int], x: int, y: int, weight: float, progress: Progress
    ) -> dict[str, Any] | None:
        """A pixel's values in the nearest planes along time, or else along depth."""
        axes = self.axes(position)
        long = [(axis["name"], number) for number, axis in enumerate(axes) if axis["size"] > 1]
        names = "Time", "Depth", "Plane"
        if not (ordered := [number for name in names for its, number in long if its == name]):
            return None
        pipeline, number = self.pipelines[position[0]], ordered[0]
        size = axes[number]["size"]
        count = int(
            np.clip(_TRACED_PIXELS * len(pipeline.stack) // pipeline.pixels, 3, _LONGEST_TRACE)
        )
        first = max(0, min(position[number] - count // 2, size - count))
        places = self.along(position, number, range(first, min(first + count, size)))
        points = [probe_plane(self.planes(p, progress)[0], x, y, weight) for p in places]
        return {
            "axis": axes[number]["name"],
            "first": first,
            "at": position[number],
            "points": points,
        }
