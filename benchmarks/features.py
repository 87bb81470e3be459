"""Each feature through the API, at several sizes, in milliseconds."""

import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import cfm_jax
from benchmarks.timing import Tables, noisy_photo, race
from cfm_jax import fusion, models, noise
from cfm_jax.inference.options import FILTERS, FUSIONS
from data_pipelines.files import read_pixels, write_pixels

SIZES = ((64, 64), (256, 256), (333, 501), (512, 512), (1024, 1024))


def _runners(image: np.ndarray, folder: Path) -> dict[str, Callable[[], object]]:
    denoiser = cfm_jax.load()
    result, planes = denoiser.restore(image), np.moveaxis(image / np.float32(255), -1, 0).copy()
    runners: dict[str, Callable[[], object]] = {
        "network alone": functools.partial(
            denoiser.network().predict, image / np.float32(255), 0.1
        ),
        "whole pipeline": functools.partial(denoiser, image),
        "measuring the noise": lambda: noise.measure(noise.sample_blocks(image, 6000)),
        "result.fuse(0.4)": functools.partial(result.fuse, 0.4),
    }
    confidence = denoiser.network().model.confidence
    rate = jax.jit(models.build(confidence.config, denoiser.network().compute).apply)
    batch = jax.device_put(np.zeros((1, *(-(-n // 8) * 8 for n in image.shape[:2]), len(planes))))
    arguments = confidence.on(batch.device), batch, batch, batch, batch[..., :1]
    runners["confidence network"] = functools.partial(rate, *arguments)
    for name in FILTERS:
        runners[name] = functools.partial(jax.jit(fusion.Filter(name).__call__), planes, 0.1)
    for name in FUSIONS:
        runners[f"guided {name}"] = functools.partial(
            fusion.fuse, planes, planes, 0.4, result.confidence, method=name
        )
    for suffix in ("png", "tif", "jpg", "webp"):
        path = folder / f"image.{suffix}"
        runners[f"write {suffix}"] = functools.partial(write_pixels, path, image, overwrite=True)
        runners[f"read {suffix}"] = functools.partial(read_pixels, path)
    return runners


def run(out: Path) -> Tables:
    """A column for each size."""
    columns = {}
    for (height, width), channels in itertools.product(SIZES, (1, 3)):
        with tempfile.TemporaryDirectory() as folder:
            name = f"{width}x{height} {'gray' if channels == 1 else 'RGB'}"
            columns[name] = race(_runners(noisy_photo(height, width, channels), Path(folder)), 3)
    works = next(iter(columns.values()))
    yield (
        "Milliseconds",
        [
            {"work": w} | {name: round(1000 * times[w]) for name, times in columns.items()}
            for w in works
        ],
    )
