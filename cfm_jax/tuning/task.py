"""Two losses that need no clean image, and whose means are the true squared error plus a constant.

With repeats, one noisy frame is the target for another (Noise2Noise, Lehtinen et al. 2018). With
single images, imitated noise `z` splits an image into `y + a z` and `y - z / a`, whose noise is
independent (Recorrupted-to-Recorrupted, Pang et al. 2021).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import models
from cfm_jax.training.task import Network, Sampler, denoised
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import patches
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample

ADDED = 0.3  # `a`.
# Too strong an imitation teaches the network to invert the noise; too weak a one, to leave a trace.
_UNDERSTATED = 0.95
# A pool holds 0..1, and noise reaches past that.
LOW, SPAN = -0.5, 2.0
DEVIATION_SPAN = 0.5
SQUARE = 32  # The side of the squares in which the noise that a network keeps is measured.
MOST_INVERTED = 0.03


def square_means(planes: Any) -> Any:
    """The mean of each whole square of [..., channels, height, width], in one row."""
    *_, channels, height, width = planes.shape
    rows, columns = height // SQUARE, width // SQUARE
    whole = planes[..., : rows * SQUARE, : columns * SQUARE]
    return whole.reshape(-1, channels, rows, SQUARE, columns, SQUARE).mean((1, 3, 5)).ravel()


def inverted_share(kept: np.ndarray) -> float:
    """How much of the imitated noise that squares kept has come out with the wrong sign."""
    return float(-kept.clip(max=0).sum() / (abs(kept).sum() or 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """The pool holds pairs: a noisy image, and its repeat or, with a `bank`, its noise's deviation.

    Attributes:
        blind_sigma: The constant sigma map to give, if the network is to be blind.
    """

    patch: int
    channels: int
    blind_sigma: float | None
    bank: np.ndarray | None
    frozen: models.Variables = dataclasses.field(default_factory=dict)

    def _sample(self, draws: Draws, pool: Pool) -> Sample:
        """With a bank, `clean` holds the imitated noise."""
        # Noise may differ between rows and columns, so patches are not transposed.
        other, noisy = patches.cut_pair(draws, pool, self.patch, transpose=False)
        gray, noisy = (noisy == noisy[..., :1]).all(), LOW + SPAN * noisy
        if self.bank is None:
            other = LOW + SPAN * other
            sigma = jnp.std(noisy - other) / 2**0.5
        else:
            corner = [draws.uniform(0, n - self.patch).astype(int) for n in self.bank.shape[1:]]
            field = jnp.moveaxis(jnp.asarray(self.bank), 0, -1)
            field = jax.lax.dynamic_slice(field, (*corner, 0), noisy.shape)
            deviation = _UNDERSTATED * DEVIATION_SPAN * other
            other = deviation * jnp.where(gray, field[..., :1], field)
            sigma = jnp.sqrt((1 + ADDED**2) * jnp.mean(deviation**2)) / _UNDERSTATED
        sigma_map = jnp.full((self.patch, self.patch, 1), self.blind_sigma or sigma)
        return Sample(other, noisy, sigma_map, gray)

    def samplers(self, size: int) -> list[tuple[Sampler, int]]:
        return [(self._sample, size)]

    def prepare(self, frozen: models.Variables, batch: Sample) -> Sample:
        """Each patch comes twice: both ways round, or with both signs, which steadies the mean."""
        other, noisy = batch.clean, batch.noisy
        inputs, targets = (noisy, other), (other, noisy)
        if self.bank is not None:
            inputs = noisy + ADDED * other, noisy - ADDED * other
            targets = noisy - other / ADDED, noisy + other / ADDED
        parts = targets, inputs, [batch.sigma_map] * 2, [batch.gray] * 2
        return Sample(*map(jnp.concatenate, parts))

    def _errors(self, deep: Array, batch: Sample) -> Array:
        """Over each patch's own noise, so that every image counts as it does in PSNR."""
        noise = jnp.mean((batch.noisy - batch.clean) ** 2, (1, 2, 3))
        noise = noise / (2 if self.bank is None else (ADDED + 1 / ADDED) ** 2)
        error = jnp.mean((deep - batch.clean[..., : self.channels]) ** 2, (1, 2, 3))
        return error / (noise + 1e-6)

    def loss(self, network: Network, batch: Sample) -> Array:
        return self._errors(denoised(network, batch, self.channels), batch).mean()

    def report(self, network: Network, batch: Sample) -> tuple[dict[str, Array], list[Array]]:
        deep = denoised(network, batch, self.channels)
        figures = {"error": self._errors(deep, batch)}
        if self.bank is not None:  # The batch's halves differ only in the imitated noise's sign.
            added, moved = (jnp.subtract(*jnp.split(x, 2)) for x in (batch.noisy, deep))
            kept = added * moved / (jnp.mean(added**2, (1, 2, 3), keepdims=True) + 1e-12)
            figures["kept"] = square_means(jnp.moveaxis(kept, -1, 1))
        return figures, [batch.noisy, deep]

    def conclude(self, held_out: dict[str, np.ndarray]) -> dict[str, float]:
        figures = {"error": float(held_out["error"].mean())}
        if "kept" in held_out:
            figures["inverted"] = inverted_share(held_out["kept"])
        return figures
