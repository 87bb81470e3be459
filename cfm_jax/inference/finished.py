"""Another tool's finished pixels as a predictor: at the input's size, or super-resolved."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
from PIL import Image

from cfm_jax.inference.options import ENLARGERS
from cfm_jax.inference.predictor import Place
from cfm_jax.inference.rounding import cast
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_FACTORS = (1, 2, 3, 4)
_FULL_SCALES = (1, 255, 65535)
_SAMPLED_PIXELS = 500_000
_TOLERANCE = 0.07


def _resize(pixels: np.ndarray, size: tuple[int, ...], method: str = "bicubic") -> np.ndarray:
    resampling = Image.Resampling[method.upper()]
    planes = np.ascontiguousarray(np.moveaxis(pixels, -1, 0), np.float32)
    images = (Image.fromarray(x).resize((size[1], size[0]), resampling) for x in planes)
    return np.dstack([np.asarray(image) for image in images])


def _picture(stack: Stack, index: int) -> np.ndarray:
    return np.delete(stack.read(index), stack.alpha, -1)


def _unit_ratio(source: Stack, deep: Stack, factor: int) -> float:
    """A deep value over the input's value for the same light, where the two were saved unalike.

    It is a ratio of two full scales, and two measures look for it: least squares, which blur
    misleads, and the ratio of the sums, which clipped noise misleads.
    """
    step = 1 + int((source.shape[-3] * source.shape[-2] / _SAMPLED_PIXELS) ** 0.5)
    ours, theirs = (
        _picture(stack, len(stack) // 2)[side // 2 :: side * step, side // 2 :: side * step]
        .astype(float)
        .mean(-1)
        for stack, side in ((source, 1), (deep, factor))
    )
    finite = np.isfinite(ours) & np.isfinite(theirs)
    ours, theirs = ours[finite], theirs[finite]
    if not theirs.any():
        return 1.0
    measured = theirs @ theirs / (ours @ theirs or 1), theirs.sum() / (ours.sum() or 1)
    if 0.5 < measured[0] < 1.4:
        return 1.0
    possible = (
        [
            x
            for x in _FULL_SCALES
            if abs(values).max() < 3 * x and (x > 1 or stack.dtype.kind == "f")
        ]
        for values, stack in ((ours, source), (theirs, deep))
    )
    for our_scale, their_scale in itertools.product(*possible):
        if any(abs(ratio * our_scale / their_scale - 1) < _TOLERANCE for ratio in measured):
            return their_scale / our_scale
    raise InputError(
        f"the deep image's values are about {measured[0]:.3g} times the input's: they are not the "
        "same picture in the same units; if they are, give that ratio as deep_scale (--deep-scale)"
    )


class Finished:
    """A deep stack that belongs to `source`, and is `factor` times its size."""

    halo, multiple = 0, 1

    def __init__(self, source: Stack, deep: Stack, ratio: float | None) -> None:
        (height, width), size = source.shape[-3:-1], deep.shape[-3:-1]
        self.factor = size[0] // height
        if self.factor not in _FACTORS or size != (self.factor * height, self.factor * width):
            raise InputError(
                f"the deep image is {size[1]}x{size[0]}, which is not 1, 2, 3 or 4 times "
                f"the input's {width}x{height}"
            )
        ours, theirs = (stack.shape[-1] - len(stack.alpha) for stack in (source, deep))
        # Many tools save a gray result as RGB.
        if len(source) != len(deep) or not (ours == theirs or (ours, theirs) == (1, 3)):
            raise InputError("the deep image has other planes or channels than the input")
        self._source, self._deep, self._gray = source, deep, ours == 1 and self.factor == 1
        self._ratio = ratio or _unit_ratio(source, deep, self.factor)
        self._frame = functools.lru_cache(2)(lambda index: _picture(deep, index))

    @property
    def identity(self) -> object:
        return self

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> np.ndarray:
        pixels = self._frame(place.frame)[place.tile.window()]
        pixels = pixels.mean(-1, keepdims=True) if self._gray else pixels[..., place.part]
        assert place.transform
        units = pixels / self._ratio if self.factor == 1 else pixels
        return place.tile.pad(place.transform.planes(units))

    def _small(self, index: int) -> np.ndarray:
        """The input, in the deep image's units and channels."""
        pixels = _picture(self._source, index) * self._ratio
        return np.broadcast_to(pixels, (*pixels.shape[:2], self._frame(index).shape[-1]))

    def enlarged(self, method: str | None) -> Stack:
        """The reliable image of super-resolution, with the deep image's type and alpha."""
        if method not in (None, *ENLARGERS):
            raise InputError(
                f"for super-resolution the filter is bicubic or bilinear, not {method}"
            )

        def read(index: int) -> np.ndarray:
            frame = np.array(self._deep.read(index))
            large = _resize(self._small(index), frame.shape, method or ENLARGERS[0])
            frame[..., : large.shape[-1]] = cast(large, frame.dtype)
            return frame

        return dataclasses.replace(self._deep, read=functools.lru_cache(1)(read))

    def back_projected(self) -> "Finished":
        """Super-resolution's guess at the truth: the deep image, mended to shrink to the input."""

        def read(index: int) -> np.ndarray:
            deep, small = self._frame(index), self._small(index)
            return deep + _resize(small - _resize(deep, small.shape), deep.shape)

        stack = Stack((*self._deep.shape[:-1], self._frame(0).shape[-1]), np.dtype("f4"), read)
        return Finished(stack, stack, 1.0)
