"""One training pair, and what any kind of noise may have done to it afterwards."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from data_pipelines.synthesis.draws import Draws


class Sample(NamedTuple):
    """A clean patch, its noisy twin and the network's sigma map. Gray has three equal channels."""

    clean: Array
    noisy: Array
    sigma_map: Array
    gray: Array


def to_8_bits(image: Array) -> Array:
    """What saving as an 8-bit file does."""
    return jnp.round(image.clip(0, 1) * 255) / 255


def random_region(draws: Draws, size: int) -> Array:
    """The outside of a disc, or one side of a horizontal or vertical line, as [size, size, 1]."""
    rows, columns = jnp.mgrid[:size, :size][..., None] / size - 0.5
    angle, radius = draws.uniform(0, 2 * jnp.pi), draws.log_uniform(0.3, 4)
    shift = radius - draws.uniform(-0.1, 0.45)
    outside = jnp.hypot(rows - shift * jnp.sin(angle), columns - shift * jnp.cos(angle)) > radius
    side = draws.sometimes(0.5, rows, columns) * draws.sometimes(0.5, 1.0, -1.0)
    return draws.sometimes(0.5, outside, side > draws.uniform(0, 0.47))


def add_flat_border(draws: Draws, sample: Sample, probability: float) -> Sample:
    """Sometimes paints part of the patch in one gray without noise, as a frame or a mask does."""
    border = random_region(draws, len(sample.clean)) & draws.chance(probability)
    value = draws.sometimes(0.3, to_8_bits(draws.uniform()), draws.sometimes(0.7, 0.0, 1.0))
    return sample._replace(
        clean=jnp.where(border, value, sample.clean), noisy=jnp.where(border, value, sample.noisy)
    )
