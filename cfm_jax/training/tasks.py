"""What a network learns: how its patches are drawn, and what counts as an error."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import calibration, checkpoints, models
from cfm_jax.calibration import COVERAGE
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.fusion import Filter
from cfm_jax.models.confidence import block_error, confidence_of
from cfm_jax.training.settings import Settings
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import mismatch
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.known import known_noise, paper_noise
from data_pipelines.synthesis.sample import Sample
from data_pipelines.synthesis.unknown import unknown_noise

_CCID_SIGMA = 25 / 255
_ERROR_FLOOR = 0.1 / 255

# A network with its variables bound.
Network = Callable[..., Any]
# Makes one patch.
Sampler = Callable[[Draws, Pool], Sample]


class Task(Protocol):
    """The part of training that differs between models."""

    @property
    def frozen(self) -> models.Variables:
        """Arrays that the task uses and does not train. They come back to it as an argument."""

    def for_validation(self) -> "Task":
        """The task as it is scored on held-out images."""

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        """How the patches of a batch of `size` are made, and how many in each way."""

    def prepare(self, frozen: models.Variables, batch: Sample) -> Any:
        """The work on a batch that needs no gradient."""

    def loss(self, network: Network, batch: Any) -> Array:
        """The scalar to minimise."""

    def report(self, network: Network, batch: Any) -> tuple[dict[str, Array], list[Array]]:
        """For held-out patches: arrays of figures, and batches of pictures to show."""

    def conclude(self, held_out: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, Any]]:
        """From all those arrays: the figures to log, and the checkpoint's calibration."""


def _keep_gray(deep: Array, batch: Sample) -> Array:
    return jnp.where(batch.gray.reshape(-1, 1, 1, 1), deep.mean(-1, keepdims=True), deep)


@dataclasses.dataclass(frozen=True)
class Denoising:
    """Learns the clean patch."""

    settings: Settings
    channels: int
    blind_sigma: float | None
    frozen: models.Variables = dataclasses.field(default_factory=dict)

    def for_validation(self) -> "Denoising":
        return self

    def _known(self, draws: Draws, pool: Pool) -> Sample:
        settings, gray = self.settings, self.channels == 1
        if settings.recipe == "paper" or settings.sigma is not None:
            return paper_noise(draws, pool, settings.patch, gray, settings.sigma)
        return known_noise(draws, pool, settings.patch, gray)

    def _unknown(self, draws: Draws, pool: Pool) -> Sample:
        sample = unknown_noise(draws, pool, self.settings.patch, self.channels == 1)
        return sample._replace(sigma_map=jnp.full_like(sample.sigma_map, self.blind_sigma))

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        unknown = {"known": 0, "both": round(size / 3), "camera": size}[self.settings.noise]
        counts = (self._known, size - unknown), (self._unknown, unknown)
        return [(sampler, count) for sampler, count in counts if count]

    def prepare(self, frozen: models.Variables, batch: Sample) -> Sample:
        return batch

    def _denoise(self, network: Network, batch: Sample) -> Array:
        return _keep_gray(network(batch.noisy[..., : self.channels], batch.sigma_map), batch)

    def loss(self, network: Network, batch: Sample) -> Array:
        error = self._denoise(network, batch) - batch.clean[..., : self.channels]
        noise = (batch.noisy - batch.clean)[..., : self.channels]
        return self.settings.chosen_recipe.loss(error, noise)

    def report(self, network: Network, batch: Sample) -> tuple[dict[str, Array], list[Array]]:
        deep = self._denoise(network, batch).clip(0, 1)
        mse = jnp.mean((deep - batch.clean) ** 2, (1, 2, 3))
        # The floor of 60 dB keeps a flat patch from deciding the mean.
        figures = {"psnr": -10 * jnp.log10(mse + 1e-6), "unknown": batch.sigma_map[:, 0, 0, 0] < 0}
        return figures, [batch.noisy, deep, batch.clean]

    def conclude(self, held_out: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, Any]]:
        psnr, unknown = held_out["psnr"], held_out["unknown"]
        parts = {"psnr": psnr}
        if unknown.any() and not unknown.all():
            parts |= {"psnr_known": psnr[~unknown], "psnr_unknown": psnr[unknown]}
        return {name: float(values.mean()) for name, values in parts.items()}, {}


