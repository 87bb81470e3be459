"""Us and the PyTorch twins on a GPU, from an array on the host to an array on the host."""

import functools
from pathlib import Path

import jax
import numpy as np
import torch

import cfm_jax
from benchmarks import twins
from benchmarks.timing import Tables, noisy_photo, race, untrained
from cfm_jax import checkpoints
from data_pipelines.parallel import map_ahead

SIGMA = 50 / 255


def run(out: Path) -> Tables:
    """PyTorch picks its fastest convolutions, as XLA does."""
    torch.backends.cudnn.benchmark = True
    paper, ffdnet = untrained("paper"), untrained("colour", "ffdnet")
    ours = {name: cfm_jax.load(name) for name in checkpoints.shipped_names() if "-" not in name}
    contenders: dict[str, twins.Denoise] = {
        f"ours, {name}": functools.partial(denoiser.network().predict, level=SIGMA)
        for name, denoiser in (ours | {"paper": cfm_jax.load(paper)}).items()
    }
    for name in ours:
        whole = functools.partial(ours[name], sigma=SIGMA, data_range=1)
        contenders[f"ours, {name}, whole pipeline"] = whole
    images = {f"{n}x{n}": noisy_photo(n, n, sigma=50) / np.float32(255) for n in (512, 1024)}
    calls = [functools.partial(f, image) for f in contenders.values() for image in images.values()]
    list(map_ahead(lambda call: call(), calls))  # Compiles them side by side.
    for name, twin in (("CFMNet", twins.CFMNet(paper)), ("FFDNet", twins.FFDNet(ffdnet))):
        contenders[f"{name}, PyTorch"] = twins.on_arrays(twin, SIGMA)
        contenders[f"{name}, PyTorch, half"] = twins.on_arrays(twin, SIGMA, half=True)
    times = {
        size: race({name: functools.partial(f, image) for name, f in contenders.items()}, 15)
        for size, image in images.items()
    }
    yield (
        f"Milliseconds on {jax.devices()[0].device_kind}",
        [
            {"denoiser": name} | {size: 1000 * times[size][name] for size in times}
            for name in contenders
        ],
    )
