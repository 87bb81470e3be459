"""Optimisers, losses and schedules. A schedule maps progress, from 0 to 1, to a learning rate."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_PAPER_EPOCHS, _PAPER_FOLD_EPOCH, _PAPER_STEPS_AN_EPOCH = 85, 75, 4038


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train, and the defaults for what the user leaves out.

    Attributes:
        optimizer: At a rate of 1; the step multiplies its updates by the schedule.
        schedule: The share of the peak `rate` at each point of progress.
        loss: From the error of a batch, [n, h, w, c], to a scalar.
        fold_at: The progress at which BatchNorm is folded into the convolutions.
    """

    optimizer: optax.GradientTransformation
    schedule: Callable[[float], float]
    loss: Callable[[Array], Array]
    rate: float
    batch: int
    patch: int
    steps: int
    fold_at: float = float("inf")


def _paper_schedule(progress: float) -> float:
    """1e-4 to 1e-6 over 75 epochs, then to 1e-7 over 10, both exponentially."""
    first = optax.exponential_decay(1.0, _PAPER_FOLD_EPOCH, 1e-2)
    second = optax.exponential_decay(1e-2, _PAPER_EPOCHS - _PAPER_FOLD_EPOCH, 1e-1)
    return float(
        optax.join_schedules([first, second], [_PAPER_FOLD_EPOCH])(progress * _PAPER_EPOCHS)
    )


def _fast_schedule(progress: float) -> float:
    """A warm-up over 2%, flat to 10%, then linear to zero."""
    return min(0.05 + progress / 0.02, 1.0, (1 - progress) / 0.9)


def _muon_axes(params: Any) -> Any:
    """Muon for every kernel but the first and last. Optax's default would skip 4-D kernels."""

    def axes(path: Any, x: Array) -> Any:
        outer = path[0].key.startswith(("head", "tail")) or min(x.shape[-2:]) < 4
        matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return matrix if x.ndim == 4 and not outer else None

    return jax.tree.map_with_path(axes, params)


def choose(name: str, *, confidence: bool, blind: bool, accelerator: bool) -> Recipe:
    """The recipe "paper" (CFMNet's section III-D, or CCID's 3.2.4) or "fast"."""

    def half_squared_norm(error: Array) -> Array:
        return 0.5 * jnp.mean(jnp.sum(error**2, (1, 2, 3)))

    def log_mse(error: Array) -> Array:
        """Every noise level then counts as it does in PSNR."""
        return jnp.mean(jnp.log(jnp.mean(error**2, (1, 2, 3)) + (6e-5 if blind else 3e-5)))

    if name == "paper" and confidence:
        adam = optax.chain(optax.add_decayed_weights(1e-4), optax.adam(1.0))
        return Recipe(adam, lambda _: 1.0, half_squared_norm, 1e-3, 64, 40, 20_000)
    if name == "paper":
        steps, fold_at = _PAPER_EPOCHS * _PAPER_STEPS_AN_EPOCH, _PAPER_FOLD_EPOCH / _PAPER_EPOCHS
        adam = optax.adam(1.0)
        return Recipe(adam, _paper_schedule, half_squared_norm, 1e-4, 64, 64, steps, fold_at)
    muon = optax.contrib.muon(
        1.0,
        weight_decay=0.05,
        adam_b2=0.99,
        adam_learning_rate=0.5,
        muon_weight_dimension_numbers=_muon_axes,
        consistent_rms=0.2,
    )
    clipped = optax.chain(optax.clip_by_global_norm(1.0), muon)
    if accelerator:
        return Recipe(clipped, _fast_schedule, log_mse, 1.5e-3, 32, 128, 50_000)
    return Recipe(clipped, _fast_schedule, log_mse, 3.5e-3, 12, 64, 8_000)
