"""Covers any image with tiles of a few fixed shapes, and works through them on every device."""

import contextlib
import functools
import itertools
import math
import queue
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from data_pipelines.parallel import map_ahead

SHAPES = ((128, 128), (256, 256), (384, 512), (512, 384), (512, 512), (768, 768), (1024, 1024))
# XLA's CPU operations leave cores idle and a GPU waits for copies. A second call fills the gaps.
_CALLS_A_DEVICE = 2
GRID = 32
# Images with more pixels are worked one at a time, their tiles keeping the devices busy.
LARGE_IMAGE = 4_000_000
_CALL_COST = 64**2  # In pixels.

Item = TypeVar("Item")
Output = TypeVar("Output")


def mirrored(places: Any, length: Any, block: int = 1) -> Any:
    """Where places past an image's `length` take their values from, in pixels or in blocks.

    The image is mirrored up to a multiple of `GRID`, and that again. A tile ends on such a
    multiple, where filters mirror it too, so every tile sees the same beyond the image's edge.
    """
    step = GRID // block
    for end in (-(-length // step) * step, length):
        places = (2 * end - 1 - abs(2 * (places % (2 * end)) + 1 - 2 * end)) // 2
    return places


class Span(NamedTuple):
    """Along one axis, a tile reads `side` pixels from `start`, and gives `first` up to `last`."""

    start: int
    side: int
    first: int
    last: int


class Tile(NamedTuple):
    """A window on arrays whose last two axes are rows and columns, of pixels or of blocks."""

    rows: Span
    columns: Span

    def window(self, block: int = 1) -> tuple[slice, ...]:
        """What the tile reads, which may end before its sides do."""
        return tuple(slice(s.start // block, (s.start + s.side) // block) for s in self)

    def core(self, block: int = 1) -> tuple[slice, ...]:
        """What the tile gives, in the image."""
        return tuple(slice(s.first // block, -(-s.last // block)) for s in self)

    def pad(self, window: np.ndarray, block: int = 1) -> np.ndarray:
        """Mirrors what `window()` selected out to the tile's shape."""
        for axis, span in zip((-2, -1), self, strict=True):
            if (length := window.shape[axis]) < (side := span.side // block):
                window = window.take(mirrored(np.arange(side), length, block), axis)
        return window

    def cut(self, array: np.ndarray, block: int = 1) -> np.ndarray:
        """The tile's input from a whole array."""
        rows, columns = self.window(block)
        return self.pad(array[..., rows, columns], block)

    def trim(self, output: Any, block: int = 1) -> np.ndarray:
        """The core of the tile's output."""
        inside = Tile(*(Span(0, s.side, s.first - s.start, s.last - s.start) for s in self))
        rows, columns = inside.core(block)
        return np.asarray(output)[..., rows, columns]


def _spans(length: int, side: int, halo: int, grid: int) -> list[Span]:
    travel = max(0, -(-(length - side) // grid))  # In steps of the grid.
    count = 1 + math.ceil(travel / max(1, (side - 2 * halo) // grid))
    starts = [grid * (i * travel // max(1, count - 1)) for i in range(count)]
    seams = [(a + side + b) // 2 for a, b in itertools.pairwise(starts)]
    cores = itertools.pairwise([0, *seams, length])
    return [Span(start, side, *core) for start, core in zip(starts, cores, strict=True)]


def plan(
    size: tuple[int, ...], halo: int, most_pixels: float = math.inf, grid: int = GRID
) -> list[Tile]:
    """The cheapest cover of `size` by one of `SHAPES`, in which seams are `halo` from tiles' edges.

    Tiles start on multiples of `grid`, so that strided layers see what they would in the whole.
    """
    covers = [
        [_spans(length, side, halo, grid) for length, side in zip(size, shape, strict=True)]
        for shape in SHAPES
        if math.prod(shape) <= most_pixels
        and all(side >= min(length, 3 * halo) for length, side in zip(size, shape, strict=True))
    ]
    rows, columns = min(
        covers, key=lambda c: len(c[0]) * len(c[1]) * (c[0][0].side * c[1][0].side + _CALL_COST)
    )
    return list(itertools.starmap(Tile, itertools.product(rows, columns)))


@functools.cache
def _free_devices() -> queue.LifoQueue[Any]:
    free: queue.LifoQueue[Any] = queue.LifoQueue()
    for device in jax.local_devices()[::-1] * _CALLS_A_DEVICE:
        free.put(device)
    return free


@contextlib.contextmanager
def free_device() -> Iterator[Any]:
    """Waits for a device with room for a call. This bounds memory, however many threads ask."""
    free = _free_devices()
    device = free.get()
    try:
        yield device
    finally:
        free.put(device)


def in_parallel(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """`map`, in order, on as many threads as keep the devices busy."""
    return map_ahead(function, items, _CALLS_A_DEVICE * jax.local_device_count())
