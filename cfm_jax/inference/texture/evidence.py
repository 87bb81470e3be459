"""What a denoiser removed from each block, and what it left."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax.models.confidence import BLOCK
from cfm_jax.noise import spectrum

_BAND_OF = np.digitize(spectrum.FREQUENCY, [1, 3, 5, 8, 11])
_BANDS = np.float32([(band == _BAND_OF) / np.sum(band == _BAND_OF) for band in range(1, 6)])


class Blocks(NamedTuple):
    """Maps with a value for each block of 8x8 pixels, on the 0..1 scale.

    Attributes:
        seen: The share of the block that shows the picture.
        light: The noisy image's mean.
        variance: The noisy image's variance.
        removed: The mean square of what the denoiser removed.
        powers: More maps of squared values, which only the texture network reads.
    """

    seen: np.ndarray
    light: np.ndarray
    variance: np.ndarray
    removed: np.ndarray
    powers: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, maps: Sequence[np.ndarray]) -> Self:
        """Names the maps of `describe_blocks`."""
        seen, light, variance, removed, *powers = maps
        return cls(seen, light, variance, removed, powers)


class Evidence(NamedTuple):
    """What is known of a denoised plane.

    Attributes:
        sigma: The measured noise's standard deviation, on the 0..1 scale.
        blind: Whether the denoiser was not given that sigma.
    """

    blocks: Blocks
    sigma: float
    blind: bool
    colour: bool


def describe_blocks(
    noisy: Array, deep: Array, error: Array, inside: Array, *, with_powers: bool
) -> Array:
    """The maps of `Blocks`, in one array. `error` is each block's predicted error."""

    def blocks(planes: Array) -> Array:
        squares = planes.reshape(len(planes), len(error), BLOCK, -1, BLOCK)
        return squares.swapaxes(2, 3).reshape(len(planes), *error.shape, BLOCK**2)

    removed = jnp.where(inside, noisy - deep, 0)
    planes = [inside[:1], noisy, removed**2, *([removed, abs(removed)] if with_powers else [])]
    seen, light, square, *more = blocks(jnp.stack([x.mean(0) for x in planes]))
    share, variance = seen.mean(-1), blocks(noisy).var(-1).mean(0)
    maps = [share, light.mean(-1), variance * (share > 0.9), square.mean(-1)]
    if not with_powers:
        return jnp.stack(maps)
    lost, size = more
    both = jnp.matmul(jnp.stack([light, lost]), spectrum.BASIS.T, precision="highest")
    power = jnp.stack([*both, both[0] - both[1]]) ** 2
    bands = jnp.einsum("ihwf,bf->ibhw", power, _BANDS).reshape(-1, *error.shape)
    # Texture shows in a few large pixels, or in a few large coefficients if it repeats.
    peaks = jnp.sqrt(jnp.mean(power[1] ** 2, -1))
    return jnp.concatenate([jnp.stack([*maps, size.mean(-1) ** 2, peaks, error**2]), bands])


def cell_means(blocks: np.ndarray) -> np.ndarray:
    """The mean of each 2x2 blocks of a map."""
    even = np.pad(blocks, [(0, n % 2) for n in blocks.shape], "edge")
    pairs = even[::2] + even[1::2]
    return (pairs[:, ::2] + pairs[:, 1::2]) / 4
