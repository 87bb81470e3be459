"""Clean training patches, cut and augmented on the device. A patch is [size, size, 3] in 0..1."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from data_pipelines.draws import Draws
from data_pipelines.pool import Pool

LUMA = (0.299, 0.587, 0.114)
_SMALLEST_SCALE = 0.5


def luma(image: Array) -> Array:
    """BT.601 luma, as one channel."""
    return jnp.dot(image, jnp.array(LUMA), precision="highest")[..., None]


def shrunk(draws: Draws) -> Array:
    """A scale of 1, 0.72 or 0.5."""
    return jnp.array([1.0, 0.72, _SMALLEST_SCALE])[draws.index([2, 1, 1])]


def cut(draws: Draws, pool: Pool, size: int, scale: Array) -> Array:
    """A patch from anywhere in the pool, resized by `scale` (0.5 or more) and turned any way up."""
    image = draws.index(jnp.sqrt(pool.sizes.prod(-1).astype(jnp.float32)))
    sides = pool.sizes[image]
    scale = jnp.maximum(scale, size / sides.min())
    room = sides - jnp.floor(size / scale) + 1
    margin = 4  # What the resampling filter reaches past the patch.
    window = jnp.arange(int(size / _SMALLEST_SCALE) + 2 * margin) - margin
    rows, columns = (
        jnp.clip(draws.uniform(0.0, room[axis]).astype(jnp.int32) + window, 0, sides[axis] - 1)
        for axis in (0, 1)
    )
    pixels = pool.pixels[pool.offsets[image] + rows[:, None] * sides[1] + columns[None, :]]
    patch = pixels.astype(jnp.float32) / jnp.iinfo(pixels.dtype).max
    scales = jnp.full(2, scale)
    patch = jax.image.scale_and_translate(
        patch, (size, size, 3), (0, 1), scales, -margin * scales, "cubic"
    )
    for turned in (lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: x.swapaxes(0, 1)):
        patch = draws.sometimes(0.5, turned(patch), patch)
    return patch.clip(0, 1)


def recolour(draws: Draws, patch: Array, gray: Array) -> Array:
    """Now and then permutes the channels or raises the saturation; gives luma where `gray`."""
    orders = jnp.array(list(itertools.permutations(range(3))))
    patch = draws.sometimes(0.1, patch[..., orders[draws.index([1] * len(orders))]], patch)
    saturation = jnp.where(gray, 0.0, draws.sometimes(0.15, draws.uniform(1, 2), 1.0))
    return (luma(patch) + saturation * (patch - luma(patch))).clip(0, 1)
