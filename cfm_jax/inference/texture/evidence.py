"""What a denoiser removed from each block, and what it left."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax.models.confidence import BLOCK
from cfm_jax.noise import spectrum

_BAND_OF = np.digitize(spectrum.FREQUENCY, [1, 3, 5, 8, 11])
_BANDS = np.float32([(band == _BAND_OF) / np.sum(band == _BAND_OF) for band in range(1, 6)])


class Evidence(NamedTuple):
    """What is known of a denoised plane.

    Attributes:
        blocks: The maps of `describe_blocks`, for the whole plane.
        sigma: The measured noise's standard deviation, on the 0..1 scale.
        blind: Whether the denoiser was not given that sigma.
    """

    blocks: list[np.ndarray]
    sigma: float
    blind: bool
    colour: bool


def describe_blocks(noisy: Array, deep: Array, error: Array, inside: Array) -> Array:
    """Maps of 8x8 blocks: the share that is picture, its mean, its variance, and then powers.

    The first power is that of all that was removed. `error` is each block's predicted error.
    """

    def blocks(planes: Array) -> Array:
        squares = planes.reshape(len(planes), len(error), BLOCK, -1, BLOCK)
        return squares.swapaxes(2, 3).reshape(len(planes), *error.shape, BLOCK**2)

    removed = jnp.where(inside, noisy - deep, 0)
    planes = [inside[:1], noisy, removed, removed**2, abs(removed)]
    seen, light, lost, square, size = blocks(jnp.stack([x.mean(0) for x in planes]))
    both = jnp.matmul(jnp.stack([light, lost]), spectrum.BASIS.T, precision="highest")
    power = jnp.stack([*both, both[0] - both[1]]) ** 2
    bands = jnp.einsum("ihwf,bf->ibhw", power, _BANDS).reshape(-1, *error.shape)
    # Texture shows in a few large pixels, or in a few large coefficients if it repeats.
    peaks = jnp.sqrt(jnp.mean(power[1] ** 2, -1))
    share, variance = seen.mean(-1), blocks(noisy).var(-1).mean(0)
    picture = [share, light.mean(-1), variance * (share > 0.9)]
    powers = [square.mean(-1), size.mean(-1) ** 2, peaks, error**2]
    return jnp.concatenate([jnp.stack(picture + powers), bands])
