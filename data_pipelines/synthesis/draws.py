"""Random draws inside a jitted function, without threading keys by hand."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

_SCALARS = 192


class Draws:
    """Each call gives fresh values. The scalars come from one draw, which compiles far faster."""

    def __init__(self, key: Array) -> None:
        self._key, self._fields = key, 0
        self._scalars = iter(jax.random.uniform(self.key(), (_SCALARS,)))

    def key(self) -> Array:
        """A key that nothing has used."""
        self._fields += 1
        return jax.random.fold_in(self._key, self._fields)

    def uniform(self, low: float | Array = 0.0, high: float | Array = 1.0) -> Array:
        """A scalar in [low, high)."""
        return low + (high - low) * next(self._scalars)

    def log_uniform(self, low: float, high: float) -> Array:
        """A scalar whose logarithm is uniform."""
        return low * (high / low) ** self.uniform()

    def chance(self, probability: float | Array) -> Array:
        """True with this probability."""
        return self.uniform() < probability

    def sometimes(
        self, probability: float | Array, value: Array | float, otherwise: Array | float
    ) -> Array:
        """`value` with this probability."""
        return jnp.where(self.chance(probability), value, otherwise)

    def index(self, weights: Sequence[float] | Array) -> Array:
        """An index into `weights`, each as likely as its weight."""
        total = jnp.cumsum(jnp.asarray(weights, jnp.float32))
        return jnp.sum(total[:-1] <= self.uniform(0.0, total[-1]))

    def normal(self, shape: tuple[int, ...]) -> Array:
        """A standard normal field."""
        return jax.random.normal(self.key(), shape)
