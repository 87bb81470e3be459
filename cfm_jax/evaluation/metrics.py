"""PSNR and SSIM as the paper computes them. Images are [height, width, channels] in 0..1."""

import functools

import dm_pix
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cfm_jax.barrier import materialize
from cfm_jax.fusion.filters import separable
from cfm_jax.psnr import psnr

WINDOW = 7


@jax.jit
def quality(clean: ArrayLike, image: ArrayLike) -> Array:
    """[PSNR, SSIM, MSE] of `image`, clipped to 0..1. Identical images get 100 dB.

    SSIM has scikit-image's uniform 7x7 window and sample covariance, which the paper used.
    """
    # As planes, and with a filter of shifted sums, this is ten times as fast as dm-pix's default.
    a, b = (
        materialize(jnp.moveaxis(jnp.asarray(x), -1, 0)) for x in (clean, jnp.clip(image, 0, 1))
    )
    box = functools.partial(separable, taps=jnp.full(WINDOW, 1 / WINDOW))
    k2 = 0.03 * (1 - 1 / WINDOW**2) ** 0.5
    ssim = dm_pix.ssim(a, b, filter_fn=box, k2=k2)
    return jnp.stack([psnr(a, b), ssim, dm_pix.mse(a, b)])
