"""Optimisers, losses and schedules. A schedule maps progress, from 0 to 1, to a learning rate."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array

from cfm_jax.training.muon import muon

_PAPER_EPOCHS, _PAPER_FOLD_EPOCH, _PAPER_STEPS_AN_EPOCH = 85, 75, 4038


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train, and the defaults for what the user leaves out.

    Attributes:
        optimizer: At a rate of 1; the step multiplies its updates by the schedule.
        schedule: The share of the peak `rate` at each point of progress.
        loss: From a batch's error and its noise, each [n, h, w, c], to a scalar.
        fold_at: The progress at which BatchNorm is folded into the convolutions.
    """

    optimizer: optax.GradientTransformation
    schedule: Callable[[float], float]
    loss: Callable[[Array, Array], Array]
    rate: float
    batch: int
    patch: int
    steps: int
    fold_at: float = float("inf")


def _paper_schedule(progress: float) -> float:
    """1e-4 to 1e-6 over 75 epochs, then to 1e-7 over 10, both exponentially."""
    epoch = progress * _PAPER_EPOCHS
    later = max(0.0, epoch - _PAPER_FOLD_EPOCH)
    return 1e-2 ** ((epoch - later) / _PAPER_FOLD_EPOCH) * 0.1 ** (
        later / (_PAPER_EPOCHS - _PAPER_FOLD_EPOCH)
    )


def _half_squared_norm(error: Array, noise: Array) -> Array:
    return 0.5 * jnp.mean(jnp.sum(error**2, (1, 2, 3)))


def _log_mse(error: Array, noise: Array) -> Array:
    """Every sigma counts as it does in PSNR. The floor keeps flat patches from counting most."""
    return jnp.mean(jnp.log(jnp.mean(error**2 + 0.015 * noise**2, (1, 2, 3)) + 3e-5))


def choose(name: str, *, confidence: bool, accelerator: bool, decay: float = 0.9) -> Recipe:
    """The recipe "paper" (CFMNet's section III-D, or CCID's 3.2.4) or "fast".

    The fast one warms up over 2% of the run, and falls linearly to zero over its last `decay`.
    """

    def fast_schedule(progress: float) -> float:
        return min(0.05 + progress / 0.02, 1.0, (1 - progress) / decay if decay else 1.0)

    if name == "paper" and confidence:
        adam = optax.chain(optax.add_decayed_weights(1e-4), optax.adam(1.0))
        return Recipe(adam, lambda _: 1.0, _half_squared_norm, 1e-3, 64, 40, 20_000)
    if name == "paper":
        steps, fold_at = _PAPER_EPOCHS * _PAPER_STEPS_AN_EPOCH, _PAPER_FOLD_EPOCH / _PAPER_EPOCHS
        adam = optax.adam(1.0)
        return Recipe(adam, _paper_schedule, _half_squared_norm, 1e-4, 64, 64, steps, fold_at)
    clipped = optax.chain(optax.clip_by_global_norm(1.0), muon())
    if accelerator:
        return Recipe(clipped, fast_schedule, _log_mse, 1.5e-3, 32, 128, 50_000)
    return Recipe(clipped, fast_schedule, _log_mse, 3.5e-3, 12, 64, 8_000)
