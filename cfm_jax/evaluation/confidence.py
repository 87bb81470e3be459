"""CCID's confidence experiments: how well the map ranks blocks, and whether its bound holds."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trial, Trials
from cfm_jax.models.confidence import BLOCK, block_error, confidence_of
from cfm_jax.models.layers import space_to_depth

LEGEND = (
    "Spearman: rank correlation with the true error of blocks, mean over images; detail: the same "
    "for the deviation of the result in each block. Coverage: blocks within their bound."
)


def _measure(
    trials: Trials, misstated: float, trial: Trial
) -> tuple[list[float], dict[str, np.ndarray]]:
    from scipy.stats import spearmanr

    result = trials.restore(trial, misstated)
    rows, columns = (n // BLOCK for n in trial.clean.shape[:2])
    clean, deep, reliable = (
        x[None, : BLOCK * rows, : BLOCK * columns]
        for x in (trial.clean, trial.scaled(result.deep), trial.scaled(result.reliable))
    )

    def whole_blocks(values: np.ndarray) -> np.ndarray:
        return np.atleast_3d(values)[:rows, :columns].mean(-1).ravel()

    error, confidence = block_error(clean, deep).ravel(), whole_blocks(result.confidence)
    detail = space_to_depth(deep.mean(-1, keepdims=True), BLOCK).std(-1).ravel()
    bound = result.error_bound
    blocks = {
        "confidence": confidence,
        "true confidence": confidence_of(error),
        "reliable confidence": confidence_of(block_error(clean, reliable).ravel()),
        "covered": error * np.nan if bound is None else error <= whole_blocks(trial.scaled(bound)),
    }
    return [spearmanr(x, error).statistic for x in (-confidence, detail)], blocks


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each sigma, given rightly, halved and doubled; or one for unknown noise."""
    from cfm_jax.evaluation import plots

    levels: Sequence[float | None] = [None] if trials.real else sigmas
    blind = trials.real or trials.mode == "blind"
    rows, cases = [], {}
    for sigma, misstated in itertools.product(levels, (1,) if blind else (1, 0.5, 2)):
        ranks, each = zip(
            *trials.each(functools.partial(_measure, trials, misstated), sigma), strict=True
        )
        blocks = {key: np.concatenate([image[key] for image in each]) for key in each[0]}
        stated = None if sigma is None or blind else float(misstated * sigma)
        cases[f"sigma {sigma}, told {stated}" if sigma else "real noise"] = blocks
        (spearman, detail), coverage = np.mean(ranks, 0).tolist(), float(blocks["covered"].mean())
        rows.append(
            {
                "dataset": trials.name,
                "sigma": sigma and float(sigma),
                "told": stated,
                "spearman": spearman,
                "detail": detail,
                "coverage": None if np.isnan(coverage) else coverage,
                "confidence_error": float(
                    abs(blocks["confidence"] - blocks["true confidence"]).mean()
                ),
            }
        )
    plots.confidence_figures(trials.path("confidence"), cases)
    return rows
