"""Another tool's result as the deep image: at the input's size, or super-resolved."""

import dataclasses
import functools

import numpy as np
from PIL import Image

from cfm_jax.inference.options import ENLARGERS
from cfm_jax.inference.plane import Given
from cfm_jax.inference.scaling import Scale, cast
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_FACTORS = (1, 2, 3, 4)
_FULL_SCALES = (1, 255, 65535)


def _resize(planes: np.ndarray, size: tuple[int, ...], method: str = "bicubic") -> np.ndarray:
    resampling = Image.Resampling[method.upper()]
    images = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in planes)
    return np.stack([np.asarray(image.resize((size[1], size[0]), resampling)) for image in images])


def _picture(stack: Stack, index: int) -> np.ndarray:
    return np.delete(stack.read(index), stack.alpha, -1)


def _unit_ratio(source: Stack, deep: Stack) -> float:
    """A deep value over the input's value for the same light, where the two were saved unalike."""
    ours, theirs = (_picture(stack, len(stack) // 2).astype(float) for stack in (source, deep))
    mean, spread, other = np.nanmean(ours), np.nanstd(ours), np.nanmean(theirs)
    ratios = [1.0] + [a / b for a in _FULL_SCALES for b in _FULL_SCALES]
    for ratio in ratios:
        if abs(other / ratio - mean) <= 0.25 * max(abs(mean), spread):
            return ratio
    raise InputError(
        f"the deep image's mean is {other:.4g} and the input's is {mean:.4g}: "
        "they are not the same picture in the same units"
    )


class Foreign:
    """A deep stack that belongs to `source`, and is `factor` times its size."""

    def __init__(self, source: Stack, deep: Stack, method: str | None) -> None:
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
        if self.factor > 1 and method not in (None, *ENLARGERS):
            raise InputError(
                f"for super-resolution the filter is bicubic or bilinear, not {method}"
            )
        self._source, self._deep, self._method = source, deep, method or ENLARGERS[0]
        self._ratio = _unit_ratio(source, deep)

    def _small(self, index: int) -> np.ndarray:
        """The input, in the deep image's units and channels."""
        pixels = _picture(self._source, index) * self._ratio
        samples = self._deep.shape[-1] - len(self._deep.alpha)
        return np.broadcast_to(pixels, (*pixels.shape[:2], samples))

    @functools.cached_property
    def enlarged(self) -> Stack:
        """The reliable image of super-resolution, with the deep image's type and alpha."""

        def read(index: int) -> np.ndarray:
            frame, small = np.array(self._deep.read(index)), np.moveaxis(self._small(index), -1, 0)
            large = _resize(small, frame.shape, self._method)
            frame[..., : len(large)] = cast(np.moveaxis(large, 0, -1), frame.dtype)
            return frame

        return dataclasses.replace(self._deep, read=functools.lru_cache(1)(read))

    def given(self, index: int, part: slice, scale: Scale) -> Given:
        """The deep image of a frame's part.

        Super-resolution has no noise to judge by. Its guess at the truth is the deep image,
        corrected so that it shrinks back to the input.
        """
        pixels = _picture(self._deep, index)
        if self.factor == 1:
            gray = self._source.shape[-1] - len(self._source.alpha) == 1
            pixels = pixels.mean(-1, keepdims=True) if gray else pixels[..., part]
            return Given(scale.normalise(pixels / self._ratio))
        deep, small = (
            scale.normalise(pixels[..., part]),
            scale.normalise(self._small(index)[..., part]),
        )
        return Given(deep, deep + _resize(small - _resize(deep, small.shape[1:]), deep.shape[1:]))
