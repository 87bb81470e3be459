"""Restores a stack frame by frame, each channel with one scale, network and weight throughout."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from cfm_jax.inference import noise, scaling, tiling
from cfm_jax.inference.foreign import Foreign
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import ENLARGERS, Options, is_auto
from cfm_jax.inference.plane import Given, Plane, Progress, restore_plane
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_FRAMES_SAMPLED = 12


class Memo(Protocol):
    """Keeps deep images, by frame and part."""

    def get(self, key: Hashable) -> Given | None: ...

    def put(self, key: Hashable, given: Given) -> None: ...


class Frame(NamedTuple):
    """A restored frame: its input, and a plane for each part of its samples."""

    source: np.ndarray
    parts: list[slice]
    planes: list[Plane]

    def fuse(self, weight: float | str | None = None) -> np.ndarray:
        """The frame at a weight, which may be "auto", or else at its own. Alpha is the input's."""
        out = np.array(self.source)
        for part, plane in zip(self.parts, self.planes, strict=True):
            out[..., part] = plane.fuse(plane.resolve(weight))
        return out

    def blocks(self, name: str) -> np.ndarray:
        """The planes' "confidence" or "error_bound", as [rows, columns, parts]."""
        maps = [getattr(plane, name) for plane in self.planes]
        if any(values is None for values in maps):
            raise InputError("has no error bound: confidence is not calibrated for this network")
        return np.stack(maps, -1)


@dataclasses.dataclass
class _Channel:
    """What the frames of one channel share. The `middle` one chooses the automatic weight."""

    parts: list[slice]
    scales: list[scaling.Scale]
    middle: int
    restored: Frame | None = None


class Job:
    """One stack under one set of options.

    Args:
        network_for: Gives the network for noise that is, or is not, of a known level.
        deep: Another tool's result for `stack`, in place of a network's.
        memo: Keeps deep images for later jobs with the same stack, networks and sigma.
    """

    def __init__(
        self,
        network_for: Callable[[bool], Network],
        stack: Stack,
        options: Options,
        deep: Stack | None = None,
        memo: Memo | None = None,
    ) -> None:
        self._foreign = None if deep is None else Foreign(stack, deep, options.filter)
        if self._foreign and self._foreign.factor > 1:
            stack = self._foreign.enlarged
            options = dataclasses.replace(options, filter=options.filter or ENLARGERS[0])
        elif options.filter in ENLARGERS:
            raise InputError(f"{options.filter} is for a deep image that is larger than the input")
        self.stack, self.options = stack, options
        self._network_for, self._memo = network_for, memo
        self._channels: dict[int, _Channel] = {}
        self._measuring, self._choosing = threading.Lock(), threading.Lock()

    @property
    def pixels(self) -> int:
        """How many pixels `frames` reports as progress."""
        return len(self.stack) * self.stack.shape[-3] * self.stack.shape[-2]

    def _measure(self, channel: int) -> _Channel:
        stack = self.stack
        members = [i for i in range(len(stack)) if stack.channel_of(i) == channel]
        count = min(len(members), _FRAMES_SAMPLED)
        sampled = [members[(2 * i + 1) * len(members) // (2 * count)] for i in range(count)]
        blocks = np.concatenate(
            [noise.sample_blocks(stack.read(i), scaling.BLOCKS_SAMPLED // count) for i in sampled]
        )
        # RGB with an empty channel is fluorescence, and the empty one must stay empty.
        empty = (blocks[:, :3] == blocks[:1, :3, :1]).all((0, 2))
        parts = stack.with_colour(False if empty.any() and not empty.all() else None).parts()
        size = stack.shape[-3:-1]
        scales = [
            scaling.measure(blocks[:, part], stack.dtype, size, self.options) for part in parts
        ]
        return _Channel(parts, scales, members[len(members) // 2])

    def _restore(self, index: int, channel: _Channel, progress: Progress) -> Frame:
        source, planes = self.stack.read(index), []
        for i, (part, scale) in enumerate(zip(channel.parts, channel.scales, strict=True)):
            options, given = self.options, self._memo.get((index, i)) if self._memo else None
            shared = channel.restored.planes[i].auto_weight if channel.restored else None
            if shared is not None and is_auto(options.weight):
                options = dataclasses.replace(options, weight=shared)
            if self._foreign:
                given = self._foreign.given(index, part, scale)
            plane = restore_plane(
                self._network_for(scale.known),
                source[..., part],
                scale,
                options,
                lambda pixels: progress(pixels // len(channel.parts)),
                given,
            )
            if self._memo and not self._foreign:
                self._memo.put((index, i), Given(plane.deep, foreign=False))
            if shared is not None:
                plane.auto_weight = shared
            planes.append(plane)
        return Frame(source, channel.parts, planes)

    def frame(self, index: int, progress: Progress) -> Frame:
        """Restores one frame. Safe to call from several threads."""
        number = self.stack.channel_of(index)
        with self._measuring:
            if number not in self._channels:
                self._channels[number] = self._measure(number)
        channel = self._channels[number]
        with self._choosing:
            if channel.restored is None:
                channel.restored = self._restore(channel.middle, channel, progress)
        if index == channel.middle:
            return channel.restored
        return self._restore(index, channel, progress)

    def frames(self, progress: Progress) -> Iterator[Frame]:
        """Every frame in order, with only a few in memory."""
        mapper = map if self.pixels / len(self.stack) > tiling.LARGE_IMAGE else tiling.in_parallel
        return mapper(lambda index: self.frame(index, progress), range(len(self.stack)))

    def summary(self) -> list[dict[str, object]]:
        """For each channel restored so far, what was found and chosen."""
        frames = [channel.restored for _, channel in sorted(self._channels.items())]
        return [plane.summary() for frame in frames if frame for plane in frame.planes]
