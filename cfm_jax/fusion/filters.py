"""Reliable filters: plain averages of nearby pixels, which invent nothing.

Images are [channels, height, width], and are mirrored at their edges as SciPy's "reflect" does.
"""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from cfm_jax.barrier import materialize


def _pad(image: Array, radius: int) -> Array:
    return materialize(jnp.pad(image, ((0, 0), (radius,) * 2, (radius,) * 2), "symmetric"))


def separable(padded: Array, taps: Array) -> Array:
    """Correlates rows and columns with `taps`, keeping the part that they cover fully."""
    for axis in (1, 2):
        size = padded.shape[axis] - len(taps) + 1
        terms = [
            tap * lax.slice_in_dim(padded, i, i + size, axis=axis) for i, tap in enumerate(taps)
        ]
        padded = materialize(sum(terms[1:], terms[0]))
    return padded


def gaussian(image: Array, sigma: Array | float, radius: int = 6) -> Array:
    """A blur of `sigma` pixels. CCID's own is sigma 2 at this radius."""
    taps = jnp.exp(-0.5 * (jnp.arange(-radius, radius + 1) / sigma) ** 2)
    return separable(_pad(image, radius), taps / taps.sum())


def _weighted_mean(
    image: Array, radius: int, margin: int, exponent: Callable[[Array, Array], Array]
) -> Array:
    """Averages each pixel's neighbours within `radius`, weighted by `exp(-exponent)`.

    `exponent` is given the squared difference in value, with `margin` around it, and in place.
    """
    channels, height, width = image.shape
    padded, side = _pad(image, radius + margin), 2 * radius + 1
    shape = (channels, height + 2 * margin, width + 2 * margin)
    centre = lax.dynamic_slice(padded, (0, radius, radius), shape)

    def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        row, column = index // side, index % side
        other = lax.dynamic_slice(padded, (0, row, column), shape)
        difference = sum((a - b) ** 2 for a, b in zip(other, centre, strict=True)) / channels
        distance = (row - radius) ** 2 + (column - radius) ** 2
        weight = jnp.exp(-exponent(jnp.expand_dims(difference, 0), distance))
        values = other[:, margin : margin + height, margin : margin + width]
        return sums[0] + weight * values, sums[1] + weight

    zeros = jnp.zeros_like(image)
    total, weights = lax.fori_loop(0, side**2, add, (zeros, zeros[:1]))
    return total / weights


def bilateral(image: Array, tolerance: Array | float, sigma: float = 1.8, radius: int = 4) -> Array:
    """Gaussian weights in place (`sigma` pixels) and in value (`tolerance`)."""

    def exponent(difference: Array, distance: Array) -> Array:
        return difference / (2 * tolerance**2) + distance / (2 * sigma**2)

    return _weighted_mean(image, radius, 0, exponent)


def non_local_means(image: Array, noise: Array | float, h: Array | float, radius: int = 5) -> Array:
    """Weights `exp(-max(d**2 - 2 * noise**2, 0) / h**2)`, `d` being between 5x5 patches."""

    def exponent(difference: Array, _: Array) -> Array:
        return jnp.maximum(separable(difference, jnp.full(5, 0.2)) - 2 * noise**2, 0) / h**2

    return _weighted_mean(image, radius, 2, exponent)


def median(image: Array, side: int) -> Array:
    """The median of a `side` x `side` window, by Batcher's sorting network, which vectorises."""
    _, height, width = image.shape
    padded, n = _pad(image, side // 2), side**2
    x = [padded[:, i : i + height, j : j + width] for i in range(side) for j in range(side)]
    for power in range((n - 1).bit_length()):
        for gap in (2**k for k in range(power, -1, -1)):
            for start in range(gap % 2**power, n - gap, 2 * gap):
                for i in range(start, min(start + gap, n - gap)):
                    if i >> (power + 1) == (i + gap) >> (power + 1):
                        x[i], x[i + gap] = (
                            jnp.minimum(x[i], x[i + gap]),
                            jnp.maximum(x[i], x[i + gap]),
                        )
    return x[n // 2]


@dataclasses.dataclass(frozen=True)
class Filter:
    """A filter by name. Without a `strength`, it follows the noise.

    The strength is the blur in pixels (gaussian), a multiple of the noise's sigma (bilateral, nlm),
    or the window's side (median).
    """

    name: str = "gaussian"
    strength: float | None = None

    def __call__(self, image: Array, noise: Array) -> Array:
        """Filters an image whose noise has the deviation `noise`, on a 0..1 scale."""
        strength, noise = self.strength, jnp.maximum(noise, 1e-4)
        if self.name == "bilateral":
            return bilateral(image, (strength or 2.2) * noise)
        if self.name == "nlm":
            return non_local_means(image, noise, (strength or 0.6) * noise)
        if self.name == "median" and strength:
            return median(image, int(strength))
        if self.name == "median":
            return lax.cond(noise < 35 / 255, lambda: median(image, 3), lambda: median(image, 5))
        if strength:
            return gaussian(image, strength, math.ceil(3 * strength))
        return gaussian(image, jnp.minimum(0.3 + 5 * noise, 2.0))
