"""What a network learns: how its patches are drawn, and what counts as an error."""

from collections.abc import Callable
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import models
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample

# A network with its variables bound.
Network = Callable[..., Any]
# Makes one patch.
Sampler = Callable[[Draws, Pool], Sample]


class Task(Protocol):
    """The part of training that differs between models."""

    @property
    def frozen(self) -> models.Variables:
        """Arrays that the task uses and does not train. They come back to it as an argument."""

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        """How the patches of a batch of `size` are made, and how many in each way."""

    def prepare(self, frozen: models.Variables, batch: Sample) -> Any:
        """The work on a batch that needs no gradient."""

    def loss(self, network: Network, batch: Any) -> Array:
        """The scalar to minimise."""

    def report(self, network: Network, batch: Any) -> tuple[dict[str, Array], list[Array]]:
        """For held-out patches: arrays of figures, and batches of pictures to show."""

    def conclude(self, held_out: dict[str, np.ndarray]) -> dict[str, float]:
        """From all those arrays, the figures to log."""


def keep_gray(deep: Array, batch: Sample) -> Array:
    """Averages the three channels that a colour network gives for a gray patch."""
    return jnp.where(batch.gray.reshape(-1, 1, 1, 1), deep.mean(-1, keepdims=True), deep)


def denoised(network: Network, batch: Sample, channels: int) -> Array:
    """What a network that takes `channels` makes of the noisy patches."""
    return keep_gray(network(batch.noisy[..., :channels], batch.sigma_map), batch)
