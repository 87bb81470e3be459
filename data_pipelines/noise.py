"""Training pairs with white Gaussian noise of a known level. Values are on a 0..1 scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from data_pipelines import patches
from data_pipelines.draws import Draws
from data_pipelines.pool import Pool


class Sample(NamedTuple):
    """One patch. A gray one has three equal channels; `level` is what the network is told."""

    clean: Array
    noisy: Array
    level: Array
    gray: Array


def to_8_bits(image: Array) -> Array:
    """What saving as an 8-bit file does."""
    return jnp.round(image.clip(0, 1) * 255) / 255


def white(draws: Draws, shape: tuple[int, ...], gray: Array) -> Array:
    """Unit noise, the same in every channel where `gray`."""
    noise = draws.normal(shape)
    return jnp.where(gray, noise[..., :1], noise)


def smooth_map(draws: Draws, size: int) -> Array:
    """A slowly varying field in 0..1, as [size, size, 1]."""
    coarse = jax.random.uniform(draws.key(), (3, 3, 1))
    return jax.image.resize(coarse, (size, size, 1), "cubic").clip(0.02, 1)


def clean_patch(draws: Draws, pool: Pool, size: int, gray_share: float) -> tuple[Array, Array]:
    """A fully augmented patch, and whether it is gray."""
    gray = draws.chance(gray_share)
    patch = patches.cut(draws, pool, size, patches.shrunk(draws))
    return patches.recolour(draws, patch, gray), gray


def paper(
    draws: Draws, pool: Pool, size: int, gray: bool, sigma: Array | float | None = None
) -> Sample:
    """CFMNet's section IV-A: one level a patch, uniform up to 75 unless `sigma` fixes it."""
    clean = patches.cut(draws, pool, size, patches.shrunk(draws))
    clean = patches.luma(clean).repeat(3, -1) if gray else clean
    level = jnp.full((size, size, 1), (draws.uniform(0, 75) if sigma is None else sigma) / 255)
    is_gray = jnp.array(gray)
    return Sample(clean, clean + level * white(draws, clean.shape, is_gray), level, is_gray)


def known(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Levels up to 80, some under a smooth map and some saved as 8 bits; part gray, or all."""
    clean, is_gray = clean_patch(draws, pool, size, 1.0 if gray else 0.4)
    level = draws.uniform(0.5, 80) / 255 * draws.sometimes(0.1, smooth_map(draws, size), 1.0)
    noisy = clean + level * white(draws, clean.shape, is_gray)
    return Sample(clean, draws.sometimes(0.2, to_8_bits(noisy), noisy), level, is_gray)
