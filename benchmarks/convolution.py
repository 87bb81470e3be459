"""The tuned convolution against plain float32, in inference and in training."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cfm_jax
from benchmarks.timing import Tables, gradient_runner, noisy_photo, race, untrained
from cfm_jax.evaluation.tables import Row
from cfm_jax.inference import tiling
from cfm_jax.inference.network import Network
from cfm_jax.models import Compute
from cfm_jax.training import data, loop, step
from cfm_jax.training.settings import Settings

MULTIPLY_ADDS = {"small": 162e3, "base": 695e3}  # A pixel, by plain convolution.


def _row(work: str, times: dict[str, float], flop: float, peak: float) -> Row:
    gain, share = times["plain"] / times["tuned"], flop / times["tuned"] / peak
    return {"work": work, **times, "gain": gain, "plain_arithmetic_a_second_over_peak": share}


def _several(network: Network, image: np.ndarray, count: int) -> object:
    return list(tiling.in_parallel(lambda x: network.predict(x, 0.1), [image] * count))


def _training_row() -> Row:
    settings, network = Settings().completed()
    task = loop.choose_task(settings, network)
    compute = Compute.tuned(jax.devices()[0], training=True)
    pool, optimizer = (
        data.load(settings, None, print).training.at(0),
        settings.chosen_recipe.optimizer,
    )
    state = step.State(network.variables, jax.jit(optimizer.init)(network.variables["params"]))
    update = step.make_step(task, optimizer, network.config, compute)
    patches = functools.partial(step.make_batches(task, settings.batch), pool, 0, 0)

    def advance() -> object:
        nonlocal state
        state, loss = update(state, task.frozen, patches(), 1e-4)
        return loss

    times = race({"step": advance, "making_its_patches": patches}, 15)
    return times | {"pixels_a_second": round(settings.batch * settings.patch**2 / times["step"])}


def run(out: Path) -> Tables:
    """Winograd does less arithmetic than plain convolution, so its share of the peak can pass 1."""
    matrix, image = jnp.ones((2048, 2048)), noisy_photo(512, 512) / np.float32(255)
    peak = 2 * 2048**3 / race({"product": lambda: matrix @ matrix}, 15)["product"]
    rows = []
    for preset, multiply_adds in MULTIPLY_ADDS.items():
        checkpoint, flop = untrained(preset), 2 * multiply_adds * 512**2
        networks = {
            name: cfm_jax.load(checkpoint, tuned=name == "tuned").network()
            for name in ("plain", "tuned")
        }
        for count, work in ((1, "one image"), (4, "four, two at a time")):
            runners = {
                name: functools.partial(_several, x, image, count) for name, x in networks.items()
            }
            rows.append(
                _row(f"{preset}, {work}", race(runners, 7 if count == 1 else 2), count * flop, peak)
            )
        batch = image.reshape(-1, 64, 64, 3)[:12]
        computes = {
            "plain": Compute(),
            "tuned": Compute.tuned(jax.devices()[0], training=True),
        }
        times = race({name: gradient_runner(checkpoint, x, batch) for name, x in computes.items()})
        rows.append(_row(f"{preset}, training on 12 patches", times, 3 * flop * 12 / 64, peak))
    yield f"Seconds at 512x512; a matrix product peaks at {peak / 1e9:.0f} GFLOP/s", rows
    yield "The default training step, seconds", [_training_row()]
