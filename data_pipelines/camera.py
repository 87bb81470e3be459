"""Training pairs with the noise of real cameras and microscopes, for networks told no level.

Real noise depends on the signal, is correlated between pixels and channels, and has often been
through JPEG. Patches are [size, size, 3] on a 0..1 scale, and levels are written in 8-bit steps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from data_pipelines import jpeg, noise, patches
from data_pipelines.draws import Draws
from data_pipelines.noise import Sample
from data_pipelines.pool import Pool

_GAMMA = 2.2


def _filter(image: Array, rows: Array, columns: Array) -> Array:
    """Applies a weight for each distance along each axis, keeping a flat image flat."""

    def matrix(weights: Array) -> Array:
        return weights / weights.sum(1, keepdims=True)

    return jnp.einsum("ih,hwc,jw->ijc", matrix(rows), image, matrix(columns), precision="highest")


def _distances(image: Array) -> np.ndarray:
    return np.abs(np.subtract.outer(*[np.arange(len(image), dtype=np.float32)] * 2))


def blur(image: Array, sigma: Array | float, aspect: Array | float = 1.0) -> Array:
    """A Gaussian blur of `sigma` pixels down, and `aspect` times that across."""
    rows, columns = (jnp.exp(-0.5 * (_distances(image) / s) ** 2) for s in (sigma, sigma * aspect))
    return _filter(image, rows, columns)


def _unit(field: Array) -> Array:
    return field * jax.lax.rsqrt(jnp.mean(field**2) + 1e-20)


def correlated(draws: Draws, unit: Array, gray: Array) -> Array:
    """Unit noise with luma and chroma blurred apart, over a weaker and coarser layer."""
    width = draws.uniform(0.3, 1.1)
    luma = _unit(blur(unit[..., :1], width, draws.log_uniform(0.8, 1.25)))
    chroma = _unit(blur(unit[..., 1:], width + draws.uniform(0, 2)))
    coarse = _unit(blur(unit.swapaxes(0, 1)[::-1], draws.uniform(1.5, 4)))
    ycc = jnp.concatenate([luma, chroma], -1) + draws.uniform(0, 0.55) ** 2 * coarse
    colour = jnp.where(gray, 0.0, draws.log_uniform(0.15, 1.1))
    strengths = jnp.stack([1.0, colour * draws.uniform(0.8, 1.3), colour * draws.uniform(0.7, 1.2)])
    return _unit(jpeg.mix(ycc, jpeg.FROM_YCC * strengths[None, :]))


def _signal_dependence(draws: Draws, clean: Array) -> Array:
    """A factor on the level: flat, rising with the signal, or peaking in the darker mid-tones."""
    signal = draws.sometimes(0.5, patches.luma(clean), clean)
    floor, peak = draws.uniform(0.02, 0.4), draws.uniform(0.12, 0.5)
    hump = signal / peak * jnp.exp(1 - signal / peak)
    variances = jnp.stack([jnp.ones_like(signal), 2 * signal, hump])
    return jnp.sqrt(floor + (1 - floor) * variances[draws.index([1, 1, 2])])


def _demosaic(draws: Draws, field: Array) -> Array:
    """What interpolating a Bayer mosaic makes of `field`, its first channel being the sensor's."""
    odd = np.arange(len(field)) % 2
    rows, columns = (
        (odd[:, None] + draws.index([1, 1])) % 2,
        (odd[None, :] + draws.index([1, 1])) % 2,
    )
    masks = jnp.stack([rows + columns == 0, rows + columns == 1, rows + columns == 2], -1)
    tent = jnp.asarray(np.maximum(2 - _distances(field), 0))

    def interpolate(values: Array, known: Array) -> Array:
        filled = _filter(values * known, tent, tent) / _filter(1.0 * known, tent, tent)
        return jnp.where(known, values, filled)

    plain = interpolate(field, masks)
    # Better algorithms carry the detail of each sensor site into the other two colours.
    detail = (masks * (plain - blur(plain, 1.2))).sum(-1, keepdims=True)
    green = plain[..., 1:2] + draws.uniform(0, 0.7) * detail * ~masks[..., 1:2]
    return green + interpolate(field - green, masks)


def _sensor(draws: Draws, clean: Array, unit: Array) -> Array:
    """Shot and read noise in a raw mosaic, developed and tidied as a camera does."""
    saturation = draws.uniform(0.2, 1.0)
    to_rgb = (1 + saturation) * np.eye(3) - saturation * np.outer(np.ones(3), [0.2, 0.65, 0.15])
    gains = jnp.stack([draws.uniform(1.3, 2.4), 1.0, draws.uniform(1.3, 2.4)]).reshape(1, 1, 3)
    toe = draws.log_uniform(0.04, 0.15)  # The tone curve's slope at black is finite.
    linear = ((clean + toe) / (1 + toe)) ** _GAMMA
    raw = jpeg.mix(linear, jnp.linalg.inv(to_rgb)).clip(0) / gains
    deviation = jnp.sqrt(raw + draws.log_uniform(1e-3, 3e-2)) * gains
    grain = jpeg.mix(_demosaic(draws, deviation * unit), to_rgb)
    grain = jpeg.mix(grain * (1 + toe) / _GAMMA * linear ** (1 / _GAMMA - 1), jpeg.TO_YCC)
    luma, chroma = grain[..., :1], grain[..., 1:]
    luma = blur(luma, draws.uniform(0.2, 0.8))
    luma += draws.uniform(-0.3, 1.2) * (luma - blur(luma, draws.uniform(0.8, 1.6)))
    chroma += draws.sometimes(0.75, draws.uniform(0.5, 1), 0.0) * (
        blur(chroma, draws.uniform(0.7, 3)) - chroma
    )
    return _unit(jpeg.mix(jnp.concatenate([luma, chroma], -1), jpeg.FROM_YCC))


