"""A variance-stabilising transform onto the networks' 0..1 scale, and its inverse.

Where the noise's standard deviation is `sd(x)`, the integral of `1 / sd` has even noise.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from cfm_jax.noise.model import Levels, Noise

_FARTHEST = 1e6  # On the 0..1 scale. Past it a value stands for no data, and is kept as NaN is.
_FLAT_SIDE = 5
_HIDDEN_STEPS = 2.5
_WIDE_RANGE = 50  # The highlights over the median, as in linear HDR data.
# The transform stays nearly linear under this many photons, where counts are far from Gaussian.
_LINEAR_PHOTONS = 4
# A picture is stretched until it fills 0..1, or its noise is strong. If a few highlights would
# leave the noise faint, they stay outside, and the rest is stretched until its noise is weak.
_STRONGEST, _WEAK, _FAINT = 30 / 255, 5 / 255, 1.5 / 255


class Curve(NamedTuple):
    """The map from the 0..1 scale to linear values, for NumPy or JAX arrays.

    With `u = start + length * t`, it solves `x'(u)**2 = 1 + shot * x + (growth * x)**2` from
    `x(0) = 0`, and is `x = u` below that. The defaults are the identity.

    Attributes:
        padding: The share of that 1 which is not noise, but was added to soften the transform.
    """

    start: Any = 0.0
    length: Any = 1.0
    shot: Any = 0.0
    growth: Any = 1e-9
    padding: Any = 0.0

    def _hyperbolic(self, t: Any, share: float = 1.0) -> tuple[Any, Any]:
        xp, u = t.__array_namespace__(), (self.start + self.length * t).clip(0) * share
        sinh = xp.sinh(self.growth * u)
        return sinh / self.growth, xp.sqrt(1 + sinh**2)

    def linear(self, t: Any) -> Any:
        """`x` at `t`."""
        below = (self.start + self.length * t).clip(None, 0)
        return below + self._hyperbolic(t)[0] + self.shot * self._hyperbolic(t, 0.5)[0] ** 2

    def slope(self, t: Any) -> Any:
        """`dx / dt`."""
        sinh, cosh = self._hyperbolic(t)
        return self.length * (cosh + self.shot / 2 * sinh)

    def bias(self, t: Any) -> Any:
        """How far the mean of stabilised noisy values lies under the stabilised true value."""
        sinh, cosh = self._hyperbolic(t)
        deviation, bend = cosh + self.shot / 2 * sinh, self.growth**2 * sinh + self.shot / 2 * cosh
        return bend / deviation * (1 - self.padding / deviation**2) / (2 * self.length)

    def stabilised(self, x: Any) -> Any:
        """The inverse of `linear`, in a form that loses no precision as `growth` goes to zero."""
        xp, above, shot, growth = x.__array_namespace__(), x.clip(0), self.shot, self.growth
        added = shot * above + (growth * above) ** 2
        rise = added / (1 + xp.sqrt(1 + added)) + growth * above
        u = xp.log1p(2 * growth * rise / (2 * growth + shot)) / growth
        return (u + x.clip(None, 0) - self.start) / self.length


@dataclasses.dataclass(frozen=True, eq=False)
class Transform:
    """How one channel of a whole stack is seen: `curve.stabilised((value - offset) / unit)`.

    Attributes:
        sigma: The noise's standard deviation afterwards, as a number or a map.
        white: Whether the noise is then white and Gaussian, so that a network can be given `sigma`.
        is_even: False if there are too few photons for the noise to be as strong everywhere.
        spectrum: If the noise is correlated but well measured, its power on a square grid of the
            DCT's frequencies, with a mean of 1.
        scale: One frame's noise over the channel's, which `sigma` includes.
    """

    noise: Noise
    levels: Levels
    offset: float
    unit: float
    curve: Curve
    sigma: np.ndarray
    white: bool
    is_even: bool = True
    spectrum: np.ndarray | None = None
    scale: float = 1.0

    def for_frame(self, scale: float) -> "Transform":
        """For a frame whose noise is `scale` times the channel's."""
        return dataclasses.replace(self, sigma=np.asarray(self.sigma * scale), scale=scale)

    @property
    def limits(self) -> np.ndarray:
        """The two values at which the noise was clipped; infinite where it was not."""
        ends = (self.noise.clipped_below, -np.inf), (self.noise.clipped_above, np.inf)
        return np.array([far if end is None else self.apply(end) for end, far in ends], np.float32)

    @property
    def is_linear(self) -> bool:
        """Whether this is a plain stretch."""
        return self.curve == Curve()

    @functools.cached_property
    def mean_sigma(self) -> float:
        """The mean of `sigma` over the image."""
        return float(self.sigma.mean())

    @functools.cached_property
    def largest_sigma(self) -> float:
        """The most that sigma may be anywhere. JPEG can hide a few steps of noise from measure."""
        if not self.is_linear:
            return self.scale / self.curve.length
        if self.noise.kind != "structured":
            return float(self.sigma.max())
        brightest = self.noise.variance(self.levels.high) ** 0.5
        most = max(self.noise.sigma, brightest, _HIDDEN_STEPS * self.levels.step)
        return float(self.scale * most / self.unit)

    def apply(self, values: Any) -> np.ndarray:
        """From the image's units to float32 on the 0..1 scale."""
        values = np.asarray(values)
        narrow = self.is_linear and values.dtype.kind in "ui" and values.itemsize <= 2
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            x = (values.astype("f4" if narrow else "f8") - self.offset) / self.unit
            return (x if self.is_linear else self.curve.stabilised(x)).astype(np.float32)

    def invert(self, t: Any, dtype: str = "f8") -> np.ndarray:
        """From the 0..1 scale to the image's units."""
        t = np.asarray(t, dtype)
        return (t if self.is_linear else self.curve.linear(t)) * self.unit + self.offset

    def holes(self, pixels: np.ndarray) -> np.ndarray:
        """Which values are no data: NaN, infinite, a marker, or absurdly far from the picture."""
        holes = np.isin(pixels, self.levels.no_data)
        if pixels.dtype.kind == "f":
            reach = _FARTHEST * self.unit * self.curve.length
            with np.errstate(over="ignore", invalid="ignore"):
                holes |= ~(abs(pixels.astype("f8") - self.offset) < reach)
        return holes

    def planes(self, pixels: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
        """`apply` on [height, width, channels], as planes, with holes and `hidden` filled in."""
        pixels = np.moveaxis(pixels, -1, 0)
        planes = self.apply(np.ascontiguousarray(pixels))
        for plane, holes in zip(planes, self.holes(pixels), strict=True):
            holes = holes if hidden is None else holes | hidden
            if holes.any():
                plane[holes] = _fill(plane, holes)
        return planes

    def with_flat_areas(self, pixels: np.ndarray, hidden: np.ndarray | None) -> np.ndarray | None:
        """`hidden`, and where [height, width, channels] has a border or a mask without noise."""
        if not self.levels.flat:
            return hidden
        from scipy import ndimage

        flat = np.isin(pixels, self.levels.flat).all(-1)
        flat = ndimage.maximum_filter(ndimage.minimum_filter(flat, _FLAT_SIDE), _FLAT_SIDE)
        return flat if hidden is None else flat | hidden


def _fill(plane: np.ndarray, holes: np.ndarray) -> np.ndarray | float:
    """Mirrors good pixels into the holes, so that these carry the same noise as their edges."""
    from scipy import ndimage

    if holes.all():
        return 0.5
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    nearest = nearest[:, holes]
    opposite = (2 * nearest - np.nonzero(holes)).clip(0, np.array(plane.shape)[:, None] - 1)
    return plane[tuple(np.where(holes[tuple(opposite)], nearest, opposite))]


def _window(
    low: float, usual: float, high: float, sigma: float, levels: Levels
) -> tuple[float, float]:
    """Where the 0..1 scale starts, and its length, for a picture with even noise of `sigma`."""
    length = high - low
    if length > max(3 * (usual - low), sigma / _FAINT):
        length = max(3 * (usual - low), sigma / _WEAK)
    if not (levels.piled_low and levels.piled_high):
        length = max(length, sigma / _STRONGEST)
    length = length or abs(low) or 1.0
    return (high - length if levels.piled_high and length > high - low else low), length


def _stabilising(noise: Noise, levels: Levels) -> Transform:
    darkest = max(noise.read_noise**2, _LINEAR_PHOTONS * noise.gain**2, (noise.sigma / 300) ** 2)
    unit, padding = darkest**0.5, darkest - noise.read_noise**2
    curve = Curve(0.0, 1.0, noise.gain / unit, max(noise.multiplicative, 1e-9), padding / darkest)
    marks = (np.array([levels.low, levels.usual_high, levels.high]) - noise.offset) / unit
    start, length = _window(*curve.stabilised(marks).tolist(), 1.0, levels)  # type: ignore[call-arg]
    typical = noise.variance(levels.mean)
    sigma = np.array((typical / (typical + padding)) ** 0.5 / length)
    is_even = bool(padding < 0.3 * typical)
    white = noise.kind == "shot" and is_even
    curve = curve._replace(start=start, length=length)
    return Transform(noise, levels, noise.offset, unit, curve, sigma, white, is_even)


def choose_transform(
    noise: Noise,
    levels: Levels,
    sigma: np.ndarray | None = None,
    data_range: float | None = None,
    *,
    stabilise: bool = False,
) -> Transform:
    """The transform for what was measured. With a given `sigma` or `data_range` it is linear."""
    # Texture spoils the curve of structured noise, and the blind network copes without it. So such
    # noise is stabilised only over a range that 8 bits could not hold, or if asked.
    span = levels.high - levels.low
    wide = span > max(_WIDE_RANGE * (levels.median - levels.low), 300 * levels.step)
    uneven = (noise.gain or noise.multiplicative) and (noise.kind == "shot" or wide or stabilise)
    if sigma is None and data_range is None and uneven:
        return _stabilising(noise, levels)
    if sigma is None:
        sigma = np.array(noise.sigma)
    else:  # Giving sigma declares the noise white, so a pile of pixels at either end is clipping.
        mean = float(sigma.mean())
        below, above = levels.low if levels.piled_low else None, noise.clipped_above
        noise = Noise("given", mean, levels.low, mean, clipped_below=below, clipped_above=above)
    if data_range:
        slack = 0.25 * data_range + 4 * sigma.max()
        fits = levels.low > -slack and levels.high < data_range + slack
        offset, unit = 0.0 if fits else levels.low, float(data_range)
    else:
        offset, unit = _window(
            levels.low, levels.usual_high, levels.high, float(sigma.max()), levels
        )
    return Transform(
        noise, levels, offset, unit, Curve(), sigma / unit, noise.kind in ("white", "given", "none")
    )
