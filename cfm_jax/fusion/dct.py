"""The orthonormal 2-D DCT-II on the last two axes, by Makhoul's half-length FFT, and Eq. 7."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax.barrier import materialize

_SCALE = 0.1  # Eq. 7's a.
_WIDEST_AT = 0.05


def _twiddles(n: int) -> np.ndarray:
    k = np.arange(n // 2 + 1)
    return (np.exp(-0.5j * np.pi * k / n) * np.sqrt(np.where(k, 2, 1) / n)).astype(np.complex64)


def _dct(x: Array) -> Array:
    n, x = x.shape[-1], materialize(x)
    z = jnp.fft.rfft(jnp.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1))
    z *= jnp.broadcast_to(_twiddles(n), z.shape)
    return jnp.concatenate([z.real, -z.imag[..., 1 : (n + 1) // 2][..., ::-1]], -1)


def _idct(x: Array) -> Array:
    n, half = x.shape[-1], (x.shape[-1] + 1) // 2
    upper = jnp.concatenate([jnp.zeros_like(x[..., :1]), x[..., half:][..., ::-1]], -1)
    z = x[..., : n // 2 + 1] - 1j * upper
    v = jnp.fft.irfft(z * jnp.broadcast_to(1 / _twiddles(n), z.shape), n)
    return jnp.stack([v[..., :half], v[..., ::-1][..., :half]], -1).reshape(*x.shape[:-1], -1)[
        ..., :n
    ]


def dct2(planes: Array) -> Array:
    """`scipy.fft.dctn(planes, axes=(-2, -1), norm="ortho")`."""
    return _dct(_dct(planes).mT).mT


def idct2(coefficients: Array) -> Array:
    """The inverse of `dct2`."""
    return _idct(_idct(coefficients.mT).mT)


def mask(weight: Array, n: int, reduction: Array | float = 1.0) -> Array:
    """One axis's factor of the deep image's mask: `exp(-u**2 / (2 * s))`, `s = a * w / (1 - w)`.

    This is a Gaussian blur, of `1 / (pi * sqrt(s))` pixels. Under a weight of 0.05 it stops
    widening and fades out instead, so that it reaches zero and a tile's margin can cover it.
    """
    widest = jnp.maximum(weight, _WIDEST_AT)
    exponent = (jnp.arange(n) / (n * reduction)) ** 2 * (1 - widest) / (2 * _SCALE * widest)
    return jnp.exp(-exponent) * jnp.sqrt(weight / widest)
