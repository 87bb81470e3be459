"""Split conformal calibration of the error bound, apart for gray and colour and by noise level."""

from collections.abc import Mapping
from typing import Any

import numpy as np

COVERAGE = 0.9
_GROUPS = 4


def fit(ratios: np.ndarray, levels: np.ndarray, gray: np.ndarray) -> dict[str, Any]:
    """The factors that make a bound cover `COVERAGE` of held-out blocks.

    Args:
        ratios: Each block's error over its bound, as [patches, rows, columns].
        levels: The deviation of each patch's noise.
        gray: Whether each patch is gray.
    """
    tables = {}
    for kind, chosen in (("gray", gray), ("colour", ~gray)):
        patches = np.flatnonzero(chosen if chosen.sum() >= _GROUPS else gray | ~gray)
        groups = np.array_split(patches[levels[patches].argsort()], _GROUPS)
        tables[kind] = {
            "levels": [float(np.median(levels[group])) for group in groups],
            "factors": [float(np.quantile(ratios[group], COVERAGE)) for group in groups],
        }
    return tables


def factor(tables: Mapping[str, Any], level: float, *, gray: bool) -> float:
    """What `fit` found for an image with this noise level, interpolated."""
    table = tables["gray" if gray else "colour"]
    return float(np.interp(level, table["levels"], table["factors"]))
