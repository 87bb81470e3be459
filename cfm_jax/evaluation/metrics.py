"""PSNR and SSIM as the paper computes them. Images are [height, width, channels] in 0..1."""

import dm_pix
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

WINDOW = 7


@jax.jit
def quality(clean: ArrayLike, image: ArrayLike) -> Array:
    """[PSNR, SSIM, MSE] of `image`, clipped to 0..1. Identical images get 100 dB.

    SSIM has scikit-image's uniform 7x7 window and sample covariance, which the paper used.
    """
    # dm-pix filters each plane far faster as a batch of gray images than as channels.
    a, b = (jnp.moveaxis(jnp.asarray(x), -1, 0)[..., None] for x in (clean, jnp.clip(image, 0, 1)))
    k2 = 0.03 * (1 - 1 / WINDOW**2) ** 0.5
    ssim = dm_pix.ssim(a, b, filter_size=WINDOW, filter_sigma=1e6, k2=k2).mean()
    a, b = a[..., 0], b[..., 0]
    return jnp.stack([jnp.minimum(dm_pix.psnr(a, b), 100), ssim, dm_pix.mse(a, b)])
