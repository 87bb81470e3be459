"""Draws any window of a restored picture, at a cost that depends on the window alone."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms
from scipy import ndimage

from cfm_jax import fusion
from cfm_jax.confidence.overlay import overlay
from cfm_jax.evaluation.metrics import WINDOW, quality
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.tiling import GRID
from cfm_jax.models.confidence import BLOCK
from data_pipelines.errors import InputError

VIEWS = ("fused", "noisy", "reliable", "deep", "removed", "confidence", "error")
# Green, magenta, blue, yellow, cyan and red.
COMPOSITE_COLOURS = np.array(
    [[0, 1, 0], [1, 0, 1], [0, 0.4, 1], [1, 1, 0], [0, 1, 1], [1, 0, 0]], "f4"
)
_PREVIEW_FROM, _PREVIEW_SIZE, _PREVIEW_GRID = 3_000_000, (768, 1024), 64
_DOUBTFUL_PLACES = 20
_MOST_PIXELS = 4096**2
_SCORED_SIDE = 1024


class Window(NamedTuple):
    """A rectangle of the picture after it is made `reduction` times smaller."""

    x: int
    y: int
    width: int
    height: int
    reduction: int = 1


def _check(window: Window, full_width: int, full_height: int) -> None:
    x, y, width, height, reduction = window
    inside = (
        reduction in [2**i for i in range(12)]
        and 0 <= x < x + width <= -(-full_width // reduction)
        and 0 <= y < y + height <= -(-full_height // reduction)
    )
    if not inside or width * height > _MOST_PIXELS:
        raise InputError("that window is outside the picture, or too large")


def _halved(array: np.ndarray, axes: tuple[int, int]) -> np.ndarray:
    for axis in axes:
        array = np.moveaxis(array, axis, 0)
        pairs = array[::2].astype(np.result_type(array, np.float32), order="K")
        pairs[: len(array) // 2] += array[1::2]
        pairs[: len(array) // 2] /= 2
        array = np.moveaxis(pairs, 0, axis)
    return array


def _halved_plane(plane: Plane) -> Plane:
    return dataclasses.replace(
        plane,
        source=_halved(plane.source, (0, 1)),
        deep=_halved(plane.deep, (1, 2)),
        make_reliable=lambda: _halved(plane.reliable, (1, 2)),
        error=_halved(plane.error, (0, 1)),
        hidden=None,
        bound=None,
        reduction=2 * plane.reduction,
    )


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
        make_reliable=lambda: plane.reliable[:, *area],
        error=plane.error[blocks],
        bound=None if plane.bound is None else plane.bound[blocks],
        slope=plane.slope[blocks],
    )
    part.contrast = plane.contrast
    return part, window._replace(x=window.x - BLOCK * left, y=window.y - BLOCK * top)


def _fuse(plane: Plane, window: Window, weight: float) -> np.ndarray:
    part, inside = _around(plane, window)
    return _cut(part.fuse(weight), inside)


def probe_plane(plane: Plane, x: int, y: int, weight: float) -> dict[str, Any]:
    """The values at one pixel, and what is predicted of its block."""
    if not (0 <= y < len(plane.source) and 0 <= x < plane.source.shape[1]):
        raise InputError("that pixel is outside the picture")
    part, inside = _around(plane, Window(x, y, 1, 1))
    bounds, block = part.error_bound(weight), (inside.y // BLOCK, inside.x // BLOCK)
    return {
        "noisy": _finite(plane.source[y, x]),
        "fused": _finite(part.fuse(weight)[inside.y, inside.x]),
        "doubt": float(part.doubt(weight)[block]),
        "bound": None if bounds is None else float(bounds[block]),
    }


def _display_range(plane: Plane) -> list[float]:
    """8 bits are shown as any other program would show them."""
    levels = plane.transform.levels
    return [0.0, 255.0] if plane.source.dtype == np.uint8 else [levels.low, levels.high]


def _to_screen(icc: bytes | None) -> Any:
    """The transform from a picture's RGB profile to sRGB, if it has one that can be read."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        screen = ImageCms.createProfile("sRGB")
        return icc and ImageCms.buildTransform(io.BytesIO(icc), screen, "RGB", "RGB")
    return None


