"""Reads the user's noisy images as the network sees them."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cfm_jax import stacks
from cfm_jax.inference import mosaic
from cfm_jax.inference.denoiser import Denoiser, as_stack
from cfm_jax.inference.measuring import measure_channel, read_frame
from cfm_jax.inference.neighbours import candidate_axes
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import Options
from cfm_jax.inference.restore import Input
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming
from data_pipelines.stack import ChannelAxis, Stack

SMALLEST_SIDE = 64
_MOST_VALUES = 24_000_000  # About what ten minutes of training can see a few times.
_LARGEST_SIDE, _MOST_FRAMES = 1024, 32


class Shot(NamedTuple):
    """Frames that follow one another, as [frames, channels, height, width] on the 0..1 scale.

    Attributes:
        unit: The noise in the file's units, over that on this scale.
    """

    planes: np.ndarray
    level: stacks.NoiseLevel
    unit: float


class Material(NamedTuple):
    """The network that most of the images go to, and those images."""

    network: Network
    shots: list[Shot]


def _stacks(images: Sequence[Any], channel_axis: ChannelAxis) -> Iterator[tuple[object, Stack]]:
    for number, image in enumerate(images):
        if not isinstance(image, str | os.PathLike):
            with errors_naming(name := f"image {number}"):
                stack = as_stack(image, channel_axis, None)[0]
            yield name, stack
            continue
        paths = files.find_images(Path(image)) if files.is_folder(Path(image)) else [Path(image)]
        if not paths:
            raise InputError(f"{image}: holds no images")
        for path in paths:
            with files.open_picture(path, channel_axis) as picture:
                yield from ((path, stack) for stack in picture.stacks)


def _lines(stack: Stack, members: list[int], room: int) -> list[list[int]]:
    """Frames from the middle of a channel, in runs along its longest axis of time or depth."""
    if not (axes := candidate_axes(stack, Options())):
        return [[i] for i in members[:: -(-len(members) // room)]]
    indices = np.arange(len(stack)).reshape(stack.shape[:-3])
    axis = max(axes, key=lambda axis: stack.shape[axis])
    length = min(room, _MOST_FRAMES, stack.shape[axis])
    lines = np.moveaxis(indices, axis, -1).reshape(-1, stack.shape[axis])
    lines = lines[np.isin(lines[:, 0], members), : stack.shape[axis] // length * length]
    lines = lines.reshape(-1, length)
    return lines[:: -(-lines.size // room)].tolist()


def _shots(stack: Stack, share: float) -> Iterator[tuple[bool, Shot]]:
    """Each with whether its noise is white. `share` is how many values to take at most."""
    size = stack.shape[-3:-1]
    box = tuple(slice(max(0, n - _LARGEST_SIDE) // 4 * 2, (n + _LARGEST_SIDE) // 2) for n in size)
    channels = collections.defaultdict(list)
    for index in range(len(stack)):
        channels[stack.channel_of(index)].append(index)
    frame_values = np.minimum(size, _LARGEST_SIDE).prod() * stack.shape[-1]
    room = max(1, int(share / len(channels) / frame_values))
    for members in channels.values():
        parts = measure_channel(stack, members, Options(), own_result=True, joint=False)
        for part, line in itertools.product(parts, _lines(stack, members, room)):
            transform = part.transform
            frames = [read_frame(stack, i) for i in line]
            inputs = [
                Input(x[..., part.samples], hidden, transform, 0, part.samples)
                for x, hidden in frames
            ]
            gray = all(x.is_gray for x in inputs)
            planes = np.stack([x.planes(box, gray=gray) for x in inputs]).clip(-0.5, 1.5)
            if part.is_mosaic:
                planes = np.stack([mosaic.phases(x[0, ..., None])[1][None, ..., 0] for x in planes])
            if transform.noise.sigma and min(planes.shape[2:]) >= SMALLEST_SIDE:
                level = stacks.NoiseLevel.of(transform, planes.shape[2:], np.ones(len(line)))
                yield (
                    transform.white,
                    Shot(planes, level, transform.noise.sigma / transform.mean_sigma),
                )


def read(denoiser: Denoiser, images: Sequence[Any], channel_axis: ChannelAxis) -> Material:
    """Refuses images that cannot be from one instrument, and too few of them."""
    with contextlib.closing(_stacks(images, channel_axis)) as opened:  # type: ignore[type-var]
        kinds = [(name, f"{x.dtype.name} {'colour' if x.colour else 'gray'}") for name, x in opened]
    if odd := [(name, kind) for name, kind in kinds if kind != kinds[0][1]]:
        raise InputError(
            f"{odd[0][0]} is {odd[0][1]}, but {kinds[0][0]} is {kinds[0][1]}; "
            "tune on one kind of image at a time"
        )
    found, values = collections.defaultdict(list), collections.Counter[bool]()
    with contextlib.closing(_stacks(images, channel_axis)) as opened:  # type: ignore[type-var]
        for name, stack in opened:
            with errors_naming(name):
                for white, shot in _shots(stack, _MOST_VALUES / len(kinds)):
                    known = not denoiser.network(white).blind
                    found[known].append(shot)
                    values[known] += shot.planes.size
            if values.total() > 1.5 * _MOST_VALUES:
                break
    if not values:
        raise InputError(
            f"tuning needs images that have noise, and sides of {SMALLEST_SIDE} pixels or more"
        )
    ((known, _),) = values.most_common(1)
    return Material(denoiser.network(known), found[known])
