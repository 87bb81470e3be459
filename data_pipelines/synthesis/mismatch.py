"""Noise that a denoiser does not expect, so that a confidence network sees it fail."""

import jax
import jax.numpy as jnp

from data_pipelines.synthesis import fields, jpeg
from data_pipelines.synthesis.detector import photon_counts
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample, to_8_bits


def replace_noise(draws: Draws, sample: Sample, share: float) -> Sample:
    """In a `share` of patches, has Poisson, correlated, impulse or JPEG noise in place of white.

    The sigma map is then the new noise's true deviation.
    """
    gray, shape = sample.gray, sample.clean.shape
    sigma, normal = draws.log_uniform(4, 50) / 255, draws.normal(shape)
    white = jnp.where(gray, normal[..., :1], normal)
    # Photon noise matters most in scenes that are dim and soft.
    dim = fields.blur(sample.clean, draws.uniform(0.3, 1.5)) ** 2 * draws.uniform(0.2, 1)
    kind = draws.index([4, 3, 1, 2])
    clean = jnp.where((kind == 0) & draws.chance(0.5), dim, sample.clean)
    step = sigma**2 / (clean.mean() + 0.05)
    hit = jax.scipy.special.ndtr(white[::-1]) < draws.log_uniform(0.002, 0.08)
    kinds = [
        photon_counts(clean / step, white) * step,
        clean + 0.6 * sigma * fields.correlated(draws, normal, gray),
        jnp.where(hit, white > 0, clean + 0.3 * sigma * white),
        jpeg.compress_anywhere(draws, clean + sigma * white, draws.uniform(30, 95)),
    ]
    noisy = jnp.stack(kinds)[kind]
    noisy = draws.sometimes(0.5, to_8_bits(noisy), noisy)
    changed = Sample(clean, noisy, jnp.full_like(sample.sigma_map, jnp.std(noisy - clean)), gray)
    chosen = draws.chance(share)
    return jax.tree.map(lambda new, old: jnp.where(chosen, new, old), changed, sample)


def misstate_sigma(draws: Draws, sample: Sample) -> Sample:
    """Gives two patches in five a sigma map that is up to three times too low or too high."""
    factor = draws.sometimes(0.4, draws.log_uniform(1 / 3, 3), 1.0)
    return sample._replace(sigma_map=jnp.minimum(sample.sigma_map * factor, 100 / 255))
