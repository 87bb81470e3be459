"""Covers any image with tiles, and works through them on every device."""

import contextlib
import functools
import itertools
import math
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from data_pipelines.parallel import map_ahead

SHAPES = (*((n, n) for n in (128, 256, 512, 640, 768, 1024)), (512, 384), (1024, 768))
# XLA's CPU operations leave cores idle and a GPU waits for copies. A second call fills the gaps.
_CALLS_A_DEVICE = 2
GRID, _BLOCK = 32, 8
# Images with more pixels are worked one at a time, their tiles keeping the devices busy.
LARGE_IMAGE = 4_000_000
_CALL_COST, _NEW_SHAPE_COST = 64**2, 2_500_000  # In pixels.
_PADDED_ROW_COST = 0.4  # The wide convolutions skip rows that lie past the image.
_SHORTEST_CUT, _LONGEST_SIDE = 512, 1536  # Of a shape of an image's own.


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
    """Along one axis of an image of `length`, a tile reads `side` pixels from `start`.

    It gives those from `first` up to `last`.
    """

    start: int
    side: int
    first: int
    last: int
    length: int


class Tile(NamedTuple):
    """A window on arrays whose last two axes are rows and columns, of pixels or of blocks."""

    rows: Span
    columns: Span

    @property
    def extent(self) -> tuple[int, ...]:
        """The height and width of the image within the tile."""
        return tuple(min(span.side, span.length - span.start) for span in self)

    @property
    def core_pixels(self) -> int:
        """How many pixels the tile gives."""
        return math.prod(span.last - span.first for span in self)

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

    def cut_map(self, values: np.ndarray) -> np.ndarray:
        """The tile's [1, rows, columns] of float32, from a number or a map of the whole image."""
        shape = 1, self.rows.side, self.columns.side
        return np.broadcast_to(self.cut(values) if values.ndim else values, shape).astype(
            np.float32
        )

    def trim(self, output: Any, block: int = 1) -> np.ndarray:
        """The core of the tile's output."""
        inside = Tile(*(s._replace(first=s.first - s.start, last=s.last - s.start) for s in self))
        rows, columns = inside.core(block)
        return np.asarray(output)[..., rows, columns]


def _spans(length: int, side: int, halo: int, multiple: int) -> list[Span]:
    step, grid = max(2 * _BLOCK, multiple), max(GRID, multiple)
    travel = max(0, -(-(length - side) // grid)) * grid // step  # In steps.
    count = 1 + math.ceil(travel / max(1, (side - 2 * halo) // step))
    starts = [step * (i * travel // max(1, count - 1)) for i in range(count)]
    seams = [(a + side + b) // 2 for a, b in itertools.pairwise(starts)]
    cores = itertools.pairwise([0, *seams, length])
    return [Span(start, side, *core, length) for start, core in zip(starts, cores, strict=True)]


def _snug_sides(length: int, halo: int, multiple: int) -> list[int]:
    """For each number of tiles along an axis, the shortest side that will do."""
    grid = max(GRID, multiple)
    sides = range(-(-min(length, _SHORTEST_CUT) // grid) * grid, _LONGEST_SIDE + 1, grid)
    return list({len(_spans(length, side, halo, multiple)): side for side in sides[::-1]}.values())


def plan(
    size: tuple[int, ...],
    halo: int,
    most_pixels: float = 1024**2,
    multiple: int = 1,
    frames: int = 1,
) -> list[Tile]:
    """The cheapest cover of `size` by tiles of one shape, with seams `halo` from their edges.

    The shape is one of `SHAPES`, unless a shape of its own saves more, over all `frames`, than it
    takes to compile. Tiles start on a `multiple`, so that strided layers see what they would in
    the whole image.
    """
    if math.prod(size) > LARGE_IMAGE:  # It is a camera's whole frame, and more will follow.
        frames = max(frames, 3)
    own = itertools.product(*(_snug_sides(length, halo, multiple) for length in size))
    shapes = [shape for shape in (*SHAPES, *own) if math.prod(shape) <= most_pixels]
    # A wide halo needs a shape of its own, whatever that costs in memory.
    if (wide := -(-4 * halo // 256) * 256) > 512:
        shapes.append((wide, wide))
    spans = functools.cache(lambda axis, side: _spans(size[axis], side, halo, multiple))

    def cost(shape: tuple[int, ...]) -> float:
        if any(side < min(length, 3 * halo) for length, side in zip(size, shape, strict=True)):
            return math.inf
        count = frames * len(spans(0, shape[0])) * len(spans(1, shape[1]))
        rows = shape[0] - (1 - _PADDED_ROW_COST) * max(0, shape[0] - size[0])
        return count * (rows * shape[1] + _CALL_COST) + _NEW_SHAPE_COST * (shape not in SHAPES)

    height, width = min(shapes, key=cost)
    return list(itertools.starmap(Tile, itertools.product(spans(0, height), spans(1, width))))


@functools.cache
def _free_devices() -> queue.LifoQueue[Any]:
    free: queue.LifoQueue[Any] = queue.LifoQueue()
    for device in jax.local_devices()[::-1] * _CALLS_A_DEVICE:
        free.put(device)
    return free


@contextlib.contextmanager
def _free_device() -> Iterator[Any]:
    """Waits for a device with room for a call. This bounds memory, however many threads ask."""
    free = _free_devices()
    device = free.get()
    try:
        yield device
    finally:
        free.put(device)


def in_parallel[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> Iterator[Output]:
    """`map`, in order, on as many threads as keep the devices busy."""
    return map_ahead(function, items, _CALLS_A_DEVICE * jax.local_device_count())


def run(
    work: Callable[[Tile, Any], Sequence[Any]],
    tiles: Sequence[Tile],
    outputs: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """The one tile loop: calls `work(tile, device)` on every tile, and assembles its arrays.

    The last two axes of each hold the tile's pixels, or its core's, or its 8x8 blocks if it has
    no other axis. They are put into `outputs`, or else into new arrays.
    """
    wholes, allocating = list(outputs), threading.Lock()

    def place(tile: Tile) -> None:
        with _free_device() as device:
            parts = [np.asarray(part) for part in work(tile, device)]
        for number, part in enumerate(parts):
            block = _BLOCK if part.ndim == 2 else 1
            with allocating:
                if number == len(wholes):
                    size = [-(-span.length // block) for span in tile]
                    wholes.append(np.empty((*part.shape[:-2], *size), part.dtype))
            rows, columns = tile.core(block)
            core = wholes[number][..., rows, columns]
            core[...] = part if part.shape[-2:] == core.shape[-2:] else tile.trim(part, block)

    list(in_parallel(place, tiles))
    return wholes
