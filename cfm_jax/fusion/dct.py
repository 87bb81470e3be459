"""The orthonormal 2-D DCT-II on the last two axes, and CCID's Eq. 7.

The transform is a matrix product. XLA's FFT on CPU waits for its own thread pool, so two at once
can deadlock on a machine with two cores.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

_SCALE = 0.1  # Eq. 7's a.
_WIDEST_AT = 0.05


_product = functools.partial(jnp.einsum, precision="highest")


def _basis(n: int) -> Array:
    """[frequency, place]. Its values come from a table, so the graph holds no large constant."""
    cosines = jnp.asarray(np.cos(np.pi * np.arange(4 * n) / (2 * n)) * (2 / n) ** 0.5, jnp.float32)
    frequency, place = jnp.ogrid[:n, :n]
    return jnp.where(frequency, cosines[frequency * (2 * place + 1) % (4 * n)], n**-0.5)


def dct2(planes: Array) -> Array:
    """`scipy.fft.dctn(planes, axes=(-2, -1), norm="ortho")`."""
    rows, columns = map(_basis, planes.shape[-2:])
    return _product("...wu,vw->...uv", _product("...hw,uh->...wu", planes, rows), columns)


def idct2(coefficients: Array) -> Array:
    """The inverse of `dct2`."""
    rows, columns = map(_basis, coefficients.shape[-2:])
    return _product("...vh,vw->...hw", _product("...uv,uh->...vh", coefficients, rows), columns)


def mask(weight: Array, n: int, reduction: Array | float = 1.0) -> Array:
    """One axis's factor of the deep image's mask: `exp(-u**2 / (2 * s))`, `s = a * w / (1 - w)`.

    This is a Gaussian blur, of `1 / (pi * sqrt(s))` pixels. Under a weight of 0.05 it stops
    widening and fades out instead, so that it reaches zero and a tile's margin can cover it.
    """
    widest = jnp.maximum(weight, _WIDEST_AT)
    exponent = (jnp.arange(n) / (n * reduction)) ** 2 * (1 - widest) / (2 * _SCALE * widest)
    return jnp.exp(-exponent) * jnp.sqrt(weight / widest)
