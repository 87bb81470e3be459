"""Denoises neighbouring planes together. NumPy only; the network comes in as a function.

Planes are float32 [frames, channels, height, width] on the networks' 0..1 scale.
"""

from cfm_jax.stacks.joint import Joint, denoise_jointly, find_repeats, predicted_gain
from cfm_jax.stacks.level import NoiseLevel

__all__ = ["Joint", "NoiseLevel", "denoise_jointly", "find_repeats", "predicted_gain"]
