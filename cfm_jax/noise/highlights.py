"""The noise on bright objects that are too small or too detailed to have flat blocks.

Beads, stars and cells on a dark background are such objects. Optics pass almost nothing at a
block's highest frequencies, so power that is level across those is noise.
"""

import numpy as np

from cfm_jax.noise import spectrum
from cfm_jax.noise.curve import Point

_OCTAVES = 6
_FEWEST_BLOCKS = 10
_LEVEL = 1.35  # The power in the second highest band over that in the highest, in white noise.
_EXCESS = 1.4
_WEIGHT = 0.05  # As a share of all blocks.


def unexplained(power: np.ndarray, brightness: np.ndarray, offset: float, expected: np.ndarray) -> list[Point]:
    """A point for each octave of brightness over `offset` that shows noise; or none at all.

    Args:
        power: Of blocks, as [blocks, 64].
        expected: Their noise's variance. Only noise that is well over it counts.
    """
    signal = brightness - offset
    if len(signal) < _FEWEST_BLOCKS or (top := np.sort(signal)[-_FEWEST_BLOCKS]) <= 0:
        return []
    octaves = np.floor(np.log2(top / np.maximum(signal, top / 2**_OCTAVES))).clip(0)
    found, excesses = [], 0
    for octave in range(_OCTAVES):
        if len(group := np.flatnonzero(octaves == octave)) < _FEWEST_BLOCKS:
            continue
        detail = power[group][:, spectrum.MIDDLE].sum(1) / signal[group]
        group = group[detail.argsort()[: max(2 * _FEWEST_BLOCKS, len(group) // 2)]]
        mean = power[group].mean(0)
        variance = float(mean[spectrum.HIGHEST].mean())
        if (slope := float(mean[spectrum.NEXT_HIGHEST].mean()) / (variance + 1e-20)) < _LEVEL and variance:
            excesses += variance > _EXCESS * expected[group].mean()
            weight = round(_WEIGHT * len(signal))
            found.append(Point(brightness[group].mean(), variance, slope, 0, 0, weight))
    return found if excesses >= 2 else []
