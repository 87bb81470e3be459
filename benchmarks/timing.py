"""Clocks and inputs that the sections share."""

import dataclasses
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np
import optax
import skimage.data

from cfm_jax import checkpoints, models
from cfm_jax.evaluation.tables import Row

Tables = Iterator[tuple[str, list[Row]]]


def race(runners: Mapping[str, Callable[[], object]], rounds: int = 7) -> dict[str, float]:
    """Median seconds after a warm-up. Runners take turns, so a slow spell slows them all."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, runner in runners.items():
            start = time.perf_counter()
            jax.block_until_ready(runner())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def command(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of `cfm` in a new process."""
    # Linux starts a child's peak at its parent's size, so a small process goes in between.
    between = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(-1).ru_maxrss)"
    )
    words = [sys.executable, "-c", between, sys.executable, "-m", "cfm_jax", *map(str, arguments)]
    seconds, kibibytes = subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), float(kibibytes) * 1024 / 1e9


def noisy_photo(height: int, width: int, channels: int = 3, sigma: float = 25) -> np.ndarray:
    """8-bit [height, width, channels]."""
    photo = skimage.data.rocket()[..., :channels]
    photo = np.pad(photo, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
    noise = np.random.default_rng(0).standard_normal(photo.shape, np.float32)
    return np.rint(photo + sigma * noise).clip(0, 255).astype(np.uint8)


def untrained(preset: str, model: str = "cfmnet") -> checkpoints.Checkpoint:
    """Random weights with BatchNorm folded, which take as long as trained ones."""
    config, rng = models.PRESETS[model][preset], np.random.default_rng(0)
    shapes = jax.eval_shape(
        lambda: models.fold(config, models.initialise(config, jax.random.key(0)))[1]
    )

    def draw(x: jax.ShapeDtypeStruct) -> np.ndarray:
        return rng.standard_normal(x.shape, np.float32) * np.float32(
            0.7 / max(x.size / x.shape[-1], 100) ** 0.5
        )

    return checkpoints.Checkpoint(
        dataclasses.replace(config, batch_norm=False), jax.tree.map(draw, shapes)
    )


def gradient_runner(
    checkpoint: checkpoints.Checkpoint, compute: models.Compute, batch: np.ndarray
) -> Callable[[], object]:
    """One training step with Adam on a squared error."""
    adam = optax.adam(1e-4)

    @jax.jit
    def step(variables: models.Variables, state: optax.OptState, x: jax.Array) -> object:
        gradients = jax.grad(
            lambda v: ((models.run(checkpoint.config, compute, v, x, x[..., :1]) - x) ** 2).mean()
        )(variables)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(variables, updates), state

    arguments = jax.device_put(
        (checkpoint.variables, jax.jit(adam.init)(checkpoint.variables), batch)
    )
    return lambda: step(*arguments)
