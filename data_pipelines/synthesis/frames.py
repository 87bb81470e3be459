"""Three neighbouring planes of a gray stack as one patch's channels, as inference passes them."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from data_pipelines.synthesis import fields
from data_pipelines.synthesis.draws import Draws

SHARE = 0.08  # Of all training patches.


def _smooth_field(draws: Draws, size: int, channels: int) -> Array:
    """Unit noise that varies over the whole patch, or over about 12 pixels."""
    wide, narrow = (
        jax.image.resize(draws.normal((side, side, channels)), (size, size, channels), "cubic")
        for side in (2, size // 12 + 2)
    )
    return wide + draws.uniform(0, 1.5) * narrow


def as_frames(draws: Draws, patch: Array) -> Array:
    """The patch's brightness at three moments, or at three depths."""
    size, times = len(patch), jnp.array([-1.0, 0.0, 1.0])
    field, gray = _smooth_field(draws, size, 5), patch.mean(-1)
    speed, jitter = draws.log_uniform(0.05, 1.5), draws.uniform(0, 0.6)
    motions = [speed * (t * field[..., :2] + jitter * abs(t) * field[..., 2:4]) for t in (-1, 0, 1)]
    grid = jnp.mgrid[:size, :size]
    moved = jnp.stack(
        [map_coordinates(gray, list(grid + jnp.moveaxis(x, -1, 0)), 1, "mirror") for x in motions],
        -1,
    )
    # Each place is in focus at its own depth, and fades and blurs away from it.
    depth = field[..., 4:] - draws.uniform(0.3, 1.0) * times.reshape(1, 1, 3)
    focus, floor = jnp.exp(-0.5 * depth**2), gray.min()
    haze = draws.uniform(0, 1) * (fields.blur(moved, draws.uniform(1, 4)) - floor)
    sections = floor + focus * (moved - floor) + (1 - focus) * haze
    return draws.sometimes(0.45, sections, moved)
