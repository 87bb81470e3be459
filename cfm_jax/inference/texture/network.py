"""A small network, which sees all of a picture's cells of 16x16 pixels at once."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from cfm_jax import checkpoints
from cfm_jax.inference.texture.evidence import Evidence, cell_means

WEIGHTS = checkpoints.SHIPPED / "texture.npz"
# The first features are the brightness and `colour`. The rest are logarithms of powers.
FIRST_POWER = 2

_FAINTEST = 1e-3  # A power, over that of the measured noise.
# Over these shares the network's answer fades in. Less would only leave faint patches of noise.
_UNSURE = 0.25, 0.45
_BLUR = 1.5  # In cells.
_BRIGHTNESSES = np.linspace(-1.5, 1.5, 6, dtype=np.float32)  # Black is -1.5, and white 1.5.


def cell_features(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The network's input as [rows, columns, features], and which cells show the picture."""
    blocks = evidence.blocks
    counted, light = cell_means(blocks.seen) > 0.9, cell_means(blocks.light)
    powers = np.stack([cell_means(x) for x in (blocks.removed, *blocks.powers)])
    powers /= np.float32(evidence.sigma**2)
    blur = functools.partial(scipy.ndimage.gaussian_filter, sigma=_BLUR, axes=(-2, -1))
    around = blur(powers * counted) / (blur(counted.astype(np.float32)) + 1e-3)
    logarithms = np.log(np.concatenate([powers, around]).clip(0, 1e6) + _FAINTEST) / 2
    colour = np.full_like(light, evidence.colour)
    return np.stack([3 * light.clip(0, 1) - 1.5, colour, *logarithms], -1), counted


def run(weights: Mapping[str, Any], features: Any, counted: Any) -> Any:
    """Each cell's share of texture, from [cells, features], as NumPy or JAX arrays."""
    xp, votes = features.__array_namespace__(), counted[:, None].astype(features.dtype)

    def layer(name: str, inputs: Any) -> Any:
        return inputs @ weights[name][:-1] + weights[name][-1:]

    own = xp.maximum(layer("own", features), 0)
    summary = xp.maximum(layer("summary", own), 0)
    everywhere = votes.T @ summary / (votes.sum() + 1)
    # Noise depends on brightness, so cells that are as bright are averaged apart too.
    nearness = xp.maximum(1 - abs(features[:, :1] - _BRIGHTNESSES[None]) / 0.6, 0)
    groups = (nearness * votes).T
    alike = nearness @ (groups @ summary / (groups.sum(1, keepdims=True) + 2))
    mixed = layer("mixed", own) + layer("everywhere", everywhere) + layer("alike", alike)
    return (1 + xp.tanh(layer("share", xp.maximum(mixed, 0))[:, 0])) / 2


@functools.cache
def _shipped_weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        return dict(stored)


def shares(evidence: Evidence) -> np.ndarray:
    """For each block, the share of what was removed that is texture."""
    features, counted = cell_features(evidence)
    cells = run(_shipped_weights(), features.reshape(counted.size, -1), counted.ravel())
    cells *= np.interp(cells, _UNSURE, [0, 1])
    blocks: np.ndarray = (cells.reshape(counted.shape) * counted).repeat(2, 0).repeat(2, 1)
    return blocks[*map(slice, evidence.blocks.seen.shape)]
