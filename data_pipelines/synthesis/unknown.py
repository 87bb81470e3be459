"""Training pairs with the noise of real cameras and microscopes, whose sigma is not given.

Real noise depends on the signal, is correlated between pixels and channels, and has often been
enlarged, clipped or compressed since. Sigmas are written in 8-bit steps.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from data_pipelines.datasets import Kind
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import fields, frames, jpeg, patches
from data_pipelines.synthesis.camera import sensor_noise
from data_pipelines.synthesis.colour import luma
from data_pipelines.synthesis.detector import detector_noise
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample, add_flat_border, to_8_bits

_WHITE, _CORRELATED, _SENSOR, _DETECTOR = range(4)
# For each of those: its share, and how often it is gray, fluorescent and compressed.
_SHARES = (0.1, 0.2, 0.42, 0.28)
_GRAY = (0.4, 0.4, 0.12, 0.85)
_FLUORESCENT = (0.15, 0.25, 0.08, 0.75)
_COMPRESSED = (0.15, 0.35, 0.55, 0.03)

# Makes a patch of some size, which may have to be gray.
Maker = Callable[[Draws, Pool, int, bool], Sample]


def _scene(draws: Draws, pool: Pool, size: int, gray: Array, glowing: Array, zoom: Array) -> Array:
    """A clean patch. Real files are softer than web photos, and fluorescence is mostly dark."""
    enlarged = draws.chance(jnp.where(glowing, 0.65, 0.5))
    scale = zoom * jnp.where(enlarged, draws.log_uniform(1.0, 3.0), patches.random_scale(draws))
    shares = jnp.where(glowing, jnp.array(patches.MICROSCOPY), jnp.array(patches.EVERYDAY))
    clean = patches.recolour(draws, patches.cut(draws, pool, size, scale, shares), gray)
    glow = draws.sometimes(0.4 * (clean.mean() > 0.3), 1 - clean, clean)
    glow = (glow - draws.uniform(0, 1.2) * glow.mean()).clip(0) + draws.uniform(0, 0.15) * glow
    glow = fields.blur(glow / (glow.max() + 0.04), draws.log_uniform(0.3, 1.6))
    glow = draws.uniform(0, 0.35) ** 2 + draws.log_uniform(0.18, 1.3) * glow
    exposure = draws.sometimes(0.4, draws.log_uniform(0.2, 1.7), 1.0)
    scene = jnp.where(glowing, glow, clean * exposure)
    scene = patches.add_stars(draws, scene, jnp.where(glowing, 0.18, 0.06))
    return jnp.where(gray, luma(scene), scene)


def _signal_dependence(draws: Draws, clean: Array) -> Array:
    """A factor on sigma: none, shot noise's, a peak in the darker mid-tones, or speckle's."""
    signal = draws.sometimes(0.5, luma(clean), clean)
    floor, peak = draws.uniform(0.02, 0.4), draws.uniform(0.12, 0.5)
    hump = signal / peak * jnp.exp(1 - signal / peak)
    variances = jnp.stack([jnp.ones_like(signal), 2 * signal, hump, 3 * signal**2])
    return jnp.sqrt(floor + (1 - floor) * variances[draws.index([4, 3, 4, 1])])


def _noise(draws: Draws, clean: Array, kind: Array, gray: Array, zoom: Array) -> Array:
    size, normal = len(clean), draws.normal(clean.shape)
    usual = draws.sometimes(0.22, draws.log_uniform(15, 50), draws.log_uniform(1.2, 20))
    usual = draws.sometimes(0.5 * (kind == _SENSOR), draws.log_uniform(3, 14), usual)
    sigma = jnp.where(kind == _WHITE, draws.log_uniform(1.5, 80), usual) / 255
    sigma *= draws.sometimes(0.1, fields.smooth_map(draws, size), 1.0)
    round_grain, streaks = fields.correlated(draws, normal, gray), fields.streaks(draws, normal)
    shaped = draws.sometimes(jnp.where(gray, 0.3, 0.05), streaks, round_grain)
    shaped = jnp.where(kind == _WHITE, normal, shaped)
    shaped = jnp.where(zoom > 1, patches.resample(shaped, size, zoom), shaped)
    shaped *= _signal_dependence(draws, clean)
    noise = jnp.where(kind == _SENSOR, sensor_noise(draws, clean, normal, sigma), sigma * shaped)
    noise = jnp.where(kind == _DETECTOR, detector_noise(draws, clean, normal, gray), noise)
    blotchy = ~gray & ((kind == _CORRELATED) | (kind == _SENSOR))
    blotches = draws.sometimes(0.25 * blotchy, draws.uniform(0.05, 0.45), 0.0)
    bands = draws.sometimes(0.07, draws.log_uniform(0.1, 1.0), 0.0)
    noise += noise.std() * (
        blotches * fields.chroma_blotches(draws, normal) + bands * fields.banding(draws, size)
    )
    return draws.sometimes(0.05, 0.0, jnp.where(gray, noise[..., 1:2], noise))


def any_noise(draws: Draws, clean: Array, gray: Array) -> Array:
    """Noise of any kind and strength for `clean`, or none."""
    return _noise(draws, clean, draws.index(_SHARES), gray, jnp.array(1.0))


def simulated_noise(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """A patch with white, correlated, camera or detector noise, or none. Its sigma map is zero."""
    kind = draws.index(_SHARES)
    is_gray = draws.chance(1.0 if gray else jnp.array(_GRAY)[kind])
    zoom = draws.sometimes(0.15 * (kind <= _CORRELATED), draws.log_uniform(1.25, 3), 1.0)
    scene = _scene(draws, pool, size, is_gray, draws.chance(jnp.array(_FLUORESCENT)[kind]), zoom)
    is_stack = draws.chance(0.0 if gray else frames.SHARE / _SHARES[_DETECTOR]) & (
        kind == _DETECTOR
    )
    scene, is_gray = jnp.where(is_stack, frames.as_frames(draws, scene), scene), is_gray & ~is_stack
    clean = scene.clip(0, 1)
    noisy = clean + _noise(draws, clean, kind, is_gray, zoom)
    quality = draws.sometimes(0.2, draws.uniform(10, 60), 100 - draws.log_uniform(1.5, 40))
    saturated = noisy + scene - clean  # Far past white, a sensor shows no noise.
    compressed = jpeg.compress_anywhere(draws, saturated, quality)
    is_compressed = draws.chance(jnp.array(_COMPRESSED)[kind]) & ~is_stack
    saved = to_8_bits(jnp.where(is_compressed, compressed, saturated))
    noisy = jnp.where(is_compressed | draws.chance(0.65), saved, noisy)
    # Stretching a saved image moves its clipping away from 0 and 1, and widens its steps.
    offset = draws.uniform(-0.1, 0.2).clip(0)
    gain = draws.uniform(0.5, 1.1) / (noisy.max().clip(0) + 0.1)
    stretched = draws.chance(0.25)
    clean, noisy = (jnp.where(stretched, offset + gain * x, x) for x in (clean, noisy))
    return add_flat_border(draws, Sample(clean, noisy, jnp.zeros((size, size, 1)), is_gray), 0.05)


def textured(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Gravel, fur or foliage, with little noise or none. It is rare, and looks like noise."""
    is_gray = draws.chance(1.0 if gray else 0.5)
    clean = patches.recolour(draws, patches.cut_texture(draws, pool, size), is_gray)
    clean = draws.sometimes(0.5, (clean - clean.min()) / (jnp.ptp(clean) + 0.05), clean)
    noise = any_noise(draws, clean, is_gray)
    most = draws.sometimes(0.55, 0.0, draws.uniform(0.1, 0.6)) * clean.std()
    noisy = to_8_bits(clean + noise * jnp.minimum(1, most / (noise.std() + 1e-9)))
    return Sample(clean, noisy, jnp.zeros((size, size, 1)), is_gray)


