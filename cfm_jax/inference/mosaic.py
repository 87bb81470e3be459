"""A colour sensor's 2x2 mosaic that was saved as gray, denoised as four images of half the size."""

import dataclasses
from collections.abc import Callable

import numpy as np

from cfm_jax.inference.plane import Plane
from cfm_jax.inference.restore import Input
from cfm_jax.models.confidence import BLOCK

_PLACES = ((0, 0), (0, 1), (1, 0), (1, 1))


def phases(pixels: np.ndarray) -> list[np.ndarray]:
    """The image of each place in the 2x2 blocks, from [height, width, 1]."""
    even = np.pad(pixels, [(0, n % 2) for n in pixels.shape[:2]] + [(0, 0)], "reflect")
    return [even[row::2, column::2] for row, column in _PLACES]


def restore_mosaic(source: Input, restore: Callable[[Input], Plane]) -> Plane:
    """Restores the four images, and weaves their results back into a mosaic."""
    planes = [
        restore(dataclasses.replace(source, pixels=x, hidden=None)) for x in phases(source.pixels)
    ]
    height, width = source.pixels.shape[:2]

    def woven(name: str) -> np.ndarray:
        out = np.empty((1, height + height % 2, width + width % 2), np.float32)
        for (row, column), plane in zip(_PLACES, planes, strict=True):
            out[:, row::2, column::2] = getattr(plane, name)
        return out[:, :height, :width]

    def blocks(name: str) -> np.ndarray:
        mean = np.mean([getattr(plane, name) for plane in planes], 0)
        return mean.repeat(2, 0).repeat(2, 1)[: -(-height // BLOCK), : -(-width // BLOCK)]

    return dataclasses.replace(
        planes[0],
        source=source.pixels,
        hidden=source.hidden,
        # The other fusions mix neighbouring pixels, which here have other colours.
        options=dataclasses.replace(planes[0].options, fusion="dwt"),
        deep=woven("deep"),
        make_reliable=lambda: woven("reliable"),
        error=blocks("error"),
        bound=None if planes[0].bound is None else blocks("bound"),
        slope=blocks("slope"),
        limits=None,
    )
