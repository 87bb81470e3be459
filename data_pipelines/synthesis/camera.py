"""The noise of a colour camera: made in a raw mosaic, and then developed."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from data_pipelines.synthesis.colour import FROM_YCC, TO_YCC, mix
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.fields import average, blur, distances, unit_variance

_GAMMA = 2.2
_GRAY_PART = np.outer(np.ones(3), [0.2, 0.65, 0.15])


def _green_along_edges(mosaic: Array, scene: Array | float) -> Array:
    """Green at the red and blue sites, from the smoother direction (Hamilton and Adams, 1997).

    The noise sways that choice, which draws it out into short lines.
    """
    estimates, changes = [], []
    for axis in (0, 1):
        near, far = (
            jnp.roll(mosaic, step, axis) + jnp.roll(mosaic, -step, axis) for step in (1, 2)
        )
        estimates.append(near / 2 + mosaic / 2 - far / 4)
        seen = mosaic + scene
        slope = jnp.roll(seen, 1, axis) - jnp.roll(seen, -1, axis)
        bend = 2 * seen - jnp.roll(seen, 2, axis) - jnp.roll(seen, -2, axis)
        changes.append(abs(slope) + abs(bend))
    return jnp.where(changes[0] < changes[1], estimates[0], estimates[1])


def demosaic(draws: Draws, field: Array, scene: Array | float = 0.0) -> Array:
    """What interpolating a Bayer mosaic makes of the noise `field`, which lies on `scene`."""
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
    directed = _green_along_edges((field * masks).sum(-1, keepdims=True), scene)
    green = jnp.where(masks[..., 1:2] | draws.chance(0.45), green, directed)
    return green + interpolate(field - green, masks)


def reduce_noise(draws: Draws, noise: Array, scene: Array) -> Array:
    """What a camera's edge-preserving filter leaves of unit `noise` on `scene`, in one channel.

    Plain areas keep specks and coarse grain, and edges keep nearly all of their noise.
    """
    size, reach = len(noise), 2
    steps = np.array(list(itertools.product(range(2 * reach + 1), repeat=2)))
    seen = blur(scene + noise, draws.uniform(0.2, 0.8))
    padded = jnp.pad(jnp.stack([noise, seen]), [(0, 0), *[(reach, reach)] * 2, (0, 0)], "reflect")
    others = jnp.stack([padded[:, i : i + size, j : j + size] for i, j in steps], 1)
    away = np.square(steps - reach).sum(1).reshape(-1, 1, 1, 1) / draws.uniform(1, 3) ** 2
    unlike = (others[1] - seen[None]) ** 2 / draws.log_uniform(0.5, 2.5) ** 2
    weights = jnp.exp(-(away + unlike) / 2)
    smooth = (weights * others[0]).sum(0) / weights.sum(0)
    return noise + draws.uniform(0.4, 1) * (smooth - noise)


def sensor_noise(draws: Draws, clean: Array, normal: Array, sigma: Array) -> Array:
    """Shot and read noise in a raw mosaic, developed as a camera does, of strength `sigma`."""
    saturation = draws.uniform(0.2, 1.0)
    to_rgb = (1 + saturation) * np.eye(3) - saturation * _GRAY_PART
    to_raw = (np.eye(3) + saturation * _GRAY_PART) / (1 + saturation)
    gains = jnp.stack([draws.uniform(1.3, 2.4), 1.0, draws.uniform(1.3, 2.4)]).reshape(1, 1, 3)
    toe = draws.log_uniform(0.04, 0.15)  # The tone curve's slope at black is finite.
    linear = ((clean + toe) / (1 + toe)) ** _GAMMA
    raw = mix(linear, to_raw).clip(0) / gains
    deviation = jnp.sqrt(raw + draws.log_uniform(1e-3, 3e-2)) * gains
    scene = clean[..., 1:2] / sigma * draws.uniform(0.4, 1)  # In units of the unfiltered noise.
    noise = mix(demosaic(draws, unit_variance(deviation * normal), scene), to_rgb)
    noise = mix(noise * (1 + toe) / _GAMMA * linear ** (1 / _GAMMA - 1), TO_YCC)
    luma, chroma = jnp.split(noise / noise[..., 0].std(), [1], -1)
    luma = blur(luma, draws.uniform(0.2, 0.7))
    luma = draws.sometimes(0.6, reduce_noise(draws, luma, scene), luma)
    luma += draws.uniform(-0.3, 1.2) * (luma - blur(luma, draws.uniform(0.8, 1.6)))
    chroma += draws.sometimes(0.75, draws.uniform(0.5, 1), 0.0) * (
        blur(chroma, draws.uniform(0.7, 3)) - chroma
    )
    # Cameras remove colour noise far more than luma's, so it may be no sign that there is noise.
    balance = jnp.stack([draws.log_uniform(0.55, 1.1), 1.0]).reshape(1, 1, 2)
    luma, chroma = unit_variance(luma), draws.log_uniform(0.14, 1) * unit_variance(balance * chroma)
    return sigma * unit_variance(mix(jnp.concatenate([luma, chroma], -1), FROM_YCC))
