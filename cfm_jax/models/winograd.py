"""3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

Each 4x4 block of output is `A' [(G k G') * (B' d B)] A`, where `d` is the 6x6 block of input
around it (Lavin and Gray, 2016). The sum over channels makes the middle term 36 matrix products.
Arrays are NHWC, kernels HWIO, and padding is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Float

_A = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.kron(_A, _A).astype(np.float32)
_KERNEL = np.kron(_G, _G).astype(np.float32)
_STRIP_VALUES = 2**18


def _spread(d: Sequence[Array]) -> Array:
    """`B' d` along one axis, given that axis's six slices."""
    even, odd = d[4] - 4 * d[2], d[3] - 4 * d[1]
    even_2, odd_2 = d[4] - d[2], 2 * (d[3] - d[1])
    first, last = 4 * d[0] - 5 * d[2] + d[4], 4 * d[1] - 5 * d[3] + d[5]
    return jnp.stack([first, even + odd, even - odd, even_2 + odd_2, even_2 - odd_2, last])


def _pad(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))


def _transform_input(padded: Float[Array, "n h+2 w+2 c"]) -> Float[Array, "36 blocks c"]:
    _, height, width, channels = padded.shape
    # Without the barrier XLA fuses the two passes, and repeats the first one six times.
    x = lax.optimization_barrier(_spread([padded[:, :, i : i + width - 2 : 4] for i in range(6)]))
    return _spread([x[:, :, i : i + height - 2 : 4] for i in range(6)]).reshape(36, -1, channels)


def _transform_kernel(kernel: Float[Array, "3 3 c o"]) -> Float[Array, "36 c o"]:
    return jnp.dot(_KERNEL, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def _finish(blocks: Array, kernel: Array, n: int, width: int) -> Array:
    """Multiplies transformed blocks and kernel. Gives [n, block row, 4, block column, 4, o]."""
    y = jnp.dot(_OUTPUT, jnp.matmul(blocks, kernel).reshape(36, -1))
    return y.reshape(4, 4, n, -1, width // 4, kernel.shape[-1]).transpose(2, 3, 0, 4, 1, 5)


def _forward(
    x: Array, kernel: Array, needed: Array | None = None
) -> tuple[Array, tuple[Array, Array]]:
    blocks = _transform_input(_pad(x))
    y = _finish(blocks, _transform_kernel(kernel), len(x), x.shape[2])
    return y.reshape(*x.shape[:3], -1), (blocks, kernel)


@jax.custom_vjp
def _convolve(x: Array, kernel: Array, needed: Array | None) -> Array:
    """Where no gradient is wanted, works in strips whose transforms stay in the cache."""
    n, height, width, channels = x.shape
    rows = max(1, _STRIP_VALUES // (4 * n * width * channels))  # In blocks.
    if 8 * rows >= height:
        return _forward(x, kernel)[0]
    padded, kernel = _pad(x), _transform_kernel(kernel)

    def strip(index: Array, y: Array) -> Array:
        top = jnp.minimum(index * rows, height // 4 - rows)
        blocks = _transform_input(lax.dynamic_slice_in_dim(padded, 4 * top, 4 * rows + 2, 1))
        return lax.dynamic_update_slice_in_dim(y, _finish(blocks, kernel, n, width), top, 1)

    # Any value would do. XLA would allocate a constant for every layer at the network's start.
    y = jnp.full((n, height // 4, 4, width // 4, 4, kernel.shape[-1]), padded[0, 1, 1, 0])
    count = -(-(height if needed is None else needed) // (4 * rows))
    return lax.fori_loop(0, count, strip, y).reshape(n, height, width, -1)


def _backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array, None]:
    """The input's gradient is itself a convolution, which avoids autodiff's slow scatters."""
    blocks, kernel = saved
    n, height, width, features = dy.shape
    dx = _forward(dy, kernel[::-1, ::-1].swapaxes(2, 3))[0]
    dy = dy.reshape(n, height // 4, 4, width // 4, 4, features).transpose(2, 4, 0, 1, 3, 5)
    products = jnp.dot(_OUTPUT.T, dy.reshape(16, -1)).reshape(36, -1, features)
    transformed = jnp.einsum("tbc,tbo->tco", blocks, products)
    return dx, jnp.dot(_KERNEL.T, transformed.reshape(36, -1)).reshape(kernel.shape), None


_convolve.defvjp(_forward, _backward)


@jax.jit
def convolve(
    x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c o"], needed: Array | None = None
) -> Array:
    """The same result as a zero-padded `lax.conv`, to about 1e-5 of its size, in float32.

    If only the first `needed` rows matter, the others may hold any finite values.
    """
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))
    return _convolve(x, kernel, needed)[:, :height, :width]