@dataclasses.dataclass(frozen=True)
class Rating:
    """Learns the error that `denoiser` makes in each block."""

    settings: Settings
    denoiser: Checkpoint
    channels: int
    surprises: bool = True

    def for_validation(self) -> "Rating":
        """The bound is promised for the noise that the denoiser is meant for."""
        return dataclasses.replace(self, surprises=False)

    @property
    def frozen(self) -> models.Variables:
        return self.denoiser.variables

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        return [(self._sample, size)]

    def _sample(self, draws: Draws, pool: Pool) -> Sample:
        size, gray = self.settings.patch, 1 in (self.channels, self.denoiser.config.channels)
        if self.settings.recipe == "paper":
            sample = paper_noise(draws, pool, size, gray, draws.uniform(0, 100))
            return sample._replace(noisy=sample.noisy.clip(0, 1))
        if self.denoiser.blind:
            sample = unknown_noise(draws, pool, size, gray)
            return mismatch.replace_noise(draws, sample, 0.12) if self.surprises else sample
        sample = known_noise(draws, pool, size, gray)
        if not self.surprises:
            return sample
        return mismatch.misstate_sigma(draws, mismatch.replace_noise(draws, sample, 0.25))

    def prepare(self, frozen: models.Variables, batch: Sample) -> tuple[Sample, Array, Array]:
        level, told = batch.sigma_map.mean((1, 2, 3)), batch.sigma_map
        if self.denoiser.blind:
            level = jnp.std(batch.noisy - batch.clean, (1, 2, 3))
            # In use this is an estimate, and the network must not learn to lean on it.
            level *= 2 ** jnp.linspace(-0.7, 0.5, len(level))
            told = jnp.full_like(told, self.denoiser.blind_sigma)
        elif self.settings.recipe == "paper" and self.surprises:
            told = jnp.full_like(told, _CCID_SIGMA)
        compute = models.Compute.tuned(jax.devices()[0])
        noisy = batch.noisy[..., : self.denoiser.config.channels]
        deep = _keep_gray(models.run(self.denoiser.config, compute, frozen, noisy, told), batch)
        reliable_filter = Filter(strength=2.0 if self.settings.recipe == "paper" else None)
        reliable = jax.vmap(reliable_filter)(jnp.moveaxis(batch.noisy, -1, 1), level)
        if self.surprises:  # A third go without the level, as the results of other tools do.
            told *= (jnp.arange(len(told)) % 3 > 0).reshape(-1, 1, 1, 1)
        batch = batch._replace(sigma_map=told * self.denoiser.heeds_level)
        return batch, jnp.moveaxis(reliable, 1, -1), jnp.broadcast_to(deep, batch.noisy.shape)

    def loss(self, network: Network, batch: tuple[Sample, Array, Array]) -> Array:
        sample, reliable, deep = batch
        rating, error = (
            network(sample.noisy, reliable, deep, sample.sigma_map),
            block_error(sample.clean, deep),
        )
        if self.settings.recipe == "paper":  # Eq. 6: ten times the cost where over-confident.
            excess = confidence_of(rating.error, clip=False) - confidence_of(error)
            return jnp.mean(jnp.sum(jnp.where(excess >= 0, 10, 1) * excess**2, (1, 2)))
        actual, expected, bound = (
            jnp.log(x.clip(0) + _ERROR_FLOOR) for x in (error, rating.error, rating.bound)
        )
        pinball = jnp.maximum(COVERAGE * (actual - bound), (COVERAGE - 1) * (actual - bound))
        before, after = (
            jnp.mean((x - sample.clean) ** 2, (1, 2, 3)) + 1e-5
            for x in (deep, deep + rating.correction)
        )
        return jnp.mean((actual - expected) ** 2 + pinball) + jnp.mean(jnp.log(after / before))

    def report(
        self, network: Network, batch: tuple[Sample, Array, Array]
    ) -> tuple[dict[str, Array], list[Array]]:
        sample, reliable, deep = batch
        rating, error = (
            network(sample.noisy, reliable, deep, sample.sigma_map),
            block_error(sample.clean, deep),
        )
        maps = [(10 * x[..., None]).repeat(8, 1).repeat(8, 2) for x in (rating.error, error)]
        figures = {"error": error, "expected": rating.error, "bound": rating.bound}
        figures |= {"level": jnp.std(sample.noisy - sample.clean, (1, 2, 3)), "gray": sample.gray}
        return figures, [sample.noisy, deep, *maps]

    def conclude(self, held_out: dict[str, np.ndarray]) -> tuple[dict[str, float], dict[str, Any]]:
        error, ratios = held_out["error"], held_out["error"] / held_out["bound"]
        miss = float(np.abs(confidence_of(error) - confidence_of(held_out["expected"])).mean())
        figures = {"confidence_error": miss, "raw_coverage": float(np.mean(ratios <= 1))}
        tables = calibration.fit(ratios, held_out["level"], held_out["gray"])
        return figures, {"denoiser": self.denoiser.identity, **tables}


def choose(settings: Settings, network: Checkpoint) -> Task:
    """The task of `settings.model`."""
    if settings.model != "confidence":
        return Denoising(settings, network.config.channels, network.blind_sigma)
    denoiser = checkpoints.restore(settings.denoiser).as_denoiser(settings.denoiser)
    return Rating(settings, denoiser, network.config.channels)
