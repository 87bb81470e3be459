"""What the confidence network sees. Training and inference both come through here."""

import jax.numpy as jnp
from jax import Array

from cfm_jax.fusion import Filter
from cfm_jax.models import ConfidenceConfig

_CCID_BLUR = 2.0


def network_inputs(
    config: ConfidenceConfig, noisy: Array, deep: Array, sigma: Array, sigma_map: Array
) -> tuple[Array, ...]:
    """The arguments of `ConfidenceNet` for one image, from planes on the 0..1 scale.

    Args:
        sigma: The noise's mean standard deviation, which sets the reliable image's blur.
        sigma_map: What the denoiser was given, or zero if its result does not depend on that.

    Returns:
        The noisy, reliable and deep images and the sigma map, as [height, width, channels].
    """
    reliable = Filter(strength=None if config.compact else _CCID_BLUR)(noisy, sigma)
    return tuple(jnp.moveaxis(x, 0, -1) for x in (noisy, reliable, deep, sigma_map))
