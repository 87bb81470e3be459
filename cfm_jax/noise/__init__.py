"""Measures an image's noise, and transforms the image so that the noise is even. Without JAX."""

from cfm_jax.noise.banding import line_offsets
from cfm_jax.noise.blocks import sample_blocks
from cfm_jax.noise.correlated import Remove, with_spectrum
from cfm_jax.noise.measure import measure
from cfm_jax.noise.model import Levels, Noise
from cfm_jax.noise.relative import fine_noise
from cfm_jax.noise.transform import Curve, Transform, choose_transform

__all__ = [
    "Curve",
    "Levels",
    "Noise",
    "Remove",
    "Transform",
    "choose_transform",
    "fine_noise",
    "line_offsets",
    "measure",
    "sample_blocks",
    "with_spectrum",
]
