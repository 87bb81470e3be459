"""The orthonormal multilevel Haar transform on the last two axes, in PyWavelets' order."""

import jax.numpy as jnp
from jax import Array

LEVELS = 3


def dwt2(planes: Array, levels: int = LEVELS) -> tuple[Array, list[Array]]:
    """The approximation, and each level's stacked (horizontal, vertical, diagonal) details.

    The coarsest level comes first. Sides must divide by `2**levels`.
    """
    details: list[Array] = []
    for _ in range(levels):
        a, b, c, d = (planes[..., row::2, column::2] / 2 for row in (0, 1) for column in (0, 1))
        planes = a + b + c + d
        details.insert(0, jnp.stack([a + b - c - d, a - b + c - d, a - b - c + d]))
    return planes, details


def idwt2(planes: Array, details: list[Array]) -> Array:
    """The inverse of `dwt2`."""
    for h, v, d in details:
        top = jnp.stack([planes + h + v + d, planes + h - v - d], -1)
        bottom = jnp.stack([planes - h + v - d, planes - h - v + d], -1)
        *leading, height, width = planes.shape
        planes = jnp.stack([top, bottom], -3).reshape(*leading, 2 * height, 2 * width) / 2
    return planes
