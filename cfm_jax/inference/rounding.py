"""From floats back to an image's own type."""

from typing import Any

import numpy as np

from cfm_jax.noise import Transform

# Plain rounding can move a flat area by half a step, which is 2% of a signal of this many.
_COARSE_STEPS = 25
# Roberts's R2 sequence spreads thresholds evenly over any small area. Unlike Bayer's matrix it has
# no period, which would resonate with the networks' strides and bias the total.
_R2_STEPS = 0.7548776662, 0.5698402910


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
    dither, which keeps local means.
    """
    if dtype.kind == "f":
        return values.astype(dtype)
    if dither_at:
        phases = (np.arange(s.start, s.stop) * x for s, x in zip(dither_at, _R2_STEPS, strict=True))
        offsets = 0.999 * (np.add.outer(*phases) % 1 - 0.5)
        values = values + offsets.astype(values.dtype)
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The largest 64-bit integers round up to a float that no longer fits.
    high = high if int(float(high)) <= int(high) else np.nextafter(float(high), 0)
    return np.rint(values).clip(low, high).astype(dtype)
