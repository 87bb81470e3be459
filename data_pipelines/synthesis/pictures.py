"""Pictures large enough to show whether what looks like noise is all over them."""

import jax.numpy as jnp
from jax import Array

from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import fields, jpeg, patches, unknown
from data_pipelines.synthesis.colour import luma
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample, random_region, to_8_bits

_SCENES, _SPECIMENS = (1e-4, 1.0, 1e-4, 1e-4), (1e-4, 1e-4, 1.0, 1e-4)


def _saved(draws: Draws, clean: Array, noisy: Array, gray: Array) -> Sample:
    noisy = draws.sometimes(0.2, jpeg.compress_anywhere(draws, noisy, draws.uniform(50, 98)), noisy)
    return Sample(clean, to_8_bits(noisy), jnp.zeros_like(clean[..., :1]), gray)


def _with_noise(draws: Draws, clean: Array, gray: Array, sigma: Array) -> Sample:
    noise = fields.unit_variance(unknown.any_noise(draws, clean, gray))
    return _saved(draws, clean, clean + sigma * noise, gray)


def faint_noise_on_texture(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """A textured photo, often soft and gray, on which a blind network is most likely to err."""
    is_gray = draws.chance(1.0 if gray else 0.8)
    clean = patches.recolour(draws, patches.cut_texture(draws, pool, size, candidates=4), is_gray)
    clean = draws.sometimes(0.65, fields.blur(clean, draws.uniform(0.4, 1.4)), clean)
    clean = draws.sometimes(0.5, draws.uniform(0, 0.2) + draws.uniform(0.4, 0.8) * clean, clean)
    return _with_noise(draws, clean, is_gray, draws.log_uniform(0.7, 14) / 255)


def sand_on_photo(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Part of a photo has a texture that only the rest of it tells from noise, which is fainter."""
    is_gray = draws.chance(1.0 if gray else 0.8)
    photo = patches.recolour(draws, patches.cut_texture(draws, pool, size, candidates=2), is_gray)
    photo = fields.blur(photo, draws.uniform(0.2, 1.0))
    field = fields.smooth_map(draws, size)
    is_sand = field < jnp.quantile(field[::8, ::8], draws.uniform(0.08, 0.75))
    mask = fields.blur(1.0 * is_sand, draws.log_uniform(1, 10))
    level, ground = draws.uniform(0.25, 0.8), fields.blur(photo, draws.log_uniform(4, 30))
    ground = level + draws.uniform(0.1, 0.8) * (ground - ground.mean())
    normal, strength = draws.normal((size, size, 1)), draws.log_uniform(4, 35) / 255
    grain = fields.blur(normal, draws.uniform(0.35, 1.6), draws.log_uniform(0.7, 1.4))
    clean = (photo + mask * (ground + strength * fields.unit_variance(grain) - photo)).clip(0, 1)
    return _with_noise(draws, clean, is_gray, strength * draws.log_uniform(0.04, 0.45))


def grainy_specimen(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Correlated photon noise on a dark ground. It is real, although it is only in places."""
    clean = luma(patches.cut(draws, pool, size, draws.log_uniform(0.7, 2), _SPECIMENS))
    clean = (draws.log_uniform(0.6, 2) * clean).clip(0, 1) * jnp.ones((1, 1, 3))
    light, floor = clean ** draws.sometimes(0.2, 2.0, 1.0), draws.log_uniform(0.01, 0.4)
    variance = floor + (1 - floor) * light / (light.mean() + 1e-6)
    grain = fields.blur(
        draws.normal((size, size, 1)), draws.uniform(0.4, 1.3), draws.log_uniform(0.5, 2)
    )
    noise = draws.log_uniform(1.5, 22) / 255 * jnp.sqrt(variance) * fields.unit_variance(grain)
    clean += draws.sometimes(0.5, draws.uniform(0, 0.1), 0.0) * (1 - clean)
    return _saved(draws, clean, clean + noise, jnp.array(True))


def beside_quiet_area(draws: Draws, pool: Pool, sample: Sample, probability: float) -> Sample:
    """Sometimes puts part of a page or of a dim surround beside a picture, with far less noise."""
    size = len(sample.clean)
    scene = patches.cut(draws, pool, size, jnp.array(1.0), _SCENES)
    surround = draws.uniform() ** 2 + draws.uniform(0, 0.1) * fields.smooth_map(draws, size)
    scene = draws.sometimes(0.3, jnp.where(sample.gray, luma(scene), scene), surround).clip(0, 1)
    noise = (sample.noisy - sample.clean).std() * fields.white(draws, scene.shape, sample.gray)
    quiet = to_8_bits(scene + draws.uniform(0, 0.35) * noise)
    region = random_region(draws, size) & draws.chance(probability)
    return sample._replace(
        clean=jnp.where(region, scene, sample.clean), noisy=jnp.where(region, quiet, sample.noisy)
    )


def simulated_noise(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Any simulated noise, which now and then covers only part of the picture."""
    return beside_quiet_area(draws, pool, unknown.simulated_noise(draws, pool, size, gray), 0.15)
