"""Restores a stack frame by frame, each channel with one transform and one weight throughout."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cfm_jax.inference import mosaic, tiling
from cfm_jax.inference.measuring import Part, measure_channel, measure_frame, read_frame
from cfm_jax.inference.neighbours import Along, Neighbours, candidate_axes
from cfm_jax.inference.options import Options
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.restore import Input, Predictors, restore_plane
from cfm_jax.noise import Remove, Transform
from cfm_jax.stacks import Joint
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_NEARLY_CLEAN = 0.4  # A frame's noise over its stack's.

# Is called with how many more pixels are done. It may raise, to stop the work.
Progress = Callable[[int], object]


class Frame(NamedTuple):
    """A restored frame: its input, and a plane for each part of its samples."""

    source: np.ndarray
    parts: list[slice]
    planes: list[Plane]

    def fuse(self, weight: float | str | None = None, *, grain: bool = True) -> np.ndarray:
        """The frame at a weight, which may be "auto", or else at its own. Alpha is the input's."""
        out = self.source.astype(self.planes[0].dtype)
        for part, plane in zip(self.parts, self.planes, strict=True):
            chosen = plane.weight if weight is None else plane.resolve(weight)
            out[..., part] = plane.fuse(chosen, grain=grain)
        return out

    def confidence(self) -> np.ndarray:
        """Each block's confidence, as [rows, columns, parts]."""
        return np.stack([plane.confidence for plane in self.planes], -1)

    def doubt(self) -> np.ndarray:
        """Each block's expected error over the picture's range, as [rows, columns, parts]."""
        return np.stack([plane.doubt(plane.weight) for plane in self.planes], -1)

    def error_bound(self) -> np.ndarray:
        """Each block's error bound, as [rows, columns, parts]."""
        bounds = [plane.error_bound(plane.weight) for plane in self.planes]
        if any(bound is None for bound in bounds):
            raise InputError("has no error bound: confidence is not calibrated for this network")
        return np.stack(bounds, -1)  # type: ignore[arg-type]


class Settled(NamedTuple):
    """What the frames of one channel share, for each of its parts."""

    parts: list[Part]
    along: list[Along | None]
    weights: list[float]


# By channel. With it, another process restores any frame as this one would.
Plan = dict[int, Settled]


@dataclasses.dataclass
class _Channel:
    """The `middle` frame chooses the automatic weights, unless a plan gave them."""

    parts: list[Part]
    neighbours: list[Neighbours | None]
    middle: int
    weights: list[float] | None
    restored: Frame | None = None


