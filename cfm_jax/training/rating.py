"""The task of a confidence network: to predict the error that a denoiser makes in each block."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.confidence.calibration import COVERAGE
from cfm_jax.confidence.inputs import network_inputs
from cfm_jax.models.confidence import block_error, confidence_of
from cfm_jax.training.task import Network, Sampler, keep_gray
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import mismatch
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.known import known_noise, paper_noise
from data_pipelines.synthesis.sample import Sample
from data_pipelines.synthesis.unknown import (
    Maker,
    real_noise,
    simulated_noise,
    textured,
    unknown_noise,
)

_CCID_SIGMA = 25 / 255
_ERROR_FLOOR = 0.1 / 255


class Batch(NamedTuple):
    """The confidence network's `inputs`, and the denoiser's result with the truth."""

    inputs: tuple[Array, ...]
    deep: Array
    clean: Array


@dataclasses.dataclass(frozen=True)
class Rating:
    """A patch's sigma map is negative where the noise is unknown.

    Attributes:
        paper: Whether to follow CCID, whose denoiser is fixed at sigma 25 whatever the noise.
        mismatched: Whether some patches have noise that the denoiser does not expect.
    """

    config: models.ConfidenceConfig
    denoiser: Checkpoint
    patch: int
    paper: bool
    mismatched: bool = True

    def for_calibration(self, patch: int) -> "Rating":
        """The bound is promised for the noise that the denoiser is meant for."""
        return dataclasses.replace(self, patch=patch, paper=False, mismatched=False)

    @property
    def frozen(self) -> models.Variables:
        return self.denoiser.variables

    @property
    def _gray(self) -> bool:
        return 1 in (self.config.channels, self.denoiser.config.channels)

    def _ccid(self, draws: Draws, pool: Pool) -> Sample:
        sample = paper_noise(draws, pool, self.patch, self._gray, draws.uniform(0, 100))
        fixed = jnp.full_like(sample.sigma_map, _CCID_SIGMA)
        return sample._replace(noisy=sample.noisy.clip(0, 1), sigma_map=fixed)

    def _known(self, draws: Draws, pool: Pool) -> Sample:
        sample = known_noise(draws, pool, self.patch, self._gray)
        if not self.mismatched:
            return sample
        return mismatch.misstate_sigma(draws, mismatch.replace_noise(draws, sample, 0.2))

    def _unknown(self, draws: Draws, pool: Pool, simulated: Maker = simulated_noise) -> Sample:
        # A real pair's error follows its own edges, which is lost if its noise is moved.
        mix: dict[str, Any] = {"simulated": simulated, "real": real_noise, "real_share": 0.25}
        sample = unknown_noise(draws, pool, self.patch, self._gray, **mix)
        sample = mismatch.replace_noise(draws, sample, 0.08) if self.mismatched else sample
        return sample._replace(sigma_map=jnp.full_like(sample.sigma_map, models.UNKNOWN_SIGMA))

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        if self.paper:
            return [(self._ccid, size)]
        joint = self.denoiser.blind_sigma is not None
        unknown = size if self.denoiser.blind else size // 2 * joint
        texture = unknown // 12
        return [
            (self._known, size - unknown),
            (self._unknown, unknown - texture),
            (functools.partial(self._unknown, simulated=textured), texture),
        ]

    def prepare(self, frozen: models.Variables, batch: Sample) -> Batch:
        denoiser, unknown = self.denoiser, (batch.sigma_map < 0) | self.denoiser.blind
        given = jnp.where(unknown, denoiser.blind_sigma or 0.0, batch.sigma_map)
        compute = models.Compute.tuned(jax.devices()[0])
        noisy = batch.noisy[..., : denoiser.config.channels]
        deep = keep_gray(models.run(denoiser.config, compute, frozen, noisy, given), batch)
        deep = jnp.broadcast_to(deep, batch.noisy.shape)
        # In use this sigma is an estimate, and the network must not learn to lean on it.
        jitter = 2 ** jnp.linspace(-0.7, 0.5, len(deep))
        estimate = jnp.std(batch.noisy - batch.clean, (1, 2, 3)) * jitter
        sigma = jnp.where(unknown[:, 0, 0, 0], estimate, given.mean((1, 2, 3)))
        # Some go without the map, as they do when this network rates other weights.
        shown = ~unknown & (jnp.arange(len(deep)) % 6 < 5).reshape(-1, 1, 1, 1)
        shown &= not isinstance(denoiser.config, models.DnCNNConfig)
        noisy, planes, sigma_map = (
            jnp.moveaxis(x, -1, 1) for x in (batch.noisy, deep, given * shown)
        )
        inputs = jax.vmap(functools.partial(network_inputs, self.config))(
            noisy, planes, sigma, sigma_map
        )
        return Batch(inputs, deep, batch.clean)

    def loss(self, network: Network, batch: Batch) -> Array:
        rating, error = network(*batch.inputs), block_error(batch.clean, batch.deep)
        if self.paper:  # Eq. 6: ten times the cost where over-confident.
            excess = confidence_of(rating.error, clip=False) - confidence_of(error)
            return jnp.mean(jnp.sum(jnp.where(excess >= 0, 10, 1) * excess**2, (1, 2)))
        actual, expected, bound = (
            jnp.log(x.clip(0) + _ERROR_FLOOR) for x in (error, rating.error, rating.bound)
        )
        pinball = jnp.maximum(COVERAGE * (actual - bound), (COVERAGE - 1) * (actual - bound))
        before, after = (
            jnp.mean((x - batch.clean) ** 2, (1, 2, 3)) + 1e-5
            for x in (batch.deep, batch.deep + rating.correction)
        )
        return jnp.mean((actual - expected) ** 2 + pinball) + jnp.mean(jnp.log(after / before))

    def report(self, network: Network, batch: Batch) -> tuple[dict[str, Array], list[Array]]:
        rating, error = network(*batch.inputs), block_error(batch.clean, batch.deep)
        maps = [(10 * x[..., None]).repeat(8, 1).repeat(8, 2) for x in (rating.error, error)]
        figures = {"error": error, "expected": rating.error, "bound": rating.bound}
        return figures, [batch.inputs[0], batch.deep, *maps]

    def conclude(self, held_out: dict[str, np.ndarray]) -> dict[str, float]:
        error = held_out["error"]
        miss = float(np.abs(confidence_of(error) - confidence_of(held_out["expected"])).mean())
        return {
            "confidence_error": miss,
            "raw_coverage": float(np.mean(error <= held_out["bound"])),
        }
