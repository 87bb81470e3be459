"""CCID's confidence experiments: how well the map ranks blocks, and whether its bound holds."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from cfm_jax.confidence.overlay import THRESHOLD
from cfm_jax.confidence.references import block_means, matched
from cfm_jax.evaluation import plots
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trial, Trials
from cfm_jax.models.confidence import BLOCK, confidence_of, whole_blocks
from cfm_jax.models.layers import space_to_depth

LEGEND = (
    "Spearman: rank correlation with the true error of blocks, mean over images; detail: the same "
    "for the deviation of the result in each block. Coverage: blocks within their bound; in nine "
    "images of ten it is at least the low figure. Bright: in each image's brightest fifth. Width: "
    "the median of the bound over the error. Bad and good flagged: doubtful blocks among those "
    "with an error over 5%, and under 1.5%, of the range. A pair's clean image is first matched "
    "to the noisy one in brightness."
)
_BAD, _GOOD = 0.05, 0.015


def _measure(trials: Trials, misstated: float, trial: Trial) -> dict[str, np.ndarray]:
    """Values for each whole block."""
    result, clean = trials.restore(trial, misstated), trial.clean
    clean = matched(clean, trial.scaled(trial.noisy)) if trials.real else clean
    image, reliable = trial.scaled(result.image), trial.scaled(result.reliable)
    error, brightness = block_means(abs(image - clean)), block_means(clean)

    def cut(values: np.ndarray) -> np.ndarray:
        return np.atleast_3d(values)[*map(slice, error.shape)].mean(-1)

    bound = result.error_bound
    return {
        "error": error,
        "bound": error * np.nan if bound is None else cut(trial.scaled(bound)),
        "detail": space_to_depth(whole_blocks(image.mean(-1, keepdims=True)), BLOCK)[0].std(-1),
        "bright": brightness >= np.quantile(brightness, 0.8),
        "relative error": error / (np.ptp(np.quantile(image, [2e-4, 1 - 2e-4])) or 1),
        "flagged": cut(result.doubt) > THRESHOLD,
        "confidence": cut(result.confidence),
        "true confidence": confidence_of(error),
        "reliable confidence": confidence_of(block_means(abs(reliable - clean))),
    }


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if np.size(values) and not np.isnan(values).any() else None


def _figures(images: Sequence[dict[str, np.ndarray]], blocks: dict[str, np.ndarray]) -> Row:
    def rank(name: str, sign: int) -> float | None:
        return _mean([sign * spearmanr(x[name], x["error"], None).statistic for x in images])

    covered, relative = blocks["covered"], blocks["relative error"]
    each = [
        part.mean() for part in np.split(covered, np.cumsum([x["error"].size for x in images]))[:-1]
    ]
    return {
        "spearman": rank("confidence", -1),
        "detail": rank("detail", 1),
        "coverage": _mean(covered),
        "low": _mean(np.quantile(each, 0.1, method="lower")),
        "bright": _mean(covered[blocks["bright"]]),
        "width": _mean(np.median(blocks["bound"] / (blocks["error"] + 1e-12))),
        "bad_flagged": _mean(blocks["flagged"][relative > _BAD]),
        "good_flagged": _mean(blocks["flagged"][relative < _GOOD]),
        "confidence_error": _mean(abs(blocks["confidence"] - blocks["true confidence"])),
    }


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each sigma, given rightly, halved and doubled; or one for unknown noise."""
    levels: Sequence[float | None] = [None] if trials.real else sigmas
    blind = trials.real or trials.mode == "blind"
    rows, cases = [], {}
    for sigma, misstated in itertools.product(levels, (1,) if blind else (1, 0.5, 2)):
        images = trials.each(functools.partial(_measure, trials, misstated), sigma)
        blocks = {key: np.concatenate([x[key].ravel() for x in images]) for key in images[0]}
        blocks["covered"] = np.heaviside(blocks["bound"] - blocks["error"], 1)
        stated = None if sigma is None or blind else float(misstated * sigma)
        cases[f"sigma {sigma}, told {stated}" if sigma else "real noise"] = blocks
        case = {"dataset": trials.name, "sigma": sigma and float(sigma), "told": stated}
        rows.append(case | _figures(images, blocks))
    plots.confidence_figures(trials.path("confidence"), cases)
    return rows
