"""A colour sensor's 2x2 mosaic that was saved as gray.

It is denoised as two RGB images of half the size, one for each of its two greens.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from cfm_jax.inference.plane import Plane
from cfm_jax.inference.restore import Input
from cfm_jax.models.confidence import BLOCK

# The places in each 2x2 block of one colour, the two greens, and the other colour.
Pattern = tuple[tuple[int, int], ...]


def _phase(pixels: np.ndarray, place: tuple[int, int]) -> np.ndarray:
    odd = [(0, n % 2) for n in pixels.shape[:2]]
    return np.pad(pixels[..., 0], odd, "reflect")[place[0] :: 2, place[1] :: 2]


def find_pattern(pixels: np.ndarray) -> Pattern:
    """The greens lie on the diagonal whose two phases differ least."""
    patterns = ((0, 0), (0, 1), (1, 0), (1, 1)), ((0, 1), (0, 0), (1, 1), (1, 0))

    def difference(pattern: Pattern) -> float:
        first, second = (_phase(pixels, place)[::3, ::3].astype(float) for place in pattern[1:3])
        return float(np.nanmean(abs(first - second)))

    return min(patterns, key=difference)


def as_rgb(pixels: np.ndarray, pattern: Pattern, green: int = 0) -> np.ndarray:
    """The half-size image with the first or the second green. Red and blue may be swapped."""
    return np.stack([_phase(pixels, pattern[i]) for i in (0, 1 + green, 3)], -1)


def restore_mosaic(source: Input, pattern: Pattern, restore: Callable[[Input], Plane]) -> Plane:
    """Restores both halves, and weaves their results back into a mosaic."""
    first, second = (
        restore(dataclasses.replace(source, pixels=as_rgb(source.pixels, pattern, i), hidden=None))
        for i in range(2)
    )
    height, width = source.pixels.shape[:2]

    def woven(name: str) -> np.ndarray:
        a, b = (np.broadcast_to(x := getattr(p, name), (3, *x.shape[1:])) for p in (first, second))
        out = np.empty((1, 2 * a.shape[1], 2 * a.shape[2]), np.float32)
        phases = (a[0] + b[0]) / 2, a[1], b[1], (a[2] + b[2]) / 2
        for (row, column), phase in zip(pattern, phases, strict=True):
            out[0, row::2, column::2] = phase
        return out[:, :height, :width]

    def enlarged(blocks: np.ndarray) -> np.ndarray:
        return blocks.repeat(2, 0).repeat(2, 1)[: -(-height // BLOCK), : -(-width // BLOCK)]

    return dataclasses.replace(
        first,
        source=source.pixels,
        hidden=source.hidden,
        # The other fusions mix neighbouring pixels, which here have other colours.
        options=dataclasses.replace(first.options, fusion="dwt"),
        deep=woven("deep"),
        reliable=woven("reliable"),
        error=enlarged(first.error),
        bound=None if first.bound is None else enlarged(first.bound),
        slope=enlarged(first.slope),
    )
