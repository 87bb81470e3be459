"""Random fields, and the blurs that shape them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from data_pipelines.synthesis.colour import FROM_YCC, mix
from data_pipelines.synthesis.draws import Draws


def distances(image: Array) -> np.ndarray:
    """How far each row of a square image is from each other row."""
    return np.abs(np.subtract.outer(*[np.arange(len(image), dtype=np.float32)] * 2))


def average(image: Array, rows: Array, columns: Array) -> Array:
    """Applies a matrix of weights along each axis, normalised so that a flat image stays flat."""
    rows, columns = (weights / weights.sum(1, keepdims=True) for weights in (rows, columns))
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, columns, precision="highest")


def blur(image: Array, sigma: Array | float, aspect: Array | float = 1.0) -> Array:
    """A Gaussian blur of `sigma` pixels down, and `aspect` times that across."""
    rows, columns = (jnp.exp(-0.5 * (distances(image) / s) ** 2) for s in (sigma, sigma * aspect))
    return average(image, rows, columns)


def unit_variance(field: Array) -> Array:
    """`field` over its root mean square."""
    return field * jax.lax.rsqrt(jnp.mean(field**2) + 1e-20)


def white(draws: Draws, shape: tuple[int, ...], gray: Array) -> Array:
    """Unit Gaussian noise, the same in every channel where `gray`."""
    noise = draws.normal(shape)
    return jnp.where(gray, noise[..., :1], noise)


def smooth_map(draws: Draws, size: int) -> Array:
    """A slowly varying field in 0..1, as [size, size, 1]."""
    coarse = jax.random.uniform(draws.key(), (3, 3, 1))
    return jax.image.resize(coarse, (size, size, 1), "cubic").clip(0.02, 1)


def correlated(draws: Draws, normal: Array, gray: Array) -> Array:
    """Unit noise with luma and chroma blurred apart, over a weaker and coarser layer."""
    width = draws.sometimes(0.12, draws.uniform(1.1, 2.2), draws.uniform(0.3, 1.1))
    luma = unit_variance(blur(normal[..., :1], width, draws.log_uniform(0.8, 1.25)))
    chroma = unit_variance(blur(normal[..., 1:], width + draws.uniform(0, 2)))
    coarse = unit_variance(blur(normal.swapaxes(0, 1)[::-1], draws.uniform(1.5, 4)))
    ycc = jnp.concatenate([luma, chroma], -1) + draws.uniform(0, 0.55) ** 2 * coarse
    colour = jnp.where(gray, 0.0, draws.log_uniform(0.15, 1.1))
    strengths = jnp.stack([1.0, colour * draws.uniform(0.8, 1.3), colour * draws.uniform(0.7, 1.2)])
    return unit_variance(mix(ycc, FROM_YCC * strengths[None, :]))


def streaks(draws: Draws, normal: Array) -> Array:
    """Unit noise smeared along rows, or less often along columns, as a slow amplifier leaves."""
    down, across = draws.uniform(0.2, 0.6), draws.log_uniform(0.9, 3.5)
    smeared = unit_variance(blur(normal, down, across / down))
    smeared = unit_variance(smeared + draws.uniform(0, 0.7) ** 2 * normal[::-1])
    return draws.sometimes(0.75, smeared, smeared.swapaxes(0, 1))


def chroma_blotches(draws: Draws, normal: Array) -> Array:
    """Unit noise in colour alone, in blotches of 6 to 20 pixels."""
    blotches = blur(normal[::-1, ::-1, 1:], draws.log_uniform(2.5, 8))
    return unit_variance(mix(blotches, FROM_YCC[:, 1:]))


def banding(draws: Draws, size: int) -> Array:
    """Unit offsets of whole rows, or less often of columns, as a sensor's readout leaves."""
    offsets = white(draws, (size, 1, 3), draws.chance(0.7))
    rows = jnp.broadcast_to(offsets, (size, size, 3))
    return draws.sometimes(0.7, rows, rows.swapaxes(0, 1))
