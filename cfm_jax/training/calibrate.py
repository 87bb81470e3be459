"""Calibrates a confidence network's error bound through the pipeline that users run."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from cfm_jax.checkpoints import Checkpoint
from cfm_jax.confidence.calibration import Calibration, Observation
from cfm_jax.inference import tiling
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.options import Options
from cfm_jax.models.confidence import block_error, whole_blocks
from data_pipelines.stack import from_array
from data_pipelines.synthesis.sample import Sample

_UNIT = dataclasses.asdict(Calibration(*[{"levels": [0.0], "factors": [1.0]}] * 2))
UNIT_TABLES = {"known": _UNIT, "blind": _UNIT}


def uncalibrated(denoiser: Checkpoint, confidence: Checkpoint) -> Denoiser:
    """A denoiser whose error bound is the confidence network's own."""
    tables = {"denoiser": denoiser.identity, **UNIT_TABLES}
    return Denoiser(denoiser, confidence=dataclasses.replace(confidence, calibration=tables))


def _observe(
    denoiser: Denoiser, noisy: np.ndarray, clean: np.ndarray, sigma: Any = "auto"
) -> tuple[str, Observation] | None:
    """Restores [height, width, channels], and compares its error with its bound.

    Gives its table too, "known" or "blind"; or None if no noise was found.
    """
    pipeline = denoiser.pipeline(from_array(noisy)[0], Options(sigma=sigma, dtype="float32"))
    frame = pipeline.frame(0, lambda _: None)
    transform = frame.planes[0].transform
    if not transform.noise.sigma:
        return None
    error = block_error(whole_blocks(clean), whole_blocks(frame.fuse()))[0]
    ratios = error / (frame.error_bound().mean(-1)[*map(slice, error.shape)] + 1e-30)
    mode = denoiser.network(transform.white).calibration_mode(transform.noise)
    gray = len(frame.planes[0].deep) == 1
    return mode, Observation(ratios, transform.mean_sigma, gray)


def calibrate(
    denoiser: Checkpoint, confidence: Checkpoint, batches: Iterable[Sample]
) -> dict[str, Any]:
    """A checkpoint's `calibration`, from patches whose sigma map is negative if it is unknown."""
    restorer = uncalibrated(denoiser, confidence)

    def work(patch: Sample) -> tuple[str, Observation] | None:
        sigma = "auto" if patch.sigma_map.min() < 0 else patch.sigma_map[..., 0]
        return _observe(restorer, np.asarray(patch.noisy), np.asarray(patch.clean), sigma)

    patches = (Sample(*parts) for batch in batches for parts in zip(*batch, strict=True))
    observed = list(filter(None, tiling.in_parallel(work, patches)))
    tables = {
        mode: dataclasses.asdict(Calibration.fit([x for its, x in observed if its == mode]))
        for mode in sorted({mode for mode, _ in observed})
    }
    return {"denoiser": denoiser.identity, **tables}
