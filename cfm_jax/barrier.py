"""Keeps XLA from fusing an array's computation into its consumers."""

import jax.numpy as jnp
from jax import Array, lax


def materialize(x: Array) -> Array:
    """`x`, computed once and in order, and not again inside each stencil, gather or transposition.

    On CPU, XLA drops `optimization_barrier` before it fuses. It cannot fuse through a conditional.
    """

    def through_a_conditional(x: Array) -> Array:
        # With several axes, XLA could leave it transposed, and every consumer would read it slowly.
        flat = lax.cond(lax.optimization_barrier(True), lambda x: x, jnp.zeros_like, x.ravel())
        return flat.reshape(x.shape)

    return lax.platform_dependent(x, cpu=through_a_conditional, default=lax.optimization_barrier)
