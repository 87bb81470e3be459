"""Draws the experiments' figures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from data_pipelines.atomic import atomic


def _save(figure: Figure, path: Path) -> None:
    with atomic(path, overwrite=True) as draft:
        figure.savefig(draft, dpi=80)


def weight_curves(
    path: Path,
    weights: np.ndarray,
    curves: Mapping[str, Mapping[str, np.ndarray]],
    automatic: Mapping[str, tuple[float, np.ndarray]],
) -> None:
    """CCID's Figs. 7, 14 and 16: for each case a row of PSNR, SSIM and MSE, a line a fusion."""
    figure = Figure((13, 3 * len(curves)), layout="constrained")
    grid = figure.subplots(len(curves), 3, squeeze=False)
    for row, (case, lines) in zip(grid, curves.items(), strict=True):
        for i, (axes, metric) in enumerate(zip(row, ("PSNR (dB)", "SSIM", "MSE"), strict=True)):
            for name, line in lines.items():
                axes.plot(weights, line[:, i], "-" if "guided" in name else "--", label=name)
            axes.plot(automatic[case][0], automatic[case][1][i], "k*", label="automatic weight")
            axes.set(xlabel="weight", ylabel=metric, title=case)
    grid[0, 0].legend(fontsize="small")
    _save(figure, path)


def confidence_figures(path: Path, cases: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """CCID's Figs. 9, 10 and 12, and calibration, from each case's values for every block."""
    figure = Figure((16, 9), layout="constrained")
    (signed, absolute, truth), (errors, coverage, unused) = figure.subplots(2, 3)
    unused.axis("off")
    boxes = {"showfliers": False, "orientation": "horizontal"}
    misses = [case["true confidence"] - case["confidence"] for case in cases.values()]
    signed.boxplot(misses, tick_labels=list(cases), **boxes)
    signed.set(title="True less predicted confidence (below 0: too confident)")
    absolute.boxplot([abs(miss) for miss in misses], tick_labels=list(cases), **boxes)
    absolute.set(title="The size of that difference")
    for name, key in (("network", "true confidence"), ("filter", "reliable confidence")):
        values = np.concatenate([case[key] for case in cases.values()])
        truth.hist(values, np.linspace(0.7, 1, 61).tolist(), density=True, alpha=0.6, label=name)
    truth.set(title="True confidence of each image, over all cases")
    truth.legend()
    for name, case in cases.items():
        tenths = np.array_split(case["confidence"].argsort()[::-1], 10)
        predicted, actual, covered = (
            np.array([case[key][tenth].mean() for tenth in tenths])
            for key in ("confidence", "true confidence", "covered")
        )
        errors.plot(predicted, actual, ".-", label=name)
        coverage.plot(range(1, 11), covered, ".-")
    errors.axline((1, 1), slope=1, color="gray", linestyle=":")
    errors.set(title="Calibration", xlabel="predicted confidence", ylabel="true confidence")
    coverage.axhline(0.9, color="gray", linestyle=":")
    coverage.set(
        title="Blocks within their bound", xlabel="tenth, most confident first", ylim=(0, 1)
    )
    unused.legend(*errors.get_legend_handles_labels(), loc="center left")
    _save(figure, path)
