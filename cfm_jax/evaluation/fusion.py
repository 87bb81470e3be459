"""CCID's fusion experiments: quality against the weight, in and out of distribution."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import fusion
from cfm_jax.evaluation.metrics import quality
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trial, Trials
from cfm_jax.inference.options import FUSIONS

LEGEND = (
    "Mean PSNR in dB. The best weight is the one best for the whole case, found with the truth."
)
WEIGHTS = np.array(
    [0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1], np.float32
)


def _label(method: str, guided: bool) -> str:
    return f"{method}, guided" if guided else method


@functools.partial(jax.jit, static_argnums=0)
def _curve(
    method: str, clean: Array, reliable: Array, deep: Array, confidence: Array | None
) -> Array:
    def at(weight: Array) -> Array:
        planes = (jnp.moveaxis(x, -1, 0) for x in (reliable, deep))
        return quality(
            clean, jnp.moveaxis(fusion.fuse(*planes, weight, confidence, method=method), 0, -1)
        )

    return jax.lax.map(at, WEIGHTS)


def _cases(sigma: float) -> dict[str, tuple[float, str, float]]:
    """Each case's true sigma, its protocol, and the sigma that the denoiser is given."""
    return {
        f"sigma {sigma:g}": (sigma, "paper", sigma),
        f"sigma {1.2 * sigma:g} told {sigma:g}": (1.2 * sigma, "paper", sigma),
        f"sigma {1.4 * sigma:g} told {sigma:g}": (1.4 * sigma, "paper", sigma),
        f"Poisson told {sigma:g}": (sigma, "poisson", sigma),
        f"sigma {sigma:g} told {sigma / 2:g}": (sigma, "paper", sigma / 2),
        f"sigma {sigma:g} told {2 * sigma:g}": (sigma, "paper", 2 * sigma),
    }


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each case, for the fusion in `trials.options`. The plot has every fusion."""
    from cfm_jax.evaluation import plots

    variants = list(itertools.product(FUSIONS, (False, True)))

    def measure(given: float, trial: Trial) -> tuple[float, Array, list[Array]]:
        result = trials.restore(trial, given)
        images = trial.clean, trial.scaled(result.reliable), trial.scaled(result.deep)
        blocks = np.atleast_3d(result.confidence).min(-1)
        lines = [_curve(method, *images, blocks if guided else None) for method, guided in variants]
        return (
            float(np.mean(result.weight)),
            quality(trial.clean, trial.scaled(result.image)),
            lines,
        )

    cases = {name: case for sigma in sigmas for name, case in _cases(sigma).items()}
    curves, automatic, rows = {}, {}, []
    for name, (sigma, protocol, given) in (
        {"real noise": (1, "", 1)} if trials.real else cases
    ).items():
        figures = trials.each(functools.partial(measure, given / (sigma or 1)), sigma, protocol)
        weight, chosen, lines = (np.mean(x, 0, float) for x in zip(*figures, strict=True))
        curves[name] = {
            _label(*variant): line for variant, line in zip(variants, lines, strict=True)
        }
        automatic[name] = weight, chosen
        psnr = curves[name][_label(trials.options.fusion, trials.options.guided)][:, 0]
        rows.append(
            {
                "dataset": trials.name,
                "case": name,
                "reliable_psnr": psnr[0],
                "deep_psnr": psnr[-1],
                "best_psnr": psnr.max(),
                "best_weight": round(float(WEIGHTS[psnr.argmax()]), 2),
                "auto_psnr": chosen[0],
                "auto_weight": weight,
            }
        )
    plots.weight_curves(trials.path("fusion"), WEIGHTS, curves, automatic)
    return rows