def photon_counts(mean: Array, unit: Array) -> Array:
    """Poisson counts from unit normal noise: exact for small means, Cornish-Fisher above 6."""
    quantile = jax.scipy.special.ndtr(unit)
    term = total = jnp.exp(-mean)
    exact = jnp.zeros_like(mean)
    for k in range(1, 20):
        exact += quantile > total
        term = term * mean / k
        total = total + term
    approximate = jnp.round(mean + jnp.sqrt(mean) * unit + (unit**2 - 1) / 6).clip(0)
    return jnp.where(mean < 6, exact, approximate)


def _detector(draws: Draws, clean: Array, unit: Array, read: Array) -> Array:
    """The noise of counted photons, above a dark level, with read noise and a little cross-talk."""
    step = draws.log_uniform(0.15, 25) / 255
    signal = (clean - draws.sometimes(0.5, draws.uniform(0, clean.min()), 0.0)) / step
    counts = photon_counts(signal, unit)
    # A photomultiplier's gain varies from one photon to the next.
    spread = draws.sometimes(0.5, draws.uniform(0, 0.6), 0.0) ** 2 * counts * step**2
    floor = draws.log_uniform(0.3, 8) / 255
    grain = (counts - signal) * step + jnp.sqrt(spread + floor**2) * read
    cross_talk = draws.sometimes(0.35, draws.uniform(0.3, 0.55), 0.1)
    return blur(grain, cross_talk * draws.sometimes(0.5, 1.0, 0.3), draws.uniform(1, 2))


def _scene(draws: Draws, pool: Pool, size: int, gray: Array, glowing: Array) -> Array:
    """A clean patch. Real files are softer than web photos, and fluorescence is mostly dark."""
    enlarged = draws.chance(jnp.where(glowing, 0.8, 0.55))
    scale = jnp.where(enlarged, draws.log_uniform(1.0, 3.0), patches.shrunk(draws))
    clean = patches.recolour(draws, patches.cut(draws, pool, size, scale), gray)
    glow = draws.sometimes(0.4, 1 - clean, clean)
    glow = (glow - draws.uniform(0, 1.2) * glow.mean()).clip(0) + draws.uniform(0, 0.15) * glow
    glow = blur(glow / (glow.max() + 0.1), draws.uniform(0.3, 1.6))
    glow = draws.uniform(0, 0.25) ** 2 + draws.log_uniform(0.12, 1.1) * glow
    dimmed = clean * draws.sometimes(0.3, draws.uniform(0.25, 1), 1.0)
    return jnp.where(glowing, glow, dimmed).clip(0, 1)


def camera(draws: Draws, pool: Pool, size: int, gray: bool, level: float) -> Sample:
    """A patch with one of four kinds of noise. The network is told the constant `level`."""
    kind = draws.index([0.1, 0.27, 0.33, 0.3])
    is_white, _, is_sensor, is_detector = (kind == i for i in range(4))
    is_gray = draws.chance(1.0 if gray else jnp.array([0.4, 0.15, 0.05, 0.88])[kind])
    clean = _scene(draws, pool, size, is_gray, is_detector & draws.chance(0.75))
    unit = draws.normal(clean.shape)
    sigma = jnp.where(is_white, draws.log_uniform(1.5, 60), draws.log_uniform(1.5, 22)) / 255
    sigma *= draws.sometimes(0.1, noise.smooth_map(draws, size), 1.0)
    shaped = jnp.where(is_white, unit, correlated(draws, unit, is_gray))
    shaped *= _signal_dependence(draws, clean)
    grain = sigma * jnp.where(is_sensor, _sensor(draws, clean, unit), shaped)
    grain = jnp.where(is_detector, _detector(draws, clean, unit, draws.normal(clean.shape)), grain)
    noisy = clean + draws.sometimes(0.03, 0.0, jnp.where(is_gray, grain[..., 1:2], grain))
    compressed = jpeg.compress_anywhere(draws, noisy, 100 - draws.log_uniform(1.5, 40))
    noisy = draws.sometimes(jnp.array([0.15, 0.45, 0.6, 0.03])[kind], compressed, noisy)
    noisy = draws.sometimes(0.85, noise.to_8_bits(noisy), noisy)
    return Sample(clean, noisy, jnp.full((size, size, 1), level), is_gray)
