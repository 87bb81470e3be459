"""PSNR and SSIM over a set, beside the paper's."""

from collections.abc import Sequence

import numpy as np

from cfm_jax.evaluation.metrics import quality
from cfm_jax.evaluation.published import published
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trial, Trials
from cfm_jax.psnr import psnr
from data_pipelines.files import write_pixels

LEGEND = "Means over images. PSNR in dB; SSIM with a uniform 7x7 window."


def _row(trials: Trials, sigma: float | None) -> Row:
    mode = "blind" if trials.real else trials.mode
    protocol = "real" if trials.real else trials.protocol

    def measure(trial: Trial) -> list[float]:
        noisy = trial.scaled(trial.noisy)
        if trial.sigma is not None and mode == "network":
            image = trials.denoiser.network().predict(
                noisy, trial.sigma / trial.full, best=trials.options.best
            )
        else:
            image = trial.scaled(trials.restore(trial).image)
        if trial.number == 0:
            strip = np.rint(255 * np.hstack([noisy, image, trial.clean]).clip(0, 1)).astype(
                np.uint8
            )
            name = protocol if sigma is None else f"{protocol}-{mode}-{sigma:g}"
            write_pixels(trials.path(name), strip, overwrite=True)
        return [float(psnr(trial.clean, noisy)), *np.asarray(quality(trial.clean, image))[:2]]

    before, after, ssim = np.mean(trials.each(measure, sigma), 0, float).tolist()
    paper = published(protocol, trials.name, sigma) if trials.whole else None
    return {
        "dataset": trials.name,
        "images": len(trials.examples),
        "protocol": protocol,
        "mode": mode,
        "sigma": sigma and float(sigma),
        "noisy_psnr": before,
        "psnr": after,
        "ssim": ssim,
        "paper_psnr": paper and paper[0],
        "paper_ssim": paper and paper[1],
        "psnr_difference": paper and after - paper[0],
        "ssim_difference": paper and ssim - paper[1],
    }


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each level, or one for a set of real noise. Saves noisy, result and clean."""
    return [_row(trials, None)] if trials.real else [_row(trials, sigma) for sigma in sigmas]
