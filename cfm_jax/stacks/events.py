"""Protects what only a few frames show, which principal components would take for noise."""

from typing import NamedTuple

import numpy as np
import scipy

from cfm_jax.stacks.blurs import blur, blurs
from cfm_jax.stacks.level import NoiseLevel

_SCALES = 3
_THRESHOLD = 4.3  # In standard deviations of the noise.
_LASTING_THRESHOLD = 4.5  # In standard deviations of its power.
_MOST_LEAD = 0.12  # Of a jump, the share by which the nearest frames may pass the others.
_CONTEXT = 8  # The pixels around an event that the network sees with it.


def _deviation(values: np.ndarray, least: float) -> float:
    """Correlated noise survives a blur better than white noise, which leaves `least`."""
    sample = values.reshape(-1)[:: values.size // 20_000 | 1]
    return max(least, 1.48 * float(np.median(abs(sample))))


def _widen(mask: np.ndarray, radius: int) -> np.ndarray:
    """Grows [frames, height, width] by `radius` pixels each way."""
    wide = np.zeros_like(mask)
    for frame in np.flatnonzero(mask.any((1, 2))):
        wide[frame] = scipy.ndimage.maximum_filter(mask[frame], 2 * radius + 1)
    return wide


def unevenness(noise: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """The size of `noise` at each pixel over its median, by a straight line in its variance."""
    x, y = (values.reshape(-1)[:: values.size // 100_000 | 1] for values in (brightness, noise))
    middle, x, power = float(np.median(x)), x - x.mean(), y**2
    slope = max(0.0, float(x @ power / (x @ x + 1e-30)))
    usual = max(power.mean() + slope * (middle - brightness.mean()), 0.2 * power.mean(), 1e-30)
    return np.sqrt(1 + np.float32(slope / usual) * (brightness - middle).clip(0))


def without_flashes(planes: np.ndarray, level: NoiseLevel, *, abrupt: bool = False) -> np.ndarray:
    """Aligned frames, with what stands out from both sides in time replaced by its neighbours.

    With `abrupt`, a peak that the nearest frames lead up to is no flash.
    """
    count, sigmas = len(planes), level.sigmas
    if count < 4:
        return planes.copy()
    starts = (np.arange(count) - 2).clip(0, max(count - 5, 0))
    apart = np.arange(count)[None] - starts[:, None]
    others = ((apart >= 0) & (apart < 5) & ~np.eye(count, dtype=bool)).astype(np.float32)
    others /= others.sum(1, keepdims=True)
    nearest = (abs(np.subtract.outer(*[np.arange(count)] * 2)) == 1).astype(np.float32)
    nearest /= nearest.sum(1, keepdims=True)
    own, theirs = (x.reshape(-1, 1, 1, 1) for x in (sigmas**2, others @ sigmas**2))
    centred, found = planes - planes.mean((2, 3), keepdims=True), np.zeros(planes[:, 0].shape, bool)
    for step, smooth, left in blurs(centred, _SCALES):
        # A blurred frame needs fewer samples.
        smooth = smooth[..., ::step, ::step]
        around = np.tensordot(others, smooth, 1)
        jump = smooth - around
        uneven = 1.0 if level.correlation is None else unevenness(jump, around)
        noise = (uneven * _deviation(jump / uneven / np.sqrt(own + theirs / 4), left)) ** 2
        # Where the other frames differ among themselves, a jump is no surprise.
        change = (np.tensordot(others, smooth**2, 1) - around**2 - 2 * noise * theirs).clip(0)
        flashes = jump**2 > _THRESHOLD**2 * (noise * (own + theirs / 4) + 2 * change)
        if abrupt:
            flashes &= np.tensordot(nearest - others, smooth, 1) * jump < _MOST_LEAD * jump**2
        enlarged = _widen(flashes.any(1), 2).repeat(step, 1).repeat(step, 2)
        found |= enlarged[*map(slice, found.shape)]
    planes = planes.copy()
    for frame in np.flatnonzero(found.any((1, 2))):
        here = centred[:, :, found[frame]]
        planes[frame][:, found[frame]] += np.tensordot(others[frame], here, 1) - here[frame]
    return planes


def find_events(residual: np.ndarray) -> np.ndarray:
    """Where `residual`, in units of the noise, holds more than noise: [frames, height, width]."""
    found = np.zeros(residual[:, 0].shape, bool)
    for step, smooth, left in blurs(residual, _SCALES):
        peaks = abs(smooth) > _THRESHOLD * _deviation(smooth, left)
        found |= _widen(np.asarray(peaks.any(1)), step + 1)
    return found


def lasting_residual(residual: np.ndarray, fixed: float) -> np.ndarray:
    """The part of `residual` that is too faint to see in one frame, but clear over all of them.

    Every frame gets the same gain at a place, so a step or a curve in time keeps its shape.
    `fixed` is the share of the noise that all frames have alike.
    """
    kept, smooth = np.zeros_like(residual), blur(residual, 1)
    chance = 1 + _LASTING_THRESHOLD * np.sqrt(2 / len(residual) / residual.shape[1] + 30 * fixed**2)
    for step in (2, 4, 8):
        smooth = blur(smooth, step)
        power = np.einsum("tchw,tchw->hw", smooth, smooth) + 1e-12
        clear = (1 - (chance * np.median(power[::3, ::3]) / power) ** 2).clip(0)
        part = smooth * np.sqrt(blur(scipy.ndimage.maximum_filter(clear, step + 1), 1))[None, None]
        kept, smooth = kept + part, smooth - part
    return kept


class Crop(NamedTuple):
    """An event with its surroundings: where it is in its frame, and where on a sheet."""

    frame: int
    box: tuple[slice, ...]
    place: tuple[slice, ...]


def pack(events: np.ndarray) -> list[list[Crop]]:
    """Lays the events of all frames in rows on sheets of a frame's size, the tallest first."""
    boxes = [
        (frame, box)
        for frame, wide in enumerate(_widen(events, _CONTEXT))
        if wide.any()
        for box in scipy.ndimage.find_objects(scipy.ndimage.label(wide)[0])
    ]
    sheets: list[list[Crop]] = []
    (height, width), top, bottom, left = events.shape[1:], 0, events.shape[1], events.shape[2]
    for frame, box in sorted(boxes, key=lambda item: item[1][0].start - item[1][0].stop):
        rows, columns = (side.stop - side.start for side in box)
        if left + columns > width:
            if bottom + rows > height:
                sheets.append([])
                bottom = 0
            top, bottom, left = bottom, bottom + rows, 0
        sheets[-1].append(Crop(frame, box, np.s_[top : top + rows, left : left + columns]))
        left += columns
    return sheets


def softened(mask: np.ndarray) -> np.ndarray:
    """From 1 inside a mask to 0 two pixels outside it."""
    return np.maximum(
        mask, blur(blur(scipy.ndimage.maximum_filter(mask, 3).astype(np.float32), 1), 1)
    )
