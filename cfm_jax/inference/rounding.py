"""From floats back to an image's own type."""

import functools
from typing import Any

import numpy as np

from cfm_jax.noise import Transform

# Plain rounding can move a flat area by half a step, which is 2% of a signal of this many.
_COARSE_STEPS = 25
# Bayer's 8x8 matrix, whose thresholds spread evenly over any small area.
_BAYER = functools.reduce(
    lambda m, _: np.block([[4 * m, 4 * m + 2], [4 * m + 3, 4 * m + 1]]), range(3), np.zeros((1, 1))
)
_OFFSETS = ((_BAYER + 0.5) / _BAYER.size - 0.5).astype(np.float32)


def is_coarse(transform: Transform, dtype: np.dtype) -> bool:
    """Whether the signal is so few integer steps high that rounding would change its total."""
    signal = transform.levels.mean - transform.noise.offset
    return dtype.kind in "ui" and transform.noise.sigma > 0 and bool(signal < _COARSE_STEPS)


def cast(
    values: np.ndarray,
    dtype: np.dtype,
    limits: tuple[Any, Any] | None = None,
    dither_at: tuple[slice, ...] | None = None,
) -> np.ndarray:
    """Floats as `dtype`. Integers are rounded, and clamped to `limits` or to the type's range.

    With `dither_at`, the rows and columns of the last two axes in the whole image, rounding is by
    ordered dither, which keeps local means.
    """
    if dtype.kind == "f":
        return values.astype(dtype)
    if dither_at:
        rows, columns = (np.arange(s.start, s.stop) % len(_OFFSETS) for s in dither_at)
        values = values + _OFFSETS[rows][:, columns]
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The largest 64-bit integers round up to a float that no longer fits.
    high = high if int(float(high)) <= int(high) else np.nextafter(float(high), 0)
    return np.rint(values).clip(low, high).astype(dtype)
