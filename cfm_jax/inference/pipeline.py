"""Restores a stack frame by frame, each channel with one transform and one weight throughout."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cfm_jax import noise
from cfm_jax.inference import mosaic, tiling
from cfm_jax.inference.options import Options, is_auto
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.restore import Input, Predictors, restore_plane
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_FRAMES_SAMPLED, _BLOCKS_SAMPLED = 12, 6000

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

    def error_bound(self) -> np.ndarray:
        """Each block's error bound, as [rows, columns, parts]."""
        bounds = [plane.error_bound(plane.weight) for plane in self.planes]
        if any(bound is None for bound in bounds):
            raise InputError("has no error bound: confidence is not calibrated for this network")
        return np.stack(bounds, -1)  # type: ignore[arg-type]


class _Part(NamedTuple):
    """Samples that are denoised together, and what was measured of them."""

    samples: slice
    transform: noise.Transform
    is_mosaic: bool


@dataclasses.dataclass
class _Channel:
    """What the frames of one channel share. The `middle` one chooses the automatic weight."""

    parts: list[_Part]
    middle: int
    restored: Frame | None = None


def _given_sigma(sigma: Any, size: tuple[int, ...]) -> np.ndarray | None:
    if is_auto(sigma):
        return None
    array = np.asarray(sigma, np.float64)
    if array.ndim and array.shape not in (size, (*size, 1)):
        raise InputError(f"the sigma map has shape {array.shape}, but the image has {size}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError("the sigma map has negative, NaN or infinite values")
    return array.reshape(size) if array.ndim else array


class Pipeline:
    """One stack under one set of options. Nothing is read or computed until a frame is asked for.

    Args:
        predictors_for: Gives the predictors for noise that is, or is not, white.
        own_result: Whether the deep image is our network's.
    """

    def __init__(
        self,
        stack: Stack,
        options: Options,
        predictors_for: Callable[[bool], Predictors],
        *,
        own_result: bool = True,
    ) -> None:
        self.stack, self.options = stack, options
        self._predictors_for, self._own_result = predictors_for, own_result
        self._channels: dict[int, _Channel] = {}
        self._starting = threading.Lock()

    @property
    def pixels(self) -> int:
        """How many pixels `frames` reports as progress."""
        return len(self.stack) * self.stack.shape[-3] * self.stack.shape[-2]

    def _read(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """A frame, and which of its pixels are masked or wholly transparent, if some are."""
        frame, stack = self.stack.read(index), self.stack
        if stack.mask:
            return frame, stack.mask(index)
        hidden = frame[..., stack.alpha[0]] == 0 if stack.alpha else np.array(False)
        # An alpha that is zero everywhere is unused.
        return frame, hidden if hidden.any() and not hidden.all() else None

    def _measure(self, members: list[int]) -> list[_Part]:
        stack, options, count = self.stack, self.options, min(len(members), _FRAMES_SAMPLED)
        sampled = [members[(2 * i + 1) * len(members) // (2 * count)] for i in range(count)]
        sample = functools.partial(noise.sample_blocks, count=_BLOCKS_SAMPLED // count)
        blocks = np.concatenate([sample(x, hidden=mask) for x, mask in map(self._read, sampled)])
        # RGB with an empty channel is fluorescence, and the empty one must stay empty.
        empty = (blocks[:, :3] == blocks[:1, :3, :1]).all((0, 2))
        sigma, parts = _given_sigma(options.sigma, stack.shape[-3:-1]), []
        for samples in stack.with_colour(
            False if empty.any() and not empty.all() else None
        ).parts():
            found, levels = noise.measure(blocks[:, samples])
            if is_mosaic := found.mosaic and self._own_result and (sigma is None or not sigma.ndim):
                images = (x for i in sampled for x in mosaic.phases(stack.read(i)[..., samples]))
                found, levels = noise.measure(np.concatenate([sample(x) for x in images]))
                found = dataclasses.replace(found, mosaic=True)
            elif sigma is None and self._own_result and (found.row_noise or found.column_noise):
                frames = (stack.read(i)[..., samples] for i in sampled)
                level = (x - noise.line_offsets(x, found) for x in frames)
                rest, levels = noise.measure(np.concatenate([sample(x) for x in level]))
                bands = {"row_noise": found.row_noise, "column_noise": found.column_noise}
                found = dataclasses.replace(rest, **bands)  # type: ignore[arg-type]
            transform = noise.choose_transform(found, levels, sigma, options.data_range)
            parts.append(_Part(samples, transform, is_mosaic))
        return parts

    def _restore(self, index: int, channel: _Channel, progress: Progress) -> Frame:
        (frame, hidden), planes = self._read(index), []
        for i, (samples, transform, is_mosaic) in enumerate(channel.parts):
            restore = functools.partial(
                restore_plane,
                predictors=self._predictors_for(transform.white),
                options=self.options,
                progress=lambda pixels: progress(pixels // len(channel.parts)),
            )
            pixels = frame[..., samples]
            masked = transform.with_flat_areas(pixels, hidden) if self._own_result else hidden
            source = Input(pixels, masked, transform, index, samples)
            plane = mosaic.restore_mosaic(source, restore) if is_mosaic else restore(source)
            if channel.restored:
                plane.best_weight = channel.restored.planes[i].best_weight
            planes.append(plane)
        return Frame(frame, [part.samples for part in channel.parts], planes)

    def frame(self, index: int, progress: Progress) -> Frame:
        """Restores one frame. Safe to call from several threads."""
        number = self.stack.channel_of(index)
        with self._starting:
            if number not in self._channels:
                members = [i for i in range(len(self.stack)) if self.stack.channel_of(i) == number]
                channel = _Channel(self._measure(members), members[len(members) // 2])
                channel.restored = self._restore(channel.middle, channel, progress)
                self._channels[number] = channel
        channel = self._channels[number]
        if channel.restored and index == channel.middle:
            return channel.restored
        return self._restore(index, channel, progress)

    def frames(self, progress: Progress) -> Iterator[Frame]:
        """Every frame in order, with only a few in memory."""
        mapper = map if self.pixels / len(self.stack) > tiling.LARGE_IMAGE else tiling.in_parallel
        return mapper(lambda index: self.frame(index, progress), range(len(self.stack)))

    def middle_planes(self) -> list[Plane]:
        """A plane of each channel restored so far, which holds what was found and chosen."""
        frames = [channel.restored for _, channel in sorted(self._channels.items())]
        return [plane for frame in frames if frame for plane in frame.planes]