class Pipeline:
    """One stack under one set of options. Nothing is read or computed until a frame is asked for.

    Args:
        predictors_for: Gives the predictors for the noise that a transform leaves.
        remove: See `noise.with_spectrum`.
        own_result: Whether the deep image is our network's.
    """

    def __init__(
        self,
        stack: Stack,
        options: Options,
        predictors_for: Callable[[Transform], Predictors],
        remove: Remove,
        *,
        own_result: bool = True,
        plan: Plan | None = None,
    ) -> None:
        self.stack, self.options = stack, options
        self._predictors_for, self._own_result = predictors_for, own_result
        self._measure = functools.partial(measure_channel, stack, options=options, remove=remove)
        self._channels: dict[int, _Channel] = {}
        self._plan, self._starting = plan or {}, threading.Lock()

    @property
    def pixels(self) -> int:
        """How many pixels `frames` reports as progress."""
        return len(self.stack) * self.stack.shape[-3] * self.stack.shape[-2]

    def _input(self, part: Part, index: int) -> Input:
        return self._input_from(read_frame(self.stack, index), part, index)

    def _input_from(self, read: tuple[np.ndarray, Any], part: Part, index: int) -> Input:
        (frame, hidden), (samples, transform, _, _) = read, part
        pixels, own = frame[..., samples], self._own_result
        hidden = transform.with_flat_areas(pixels, hidden) if own else hidden
        banded = own and bool(transform.noise.row_noise or transform.noise.column_noise)
        return Input(pixels, hidden, transform, index, samples, banded)

    def _start_channel(self, number: int) -> _Channel:
        stack, options = self.stack, self.options
        members = [i for i in range(len(stack)) if stack.channel_of(i) == number]
        joint = self._own_result and bool(candidate_axes(stack, options))
        middle, settled = members[len(members) // 2], self._plan.get(number)
        if settled:
            parts, along, weights = settled
        else:
            parts = self._measure(members, own_result=self._own_result, joint=joint)
            along, weights = [None] * len(parts), None

        def neighbours(part: Part, chosen: Along | None) -> Neighbours | None:
            if not (joint and part.transform.noise.sigma) or part.is_mosaic:
                return None
            predictors = self._predictors_for(part.transform)
            read = functools.partial(self._input, part)
            return Neighbours(stack, options, part, read, predictors, chosen or middle)

        return _Channel(parts, list(map(neighbours, parts, along)), middle, weights)

    def _nearly_clean(self, source: Input, read: tuple[np.ndarray, Any], part: Part) -> Input:
        """A frame with far less noise than its stack is denoised as an image of its own."""
        own = measure_frame(self.stack, source.frame, part.samples, self.options)
        if own.transform.white or not part.transform.white:
            return self._input_from(read, own, source.frame)
        # The instrument's noise is white, so what was measured is texture that hides the noise.
        planes = source.planes(np.s_[:, :], gray=source.is_gray)
        return dataclasses.replace(source, joint=Joint(planes, np.ones_like(planes[:1])))

    def _restore(
        self,
        index: int,
        channel: _Channel,
        progress: Progress,
        read: tuple[np.ndarray, Any] | None = None,
    ) -> Frame:
        read, planes = read or read_frame(self.stack, index), []
        for i, (part, neighbours) in enumerate(zip(channel.parts, channel.neighbours, strict=True)):
            source = self._input_from(read, part, index)
            if neighbours:
                source = neighbours.denoised(source, lambda: progress(0))
            if apart := source.transform.scale < _NEARLY_CLEAN:
                source = self._nearly_clean(source, read, part)
            restore = functools.partial(
                restore_plane,
                predictors=self._predictors_for(source.transform),
                options=self.options,
                progress=lambda pixels: progress(pixels // len(channel.parts)),
                frames=len(self.stack) * len(channel.parts),
            )
            plane = mosaic.restore_mosaic(source, restore) if part.is_mosaic else restore(source)
            if channel.weights and not apart:
                plane.best_weight = channel.weights[i]
            planes.append(plane)
        return Frame(read[0], [part.samples for part in channel.parts], planes)

    def _channel(self, number: int, progress: Progress) -> _Channel:
        with self._starting:
            if number not in self._channels:
                channel = self._start_channel(number)
                if channel.weights is None:
                    channel.restored = self._restore(channel.middle, channel, progress)
                    channel.weights = [plane.best_weight for plane in channel.restored.planes]
                self._channels[number] = channel
            return self._channels[number]

    def plan(self) -> Plan:
        """Measures every channel, and restores its middle frame."""
        count = self.stack.shape[self.stack.axes.index("C")] if "C" in self.stack.axes else 1
        channels = (self._channel(number, lambda _: None) for number in range(count))
        return {
            number: Settled(
                x.parts, [n.along if n else None for n in x.neighbours], x.weights or []
            )
            for number, x in enumerate(channels)
        }

    def frame(self, index: int, progress: Progress) -> Frame:
        """Restores one frame. Safe to call from several threads."""
        channel = self._channel(self.stack.channel_of(index), progress)
        if channel.restored and index == channel.middle:
            return channel.restored
        return self._restore(index, channel, progress)

    def preview(self, index: int, box: tuple[slice, ...]) -> Frame:
        """A part of a frame, restored with the whole one's noise and without its neighbours."""
        frame, hidden = read_frame(self.stack, index)
        parts = self._measure([index], own_result=True, joint=False)
        read = frame[box], None if hidden is None else hidden[box]
        return self._restore(
            index, _Channel(parts, [None] * len(parts), index, None), lambda _: None, read
        )

    def frames(self, progress: Progress, indices: range | None = None) -> Iterator[Frame]:
        """Some frames, or every one, in order, with only a few in memory."""
        mapper = map if self.pixels / len(self.stack) > tiling.LARGE_IMAGE else tiling.in_parallel
        indices = range(len(self.stack)) if indices is None else indices
        return mapper(lambda index: self.frame(index, progress), indices)

    def middle_planes(self) -> list[Plane]:
        """A plane of each channel restored so far, which holds what was found and chosen."""
        frames = [channel.restored for _, channel in sorted(self._channels.items())]
        return [plane for frame in frames if frame for plane in frame.planes]