def real_noise(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """A patch of one of the pool's noisy and clean pairs. Its sigma map is zero."""
    clean, noisy = patches.cut_pair(draws, pool, size)
    is_gray = gray | (noisy == noisy[..., :1]).all()
    clean, noisy = (jnp.where(is_gray, luma(x), x) for x in (clean, noisy))
    return Sample(clean, noisy, jnp.zeros((size, size, 1)), is_gray)


def varied_real_noise(draws: Draws, pool: Pool, size: int, gray: bool) -> Sample:
    """Pairs are few, and would be learnt by heart. So their noise is scaled, and put on photos."""
    real = real_noise(draws, pool, size, gray)
    noise = (real.noisy - real.clean) * draws.sometimes(0.7, draws.log_uniform(0.8, 2.8), 1.0)
    photo = patches.cut(draws, pool, size, draws.log_uniform(0.7, 2.0))
    photo = fields.blur(photo, draws.uniform(0.3, 1.0))
    clean = draws.sometimes(0.7 * ~real.gray, photo, real.clean)
    return real._replace(clean=clean, noisy=to_8_bits(clean + noise))


def unknown_noise(
    draws: Draws,
    pool: Pool,
    size: int,
    gray: bool,
    *,
    simulated: Maker = simulated_noise,
    real: Maker = varied_real_noise,
    real_share: float = 0.16,
) -> Sample:
    """Simulated noise, and real noise if the pool has pairs. With only pairs, only those."""
    pairs, present = pool.kinds == Kind.PAIR, pool.sizes[:, 0] > 0
    chosen = jnp.where((pairs == present).all(), 2, draws.chance(real_share * pairs.any()))
    samples = (make(draws, pool, size, gray) for make in (simulated, real, real_noise))
    return jax.tree.map(lambda *x: jnp.stack(x)[chosen], *samples)
