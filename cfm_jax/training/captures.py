"""Reads what the error bound is calibrated on: noisy and clean pairs, or repeated captures."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cfm_jax import noise
from cfm_jax.confidence.references import block_means, matched
from cfm_jax.models.confidence import BLOCK
from data_pipelines import files
from data_pipelines.datasets import Example, open_dataset
from data_pipelines.errors import InputError
from data_pipelines.stack import ChannelAxis, Stack

_LARGEST_SIDE, _MOST_REPEATS = 1536, 32
# Of a noisy image's fine noise, the share that texture alone may give in a clean one.
_TEXTURE = 0.06


class Capture(NamedTuple):
    """A noisy image, and a better one of the same scene that is matched to it in brightness.

    Attributes:
        share: The part of their difference's variance that is the reference's own noise.
    """

    noisy: np.ndarray
    reference: np.ndarray
    share: float


def _middle(image: np.ndarray) -> np.ndarray:
    starts = (max(0, n - _LARGEST_SIDE) // 16 * 8 for n in image.shape[:2])
    return np.array(image[*(slice(start, start + _LARGEST_SIDE) for start in starts)])


def _from_pair(example: Example) -> Capture:
    clean, noisy = example.images()
    if clean.shape != noisy.shape or min(clean.shape[:2]) < BLOCK:
        raise InputError(f"{example.name}: a pair needs images of one size, 8 pixels or more")
    clean, noisy = _middle(clean), _middle(noisy)
    if not (np.isfinite(clean).all() and np.isfinite(noisy).all()):
        raise InputError(f"{example.name}: has NaN or infinite values")
    reference = matched(clean, noisy)
    own, both = (
        noise.fine_noise(noise.sample_blocks(x, 3000), share=0.05) ** 2
        for x in (reference, noisy - reference)
    )
    return Capture(noisy, reference, float(np.clip(own / (both or np.inf) - _TEXTURE, 0, 0.5)))


def _repeats_of(first: np.ndarray, other: np.ndarray, sigma: float) -> bool:
    """Whether two frames differ by independent noise, and by little else."""
    if (first.shape, first.dtype) != (other.shape, other.dtype):
        return False
    difference = first - matched(other, first)
    same_picture = block_means(difference).var() < block_means(first.astype(float)).var()
    return bool(same_picture and 0.2 * sigma**2 < difference.var() / 2 < 2 * sigma**2)


def _from_repeats(frames: Iterable[np.ndarray]) -> Iterator[Capture]:
    """The first frame of each run of repeats, with the mean of the others."""
    usable = (_middle(x) for x in frames if min(x.shape[:2]) >= BLOCK and np.isfinite(x).all())
    first, sigma, total, count = np.empty(0), 0.0, np.zeros(1), 0
    for frame in itertools.chain(usable, [np.empty(1)]):
        if _repeats_of(first, frame, sigma):
            if count < _MOST_REPEATS:
                total, count = total + frame, count + 1
            continue
        if count:
            yield Capture(first, matched(total / count, first), 1 / (count + 1))
        if frame.ndim == 3:
            sigma = noise.measure(noise.sample_blocks(frame, 3000))[0].sigma
            first, total, count = frame, np.zeros(1), 0


def _channels(picture: files.Picture) -> list[tuple[Stack, int, slice]]:
    """Each series with each of its channels, and the samples that are denoised together."""
    return [
        (stack, channel, part)
        for stack in picture.stacks
        for channel in sorted(set(map(stack.channel_of, range(len(stack)))))
        for part in stack.parts()
    ]


def _frames(paths: Sequence[Path], channel_axis: ChannelAxis) -> Iterator[np.ndarray]:
    """Every frame: those of each file's first channel, then those of its second, and so on."""
    for number in itertools.count():
        remaining = []
        for path in paths:
            with files.open_picture(path, channel_axis) as picture:
                channels = _channels(picture)
                stack, channel, part = channels[number]
                for index in range(len(stack)):
                    if stack.channel_of(index) == channel:
                        yield stack.read(index)[..., part]
            remaining += [path] * (number + 1 < len(channels))
        if not (paths := remaining):
            return


def read(sources: Sequence[Path], channel_axis: ChannelAxis = "auto") -> Iterator[Capture]:
    """A capture for each pair or scene. Any file that is in no folder of pairs may be a repeat."""
    others: list[Path] = []
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: does not exist")
        if not files.is_folder(source):
            others.append(source)
        elif pairs := [x for x in open_dataset(str(source.resolve())) if x.noisy]:
            yield from map(_from_pair, pairs)
        else:
            others += files.in_numbered_order(files.find_images(source))
    yield from _from_repeats(_frames(others, channel_axis))
