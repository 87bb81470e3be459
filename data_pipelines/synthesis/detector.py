"""The noise of a microscope's detector, which counts photons."""

import jax
import jax.numpy as jnp
from jax import Array

from data_pipelines.synthesis.camera import demosaic
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.fields import blur


def photon_counts(mean: Array, normal: Array) -> Array:
    """Poisson counts from unit normal noise: exact for small means, Cornish-Fisher above 6."""
    quantile = jax.scipy.special.ndtr(normal)
    term = total = jnp.exp(-mean)
    exact = jnp.zeros_like(mean)
    for k in range(1, 20):
        exact += quantile > total
        term = term * mean / k
        total = total + term
    approximate = jnp.round(mean + jnp.sqrt(mean) * normal + (normal**2 - 1) / 6).clip(0)
    return jnp.where(mean < 6, exact, approximate)


def detector_noise(draws: Draws, clean: Array, normal: Array, gray: Array) -> Array:
    """Shot noise above a dark level, from 3 to 1,700 photons at full scale, and read noise."""
    photon = draws.sometimes(0.2, draws.log_uniform(20, 90), draws.log_uniform(0.15, 25)) / 255
    expected = (clean - draws.sometimes(0.5, draws.uniform(0, clean.min()), 0.0)) / photon
    counts = photon_counts(expected, normal)
    # A photomultiplier's gain varies from one photon to the next, and is never negative.
    excess = draws.sometimes(0.5, draws.uniform(0, 0.9), 0.0) ** 2
    log_variance = jnp.log1p(excess / jnp.maximum(counts, 1))
    counts *= jnp.exp(jnp.sqrt(log_variance) * draws.normal(clean.shape) - log_variance / 2)
    read = draws.sometimes(0.85, draws.log_uniform(0.3, 8), 0.0) / 255 * draws.normal(clean.shape)
    cross_talk = draws.sometimes(0.35, draws.uniform(0.3, 0.55), 0.1)
    # A scanning microscope smears a photon's pulse along the line only.
    down = cross_talk * draws.sometimes(0.5, 1.0, 0.3)
    across = cross_talk * draws.uniform(1, 1.6)
    noise = (counts - expected) * photon + read
    # A wide-field microscope often has a colour camera, of which any one channel may be kept.
    from_mosaic = jnp.roll(demosaic(draws, noise), draws.index([1, 1, 1]), -1)
    return draws.sometimes(0.25 * gray, from_mosaic, blur(noise, down, across / down))
