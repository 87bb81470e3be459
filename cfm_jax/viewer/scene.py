"""Draws any window of a restored picture, at a cost that depends on the window alone."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cfm_jax import fusion
from cfm_jax.confidence.overlay import overlay
from cfm_jax.evaluation.metrics import WINDOW, quality
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.tiling import GRID
from cfm_jax.models.confidence import BLOCK
from data_pipelines.errors import InputError

VIEWS = ("fused", "noisy", "reliable", "deep", "removed", "confidence", "error")
_MOST_PIXELS = 4096**2
_SCORED_SIDE = 1024


class Window(NamedTuple):
    """A rectangle of the picture after it is made `reduction` times smaller."""

    x: int
    y: int
    width: int
    height: int
    reduction: int = 1


def _halved(array: np.ndarray, axes: tuple[int, int]) -> np.ndarray:
    for axis in axes:
        array = np.moveaxis(array, axis, 0)
        pairs = array[::2].astype(np.result_type(array, np.float32), order="K")
        pairs[: len(array) // 2] += array[1::2]
        pairs[: len(array) // 2] /= 2
        array = np.moveaxis(pairs, 0, axis)
    return array


def _around(plane: Plane, window: Window) -> tuple[Plane, Window]:
    """Only the window and the margin that fusion looks at, and where the window is in that."""
    top, left = (
        max(0, start - fusion.MARGIN) // GRID * GRID // BLOCK for start in (window.y, window.x)
    )
    bottom = -(-(window.y + window.height + fusion.MARGIN) // BLOCK)
    right = -(-(window.x + window.width + fusion.MARGIN) // BLOCK)
    area, blocks = (
        np.s_[BLOCK * top : BLOCK * bottom, BLOCK * left : BLOCK * right],
        np.s_[top:bottom, left:right],
    )
    part = dataclasses.replace(
        plane,
        source=plane.source[area],
        hidden=None if plane.hidden is None else plane.hidden[area],
        deep=plane.deep[:, *area],
        reliable=plane.reliable[:, *area],
        error=plane.error[blocks],
        bound=None if plane.bound is None else plane.bound[blocks],
        slope=plane.slope[blocks],
    )
    return part, window._replace(x=window.x - BLOCK * left, y=window.y - BLOCK * top)


def _fuse(plane: Plane, window: Window, weight: float) -> np.ndarray:
    part, inside = _around(plane, window)
    return _cut(part.fuse(weight), inside)


def _bound(plane: Plane, x: int, y: int, weight: float) -> float | None:
    part, inside = _around(plane, Window(x, y, 1, 1))
    bounds = part.error_bound(weight)
    return None if bounds is None else float(bounds[inside.y // BLOCK, inside.x // BLOCK])


def _cut(pixels: np.ndarray, window: Window) -> np.ndarray:
    return pixels[window.y : window.y + window.height, window.x : window.x + window.width]


def _finite(values: np.ndarray) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]


class Scene:
    """One gray or RGB picture, made of one plane or three, and perhaps its clean `reference`."""

    def __init__(self, planes: Sequence[Plane], reference: np.ndarray | None) -> None:
        self._levels = {1: (planes, reference)}
        self.planes, self.reference = planes, reference
        self.height, self.width = planes[0].source.shape[:2]
        self.low = min(float(plane.transform.invert(0)) for plane in planes)
        self.high = max(float(plane.transform.invert(1)) for plane in planes)
        if planes[0].source.dtype == np.uint8:  # It is shown as any other program would show it.
            self.low, self.high = 0.0, 255.0
        self.sigma = max(plane.transform.noise.sigma for plane in planes)

    def _level(self, reduction: int) -> tuple[Sequence[Plane], np.ndarray | None]:
        if reduction not in self._levels:
            planes, reference = self._level(reduction // 2)
            smaller = [
                dataclasses.replace(
                    plane,
                    source=_halved(plane.source, (0, 1)),
                    deep=_halved(plane.deep, (1, 2)),
                    reliable=_halved(plane.reliable, (1, 2)),
                    error=_halved(plane.error, (0, 1)),
                    hidden=None,
                    bound=None,
                    reduction=reduction,
                )
                for plane in planes
            ]
            self._levels[reduction] = (
                smaller,
                None if reference is None else _halved(reference, (0, 1)),
            )
        return self._levels[reduction]

    def _pixels(self, view: str, window: Window, weight: float) -> np.ndarray:
        """A view's values, in the image's units."""
        x, y, width, height, reduction = window
        inside = (
            reduction in [2**i for i in range(12)]
            and 0 <= x < x + width <= -(-self.width // reduction)
            and 0 <= y < y + height <= -(-self.height // reduction)
        )
        if not inside or width * height > _MOST_PIXELS:
            raise InputError("that window is outside the picture, or too large")
        planes, reference = self._level(reduction)
        if view == "reference":
            if reference is None:
                raise InputError("there is no reference; start with --reference")
            return _cut(reference, window)
        weight = {"reliable": 0.0, "deep": 1.0}.get(view, weight)
        parts = [
            _cut(p.source, window) if view == "noisy" else _fuse(p, window, weight) for p in planes
        ]
        return np.concatenate(parts, -1)

    def _shown(
        self, view: str, window: Window, weight: float, low: float, high: float
    ) -> np.ndarray:
        pixels = self._pixels(view, window, weight)
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        return np.nan_to_num((pixels - low) / ((high - low) or 1), copy=False)

    def draw(
        self, view: str, window: Window, weight: float, low: float, high: float, threshold: float
    ) -> bytes:
        """RGBA bytes. Values from `low` to `high` go from black to white."""
        if view not in VIEWS:
            raise InputError(f"there is no view named {view}")
        shown = functools.partial(self._shown, window=window, weight=weight, low=low, high=high)
        picture = shown(view)
        gain = (high - low) / max(self.sigma, (self.high - self.low) / 255)
        if view == "removed":
            picture = 0.5 + (shown("noisy") - picture) * (gain * window.reduction / 6)
        elif view == "error":
            picture = abs(shown("reference") - picture) * gain
        out = np.full((window.height, window.width, 4), 255, np.uint8)
        if view == "confidence":
            rows = (window.y + np.arange(window.height)) * window.reduction // BLOCK
            columns = (window.x + np.arange(window.width)) * window.reduction // BLOCK
            least = np.min([plane.confidence for plane in self.planes], 0)
            out[..., :3] = overlay(picture, least[rows][:, columns], threshold)
        else:
            out[..., :3] = picture.clip(0, 1) * 255 + 0.5
        return out.tobytes()

    def probe(self, x: int, y: int, weight: float) -> dict[str, Any]:
        """The values at one pixel, and what is predicted of its block."""
        values = {
            v: _finite(self._pixels(v, Window(x, y, 1, 1), weight)[0, 0])
            for v in ("noisy", "fused")
        }
        block = y // BLOCK, x // BLOCK
        bounds = [b for p in self.planes if (b := _bound(p, x, y, weight)) is not None]
        confidence = min(float(plane.confidence[block]) for plane in self.planes)
        return {**values, "confidence": confidence, "bound": max(bounds, default=None)}

    def score(self, weight: float) -> list[float | None]:
        """PSNR and SSIM against the reference, over the central 1024x1024 pixels at most."""
        width, height = min(self.width, _SCORED_SIDE), min(self.height, _SCORED_SIDE)
        if min(width, height) < WINDOW:
            return [None, None]
        window = Window((self.width - width) // 2, (self.height - height) // 2, width, height)
        dtype = self.planes[0].source.dtype
        limits = (0, np.iinfo(dtype).max) if dtype.kind == "u" else (self.low, self.high)
        clean, fused = (self._shown(v, window, weight, *limits) for v in ("reference", "fused"))
        return _finite(np.asarray(quality(clean.clip(0, 1), fused))[:2])
