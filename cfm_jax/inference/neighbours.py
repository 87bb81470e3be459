"""Covers a stack with overlapping windows of planes, and denoises each window's planes together."""

import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cfm_jax import noise, stacks
from cfm_jax.inference import graph, tiling
from cfm_jax.inference.measuring import Part
from cfm_jax.inference.options import Options, is_auto
from cfm_jax.inference.predictor import Place
from cfm_jax.inference.restore import Input, Predictors
from data_pipelines.stack import Stack

_AUTO_LENGTH = 25
_MOST_VALUES = 60_000_000  # In all the windows that are open at once.
# A shorter axis of unknown kind may well be channels, which must not mix.
_SHORTEST_UNKNOWN = 5
_SMALLEST_SIDE = 16
_REGION, _REGION_OVERLAP = 640, 48  # Each region has its own drift and its own components.
_SAME_NOISE, _LEAST_SCALE = 0.05, 0.02


class _Cover(NamedTuple):
    """Equal spans that overlap, with weights [spans, length] that fade from one to the next."""

    spans: list[slice]
    weights: np.ndarray


def _cover(length: int, most: int, overlap: int) -> _Cover:
    count = 1 if length <= most else math.ceil((length - overlap) / (most - overlap))
    side = math.ceil((length - overlap) / count) + overlap
    starts = np.linspace(0, length - side, count).round().astype(int)
    places = np.arange(side) + 0.5
    ramp, total = np.minimum(places, places[::-1]), np.zeros(length)
    spans = [slice(start, start + side) for start in starts.tolist()]
    for span in spans:
        total[span] += ramp
    return _Cover(spans, np.array([ramp / total[span] for span in spans], np.float32))


def _window_length(stack: Stack, options: Options, axis: int) -> int:
    """Frames come in order, so a window is open for every place on the axes after `axis`."""
    wanted = _AUTO_LENGTH if is_auto(options.neighbours) else 2 * int(options.neighbours) + 1
    fitting = _MOST_VALUES // math.prod(stack.shape[axis + 1 :])
    least = 5 if axis == max(map(stack.axes.rfind, "TZQ")) else 0
    return min(wanted, stack.shape[axis], max(fitting, least))


def candidate_axes(stack: Stack, options: Options) -> list[int]:
    """The axes along which planes may help each other: time and depth, or ones that may be."""
    shortest = {"T": 2, "Z": 2, "Q": _SHORTEST_UNKNOWN if is_auto(options.neighbours) else 2}
    return [
        axis
        for axis, letter in enumerate(stack.axes)
        if stack.shape[axis] >= shortest.get(letter, math.inf)
        and _window_length(stack, options, axis) > 1
        and min(stack.shape[-3:-1]) >= _SMALLEST_SIDE
    ]


