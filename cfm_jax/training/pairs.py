"""Calibrates the error bound on noisy and clean pairs from one instrument."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cfm_jax import checkpoints, noise
from cfm_jax.confidence.calibration import Calibration, Observation
from cfm_jax.inference import tiling
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.training.calibrate import observe, uncalibrated
from data_pipelines.atomic import atomic
from data_pipelines.datasets import Example, open_dataset
from data_pipelines.errors import InputError

_FEWEST_PAIRS = 5


def _read(example: Example) -> tuple[np.ndarray, np.ndarray]:
    """The noisy image, and its reference matched to it in brightness, since lamps drift."""
    clean, noisy = example.images()
    if (
        clean.shape != noisy.shape
        or min(clean.shape[:2]) < 8
        or not np.isfinite([clean, noisy]).all()
    ):
        raise InputError(
            f"{example.name}: a pair needs finite images of one size, 8 pixels or more"
        )
    return noisy, clean + (
        noisy.mean((0, 1), float, keepdims=True) - clean.mean((0, 1), float, keepdims=True)
    )


def _is_white(example: Example) -> bool:
    found = noise.measure(noise.sample_blocks(_read(example)[0], 6000))
    return noise.choose_transform(*found).white


def _coverage(calibration: Calibration, observation: Observation) -> float:
    factor = calibration.factor(observation.sigma, gray=observation.gray)
    return float(np.mean(observation.ratios <= factor))


def calibrate_on_pairs(
    denoiser: Denoiser, folders: Sequence[Path], output: Path
) -> tuple[float | None, float]:
    """Writes the network with its recalibrated confidence network into the new folder `output`.

    Gives the coverage before, if there was a bound, and after, leaving one image out at a time.
    """
    if output.exists():
        raise InputError(f"{output}: exists already; name a new folder")
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"{missing[0]}: is not a folder")
    examples = [x for folder in folders for x in open_dataset(str(folder.resolve())) if x.noisy]
    if len(examples) < _FEWEST_PAIRS:
        raise InputError(
            f"calibration needs {_FEWEST_PAIRS} pairs or more, in the folders noisy/ and clean/; "
            f"there are {len(examples)}"
        )
    network = denoiser.network(2 * sum(map(_is_white, examples)) > len(examples))
    confidence = network.model.confidence.checkpoint
    restorer = uncalibrated(network.checkpoint, confidence)
    found = list(filter(None, tiling.in_parallel(lambda x: observe(restorer, *_read(x)), examples)))
    if len(found) < _FEWEST_PAIRS:
        raise InputError(f"only {len(found)} of the noisy images have noise; {_FEWEST_PAIRS} must")
    observed, identity = [x for _, x in found], network.checkpoint.identity
    ((mode, _),) = collections.Counter(mode for mode, _ in found).most_common(1)
    old = Calibration.stored_for(confidence.calibration, network.checkpoint, blind=mode == "blind")
    tables = {**(confidence.calibration if old else {}), "denoiser": identity}
    tables |= {mode: dataclasses.asdict(Calibration.fit(observed)) for mode, _ in found}
    with atomic(output) as draft:
        calibrated = dataclasses.replace(confidence, calibration=tables)
        checkpoints.save_model(draft, [(network.checkpoint, calibrated)])
    others = (Calibration.fit(observed[:i] + observed[i + 1 :]) for i in range(len(observed)))
    after = float(np.mean(list(map(_coverage, others, observed))))
    return float(np.mean([_coverage(old, x) for x in observed])) if old else None, after
