"""The peak signal-to-noise ratio, for training's log and for evaluation."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def psnr(clean: ArrayLike, image: ArrayLike, *, most: float = 100.0) -> Array:
    """In dB, over the last three axes, on a 0..1 scale. Identical images get `most`."""
    mse = jnp.mean(jnp.square(jnp.subtract(image, clean)), (-3, -2, -1))
    return -10 * jnp.log10(mse + 10 ** (-most / 10))