def _cut(pixels: np.ndarray, window: Window) -> np.ndarray:
    return pixels[window.y : window.y + window.height, window.x : window.x + window.width]


def _stretched(pixels: np.ndarray, low: Any, high: Any) -> np.ndarray:
    dtype = np.result_type(pixels, np.float32)
    low, span = (np.asarray(x, dtype).reshape(1, 1, -1) for x in (low, np.subtract(high, low)))
    return np.nan_to_num((pixels - low) / np.where(span, span, 1), copy=False)


def _finite(values: np.ndarray) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]


class Scene:
    """One gray or RGB picture, or a `composite` of gray ones; and perhaps its clean `reference`."""

    def __init__(
        self,
        planes: Sequence[Plane],
        reference: np.ndarray | None,
        icc: bytes | None,
        *,
        composite: bool = False,
    ) -> None:
        self._levels = {1: (planes, reference)}
        self.planes, self.reference, self._composite = planes, reference, composite
        self.height, self.width = planes[0].source.shape[:2]
        self._ranges, self._screen = np.array(list(map(_display_range, planes))), _to_screen(icc)
        self.low, self.high = float(self._ranges.min()), float(self._ranges.max())
        self.sigma = max(
            *(plane.transform.noise.sigma for plane in planes), (self.high - self.low) / 255
        )
        self._doubt = functools.lru_cache(1)(lambda w: np.max([x.doubt(w) for x in planes], 0))

    def describe(self) -> dict[str, Any]:
        """What the page needs to show it. "unit" is the scale of the views Removed and Error."""
        ranges = self._ranges.tolist() if self._composite else [[self.low, self.high]]
        known = {"width": self.width, "height": self.height, "ranges": ranges, "unit": self.sigma}
        return known | {"reference": self.reference is not None, "partial": False}

    def _level(self, reduction: int) -> tuple[Sequence[Plane], np.ndarray | None]:
        if reduction not in self._levels:
            planes, reference = self._level(reduction // 2)
            self._levels[reduction] = (
                list(map(_halved_plane, planes)),
                None if reference is None else _halved(reference, (0, 1)),
            )
        return self._levels[reduction]

    def _pixels(self, view: str, window: Window, weight: float) -> np.ndarray:
        """A view's values, in the image's units."""
        _check(window, self.width, self.height)
        planes, reference = self._level(window.reduction)
        if view == "reference":
            if reference is None:
                raise InputError("there is no reference; start with --reference")
            return _cut(reference, window)
        weight = {"reliable": 0.0, "deep": 1.0}.get(view, weight)
        parts = [
            _cut(p.source, window) if view == "noisy" else _fuse(p, window, weight) for p in planes
        ]
        return np.concatenate(parts, -1)

    def _shown(self, view: str, window: Window, weight: float, low: Any, high: Any) -> np.ndarray:
        return _stretched(self._pixels(view, window, weight), low, high)

    def _rgba(self, picture: np.ndarray, *, managed: bool) -> np.ndarray:
        out = np.full((*picture.shape[:2], 4), 255, np.uint8)
        out[..., :3] = picture.clip(0, 1) * 255 + 0.5
        if managed and self._screen:
            out[..., :3] = self._screen.apply(Image.fromarray(out[..., :3]))
        return out

    def draw(
        self, view: str, window: Window, weight: float, ranges: np.ndarray, threshold: float
    ) -> np.ndarray:
        """RGBA. Each row of `ranges` has the values that are black and white, as in `describe`."""
        if view not in VIEWS:
            raise InputError(f"there is no view named {view}")
        pixels = functools.partial(self._pixels, window=window, weight=weight)
        if view in ("removed", "error"):
            other = pixels("noisy" if view == "removed" else "reference")
            difference = np.nan_to_num((other - pixels("fused").astype(float)) / (self.sigma or 1))
            picture = (
                0.5 + difference * window.reduction / 6 if view == "removed" else abs(difference)
            )
            return self._rgba(
                picture.mean(-1, keepdims=True) if self._composite else picture, managed=False
            )
        picture = _stretched(pixels(view), *ranges.T)
        if self._composite:
            picture = picture.clip(0, 1) @ COMPOSITE_COLOURS[: len(self.planes)]
        out = self._rgba(picture, managed=view != "confidence")
        if view == "confidence":
            rows = (window.y + np.arange(window.height)) * window.reduction // BLOCK
            columns = (window.x + np.arange(window.width)) * window.reduction // BLOCK
            out[..., :3] = overlay(picture, self._doubt(weight)[rows][:, columns], threshold)
        return out

    def probe(self, x: int, y: int, weight: float) -> dict[str, Any] | None:
        """`probe_plane` over all its planes."""
        each = [probe_plane(plane, x, y, weight) for plane in self.planes]
        values = {name: [x for probe in each for x in probe[name]] for name in ("noisy", "fused")}
        bounds = [probe["bound"] for probe in each if probe["bound"] is not None]
        return values | {"doubt": max(x["doubt"] for x in each), "bound": max(bounds, default=None)}

    def doubtful(self, weight: float) -> list[list[int]]:
        """The places, as [x, y], where doubt is greatest, in that order and well apart."""
        doubt = ndimage.uniform_filter(self._doubt(weight), 3)
        peaks = np.argwhere(doubt == ndimage.maximum_filter(doubt, 9))
        worst = peaks[np.argsort(-doubt[*peaks.T])[:_DOUBTFUL_PLACES], ::-1]
        return np.minimum(BLOCK * worst + BLOCK // 2, [[self.width - 1, self.height - 1]]).tolist()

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


def preview_box(size: tuple[int, ...], centre: Sequence[float] | None) -> tuple[slice, ...] | None:
    """What to restore first of a large picture, around a `centre` given as shares of its sides."""
    if not centre or size[0] * size[1] < _PREVIEW_FROM:
        return None
    starts = np.multiply(centre[::-1], size) - np.divide(_PREVIEW_SIZE, 2)
    starts = (
        starts.clip(0, np.subtract(size, _PREVIEW_SIZE).clip(0)) // _PREVIEW_GRID * _PREVIEW_GRID
    )
    return tuple(slice(int(a), int(a) + n) for a, n in zip(starts, _PREVIEW_SIZE, strict=True))


class Preview(Scene):
    """A large picture of which only a `box` is restored yet. The rest shows the input."""

    def __init__(
        self, planes: Sequence[Plane], whole: np.ndarray, box: tuple[slice, ...], icc: bytes | None
    ) -> None:
        super().__init__(planes, None, icc)
        self._whole, self._top, self._left = whole, box[0].start, box[1].start

    def describe(self) -> dict[str, Any]:
        height, width = self._whole.shape[:2]
        return super().describe() | {"width": width, "height": height, "partial": True}

    def draw(
        self, view: str, window: Window, weight: float, ranges: np.ndarray, threshold: float
    ) -> np.ndarray:
        _check(window, *self._whole.shape[1::-1])
        step = window.reduction
        out = self._rgba(
            _stretched(_cut(self._whole[::step, ::step], window), *ranges.T), managed=True
        )
        corner = np.array([window.x - self._left // step, window.y - self._top // step])
        first = corner.clip(0)
        sides = np.minimum(corner + window[2:4], [self.width // step, self.height // step]) - first
        if (sides > 0).all() and step <= _PREVIEW_GRID:
            part = super().draw(view, Window(*first, *sides, step), weight, ranges, threshold)  # type: ignore[call-arg]
            _cut(out, Window(*(first - corner), *sides))[...] = part
        return out

    def probe(self, x: int, y: int, weight: float) -> dict[str, Any] | None:
        x, y = x - self._left, y - self._top
        return super().probe(x, y, weight) if 0 <= x < self.width and 0 <= y < self.height else None

    def doubtful(self, weight: float) -> list[list[int]]:
        return [[x + self._left, y + self._top] for x, y in super().doubtful(weight)]
