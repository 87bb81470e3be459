"""The noise of a colour camera: made in a raw mosaic, and then developed."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from data_pipelines.synthesis.colour import FROM_YCC, TO_YCC, mix
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.fields import average, blur, distances, unit_variance

_GAMMA = 2.2
_GRAY_PART = np.outer(np.ones(3), [0.2, 0.65, 0.15])


def demosaic(draws: Draws, field: Array) -> Array:
    """What interpolating a Bayer mosaic makes of `field`, its first channel being the sensor's."""
    odd = np.arange(len(field)) % 2
    rows, columns = (
        (odd[:, None] + draws.index([1, 1])) % 2,
        (odd[None, :] + draws.index([1, 1])) % 2,
    )
    masks = jnp.stack([rows + columns == 0, rows + columns == 1, rows + columns == 2], -1)
    tent = jnp.asarray(np.maximum(2 - distances(field), 0))

    def interpolate(values: Array, known: Array) -> Array:
        filled = average(values * known, tent, tent) / average(1.0 * known, tent, tent)
        return jnp.where(known, values, filled)

    plain = interpolate(field, masks)
    # Better algorithms carry the detail of each sensor site into the other two colours.
    detail = (masks * (plain - blur(plain, 1.2))).sum(-1, keepdims=True)
    green = plain[..., 1:2] + draws.uniform(0, 0.7) * detail * ~masks[..., 1:2]
    return green + interpolate(field - green, masks)


def sensor_noise(draws: Draws, clean: Array, normal: Array) -> Array:
    """Shot and read noise in a raw mosaic, developed as a camera does, at unit variance."""
    saturation = draws.uniform(0.2, 1.0)
    to_rgb = (1 + saturation) * np.eye(3) - saturation * _GRAY_PART
    to_raw = (np.eye(3) + saturation * _GRAY_PART) / (1 + saturation)
    gains = jnp.stack([draws.uniform(1.3, 2.4), 1.0, draws.uniform(1.3, 2.4)]).reshape(1, 1, 3)
    toe = draws.log_uniform(0.04, 0.15)  # The tone curve's slope at black is finite.
    linear = ((clean + toe) / (1 + toe)) ** _GAMMA
    raw = mix(linear, to_raw).clip(0) / gains
    deviation = jnp.sqrt(raw + draws.log_uniform(1e-3, 3e-2)) * gains
    noise = mix(demosaic(draws, deviation * normal), to_rgb)
    noise = mix(noise * (1 + toe) / _GAMMA * linear ** (1 / _GAMMA - 1), TO_YCC)
    luma, chroma = noise[..., :1], noise[..., 1:]
    luma = blur(luma, draws.uniform(0.2, 0.8))
    luma += draws.uniform(-0.3, 1.2) * (luma - blur(luma, draws.uniform(0.8, 1.6)))
    chroma += draws.sometimes(0.75, draws.uniform(0.5, 1), 0.0) * (
        blur(chroma, draws.uniform(0.7, 3)) - chroma
    )
    return unit_variance(mix(jnp.concatenate([luma, chroma], -1), FROM_YCC))
