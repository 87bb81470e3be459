"""Training pairs with white Gaussian noise, whose sigma the network is given."""

import jax.numpy as jnp
from jax import Array

from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import fields, frames, patches
from data_pipelines.synthesis.colour import luma
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample, add_flat_border, random_region, to_8_bits


def paper_noise(
    draws: Draws, pool: Pool, size: int, gray: bool, sigma: Array | float | None = None
) -> Sample:
    """CFMNet's section IV-A: one sigma a patch, uniform up to 75 unless `sigma` fixes it."""
    clean = patches.cut(draws, pool, size, patches.random_scale(draws))
    clean = luma(clean).repeat(3, -1) if gray else clean
    sigma_map = jnp.full((size, size, 1), (draws.uniform(0, 75) if sigma is None else sigma) / 255)
    noise = sigma_map * fields.white(draws, clean.shape, jnp.array(gray))
    return Sample(clean, clean + noise, sigma_map, jnp.array(gray))


def known_noise(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Sigma up to 80, in some patches varying across them or saved as 8 bits; part gray, or all."""
    is_stack = draws.chance(0.0 if gray else frames.SHARE)
    is_gray = draws.chance(1.0 if gray else 0.38) & ~is_stack
    is_micrograph = is_stack | draws.chance(jnp.where(is_gray, 0.25, 0.03))
    shares = jnp.where(is_micrograph, jnp.array(patches.MICROSCOPY), jnp.array(patches.EVERYDAY))
    # A microscope often samples more finely than it resolves.
    enlarged = is_micrograph & draws.chance(0.4)
    scale = jnp.where(enlarged, draws.log_uniform(1.0, 2.5), patches.random_scale(draws))
    clean = patches.cut(draws, pool, size, scale, shares)
    clean = patches.recolour(draws, patches.add_stars(draws, clean, 0.025).clip(0, 1), is_gray)
    clean = jnp.where(is_stack, frames.as_frames(draws, clean), clean)
    step = jnp.where(random_region(draws, size), draws.uniform(0.1, 1), 1.0)
    shape = draws.sometimes(0.1, fields.smooth_map(draws, size), draws.sometimes(0.03, step, 1.0))
    sigma_map = draws.uniform(0.5, 80) / 255 * shape
    noisy = clean + sigma_map * fields.white(draws, clean.shape, is_gray)
    sample = Sample(clean, draws.sometimes(0.15, to_8_bits(noisy), noisy), sigma_map, is_gray)
    return add_flat_border(draws, sample, 0.02)
