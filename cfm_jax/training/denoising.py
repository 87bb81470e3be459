"""The task of a denoiser: to predict the clean patch."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import models
from cfm_jax.psnr import psnr
from cfm_jax.training.settings import Settings
from cfm_jax.training.task import Network, Sampler, denoised
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.known import known_noise, paper_noise
from data_pipelines.synthesis.sample import Sample
from data_pipelines.synthesis.unknown import textured, unknown_noise


@dataclasses.dataclass(frozen=True)
class Denoising:
    """`blind_sigma` is the constant sigma map of patches with unknown noise."""

    settings: Settings
    channels: int
    blind_sigma: float | None
    frozen: models.Variables = dataclasses.field(default_factory=dict)

    def _known(self, draws: Draws, pool: Pool) -> Sample:
        settings, gray = self.settings, self.channels == 1
        if settings.recipe == "paper" or settings.sigma is not None:
            return paper_noise(draws, pool, settings.patch, gray, settings.sigma)
        return known_noise(draws, pool, settings.patch, gray)

    def _unknown(self, draws: Draws, pool: Pool, **mix: Any) -> Sample:
        gray = self.channels == 1
        sample = unknown_noise(draws, pool, self.settings.patch, gray, **mix)
        return sample._replace(sigma_map=jnp.full_like(sample.sigma_map, self.blind_sigma or 0.0))

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        unknown = {"known": 0, "both": round(size / 3), "camera": size}[self.settings.noise]
        texture = unknown // 8
        return [
            (self._known, size - unknown),
            (self._unknown, unknown - texture),
            (functools.partial(self._unknown, simulated=textured, real_share=0), texture),
        ]

    def prepare(self, frozen: models.Variables, batch: Sample) -> Sample:
        return batch

    def loss(self, network: Network, batch: Sample) -> Array:
        error = denoised(network, batch, self.channels) - batch.clean[..., : self.channels]
        noise = (batch.noisy - batch.clean)[..., : self.channels]
        return self.settings.chosen_recipe.loss(error, noise)

    def report(self, network: Network, batch: Sample) -> tuple[dict[str, Array], list[Array]]:
        deep = denoised(network, batch, self.channels).clip(0, 1)
        # A ceiling of 60 dB keeps a flat patch from deciding the mean.
        figures = {
            "psnr": psnr(batch.clean, deep, most=60),
            "unknown": batch.sigma_map[:, 0, 0, 0] < 0,
        }
        return figures, [batch.noisy, deep, batch.clean]

    def conclude(self, held_out: dict[str, np.ndarray]) -> dict[str, float]:
        scores, unknown = held_out["psnr"], held_out["unknown"]
        parts = {"psnr": scores}
        if unknown.any() and not unknown.all():
            parts |= {"psnr_known": scores[~unknown], "psnr_unknown": scores[unknown]}
        return {name: float(values.mean()) for name, values in parts.items()}
