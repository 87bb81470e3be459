"""JPEG's loss, on the device: quantised 8x8 DCT blocks of YCbCr. Images are [H, W, 3] in 0..1."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from data_pipelines.synthesis.colour import FROM_YCC, TO_YCC, mix
from data_pipelines.synthesis.draws import Draws

# ITU-T T.81, tables K.1 and K.2.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = np.full((8, 8), 99)
_CHROMA_STEPS[:4, :4] = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]

_DCT = np.cos(np.pi * np.outer(np.arange(8), np.arange(8) + 0.5) / 8).astype(np.float32) / 2
_DCT[0] /= 2**0.5


def _quantise(planes: Array, table: np.ndarray, quality: Array) -> Array:
    height, width, channels = planes.shape
    percent = jnp.where(quality < 50, 5000 / quality, 200 - 2 * quality)
    steps = jnp.floor(table * percent / 100 + 0.5).clip(1, 255) / 255
    blocks = planes.reshape(height // 8, 8, width // 8, 8, channels).transpose(0, 2, 4, 1, 3)
    basis, steps = np.kron(_DCT, _DCT), steps.reshape(1, 64)
    coefficients = jnp.dot(blocks.reshape(-1, 64), basis.T, precision="highest")
    blocks = jnp.dot(jnp.round(coefficients / steps) * steps, basis, precision="highest")
    blocks = blocks.reshape(height // 8, width // 8, channels, 8, 8)
    return blocks.transpose(0, 3, 1, 4, 2).reshape(planes.shape)


def compress(image: Array, quality: Array, subsample: Array) -> Array:
    """libjpeg's `quality`, with 4:2:0 chroma where `subsample`. Sides must divide by 16."""
    height, width, _ = image.shape
    ycc = mix(image.clip(0, 1) - 128 / 255, TO_YCC)
    half = ycc[..., 1:].reshape(height // 2, 2, width // 2, 2, 2).mean((1, 3))
    half = jax.image.resize(_quantise(half, _CHROMA_STEPS, quality), (height, width, 2), "linear")
    chroma = jnp.where(subsample, half, _quantise(ycc[..., 1:], _CHROMA_STEPS, quality))
    ycc = jnp.concatenate([_quantise(ycc[..., :1], _LUMA_STEPS, quality), chroma], -1)
    return mix(ycc, FROM_YCC) + 128 / 255


def compress_anywhere(draws: Draws, image: Array, quality: Array) -> Array:
    """`compress` for an image of any size, with the grid at a random offset."""
    height, width, _ = image.shape
    padded = jnp.pad(image, ((0, 16 + -height % 16), (0, 16 + -width % 16), (0, 0)), "symmetric")
    shift = jnp.stack([draws.uniform(0, 16), draws.uniform(0, 16)]).astype(jnp.int32)
    compressed = compress(jnp.roll(padded, shift, (0, 1)), quality, draws.chance(0.5))
    return jnp.roll(compressed, -shift, (0, 1))[:height, :width]
