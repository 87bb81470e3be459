"""How confidence turns one fusion weight into a weight for each place (CCID's Eq. 8)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

THRESHOLD = 0.8
_FADE_FROM = 0.8


def guided_weight(weight: Array, confidence: ArrayLike) -> Array:
    """`w * (1 + fade * (c - t))`.

    As printed, Eq. 8 has no `fade`, and misses 1 where confidence is low. Here `fade` is 1 up to
    a weight of 0.8 and falls to 0 at 1, which also keeps the result within 0..1 and rising in `w`.
    """
    fade = jnp.minimum((1 - weight) / (1 - _FADE_FROM), 1)
    return (weight * (1 + fade * (confidence - THRESHOLD))).clip(0, 1)