def _whole_tile(size: Sequence[int]) -> tiling.Tile:
    return tiling.Tile(*(tiling.Span(0, -(-n // 64) * 64, 0, n, n) for n in size))


class Along(NamedTuple):
    """What is chosen once for a channel.

    Attributes:
        axis: That on which its planes are most alike.
        typical: The `fine_noise` of the frames that its noise was measured on.
        reach: How far, in frames, the farthest one that a frame depends on can be.
    """

    axis: int
    typical: float
    reach: int


class Neighbours:
    """One part of one channel of a stack.

    Args:
        read: Gives that part of a frame.
        along: What was chosen, or else the frame around which to compare the axes.
    """

    def __init__(
        self,
        stack: Stack,
        options: Options,
        part: Part,
        read: Callable[[int], Input],
        predictors: Predictors,
        along: Along | int,
    ) -> None:
        self._stack, self._options, self._transform = stack, options, part.transform
        self._read, self._predictors, self._lock = read, predictors, threading.Lock()
        if isinstance(along, int):
            self._typical = float(np.median([self._fine_noise(read(i)) for i in part.typical[::3]]))
            axes, gain = candidate_axes(stack, options), functools.partial(self._gain, along)
            axis = max(axes, key=gain) if axes[1:] else axes[0]
            reach = _window_length(stack, options, axis) * math.prod(stack.shape[axis + 1 : -3])
            along = Along(axis, self._typical, reach)
        self.along, (self._axis, self._typical, _) = along, along
        self._windows = self._windows_along(self._axis)
        lines = math.prod(stack.shape[self._axis + 1 : -3])
        self._most_open = 2 * lines + 1
        self._open: dict[range, tuple[stacks.Joint, np.ndarray]] = {}  # The last used is last.

    def _windows_along(self, axis: int) -> _Cover:
        length = _window_length(self._stack, self._options, axis)
        return _cover(self._stack.shape[axis], length, length // 5)

    def _line(self, axis: int, index: int) -> range:
        """The frames that differ from one only on an axis."""
        step, length = math.prod(self._stack.shape[axis + 1 : -3]), self._stack.shape[axis]
        first = index - index // step % length * step
        return range(first, first + length * step, step)

    def _fine_noise(self, source: Input) -> float:
        blocks = noise.sample_blocks(source.pixels, 1000, source.hidden)
        return noise.fine_noise(self._transform.apply(blocks), not self._transform.white)

    def _scales(self, sources: Sequence[Input]) -> np.ndarray:
        """Each frame's noise over the channel's. A given sigma holds for every frame."""
        if self._transform.noise.kind == "given" or not self._typical:
            return np.ones(len(sources), np.float32)
        scales = np.array([self._fine_noise(x) / self._typical for x in sources], np.float32)
        # Small frames measure it less well.
        doubt = _SAME_NOISE + 5 / math.prod(self._stack.shape[-3:-1]) ** 0.5
        return np.where(abs(scales - 1) < doubt, 1, scales).clip(_LEAST_SCALE)

    def _region(
        self, sources: Sequence[Input], scales: np.ndarray, box: tuple[slice, ...]
    ) -> tuple[np.ndarray, stacks.NoiseLevel]:
        transform, gray, frames = self._transform, all(x.is_gray for x in sources), []
        for source, scale in zip(sources, scales, strict=True):
            planes = source.planes(box, gray=gray)
            tile, sigma = _whole_tile(planes.shape[1:]), np.float32(transform.largest_sigma * scale)
            frames.append(tile.trim(graph.split_outliers(tile.pad(planes), sigma, True)[0]))
        level = stacks.NoiseLevel.of(transform, self._stack.shape[-3:-1], scales)
        blind = not self._predictors.network.uses_sigma and transform.spectrum is None
        return np.stack(frames), level._replace(sigma=level.sigma[box].copy(), blind=blind)

    def _gain(self, middle: int, axis: int) -> float:
        spans = self._windows_along(axis).spans
        sources = list(map(self._read, self._line(axis, middle)[spans[len(spans) // 2]]))
        centre = tuple(slice(max(0, n // 2 - 256), n // 2 + 256) for n in self._stack.shape[-3:-1])
        return stacks.predicted_gain(*self._region(sources, self._scales(sources), centre))

    def _denoise_window(
        self, frames: range, check: Callable[[], object]
    ) -> tuple[stacks.Joint, np.ndarray]:
        estimate = self._predictors.estimate

        def denoise_one(picture: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            (planes, sigma), tile = picture, _whole_tile(picture[1].shape)

            def work(tile: tiling.Tile, device: Any) -> list[Any]:
                check()
                return [estimate(tile.pad(planes), tile.cut_map(sigma), Place(tile, device))]

            return tiling.run(work, [tile])[0]

        def denoise(pictures: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
            return tiling.in_parallel(denoise_one, pictures)

        sources, size = list(map(self._read, frames)), self._stack.shape[-3:-1]
        scales, channels = self._scales(sources), 3 - 2 * all(x.is_gray for x in sources)
        whole = stacks.Joint(*(np.zeros((len(frames), n, *size), "f4") for n in (channels, 1)))
        covers = (zip(*_cover(n, _REGION, _REGION_OVERLAP), strict=True) for n in size)

        def denoise_region(region: tuple[Any, ...]) -> tuple[Any, ...]:
            box, weights = zip(*region, strict=True)
            joint = stacks.denoise_jointly(*self._region(sources, scales, box), denoise)
            return box, np.outer(*weights)[None, None], joint

        for box, weights, joint in tiling.in_parallel(denoise_region, itertools.product(*covers)):
            for total, part in zip(whole, joint, strict=True):
                total[..., *box] += weights * part
        return whole, scales

    def _window(
        self, frames: range, check: Callable[[], object]
    ) -> tuple[stacks.Joint, np.ndarray]:
        with self._lock:
            window = self._open.pop(frames, None) or self._denoise_window(frames, check)
            self._open = dict([*self._open.items(), (frames, window)][-self._most_open :])
            return window

    def denoised(self, source: Input, check: Callable[[], object]) -> Input:
        """`source` with its result and its own noise level. `check` may raise, to stop the work."""
        line = self._line(self._axis, source.frame)
        place, deep, share, scale = line.index(source.frame), 0.0, 0.0, 1.0
        for span, weights in zip(*self._windows, strict=True):
            if span.start <= place < span.stop:
                joint, scales = self._window(line[span], check)
                at = place - span.start
                deep, share = (
                    deep + weights[at] * joint.deep[at],
                    share + weights[at] * joint.share[at],
                )
                scale = float(scales[at])
        joint = stacks.Joint(np.asarray(deep), np.asarray(share))
        return dataclasses.replace(source, transform=source.transform.for_frame(scale), joint=joint)
