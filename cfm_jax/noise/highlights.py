"""The noise on bright objects that are too small or too detailed to have flat blocks.

Beads, stars and cells on a dark background are such objects. Optics pass almost nothing at a
block's highest frequencies, so power that is level across those is noise.
"""

import numpy as np

from cfm_jax.noise import curve, spectrum
from cfm_jax.noise.curve import Point

_BANDS = spectrum.HIGHEST, spectrum.NEXT_HIGHEST, spectrum.MIDDLE
_OCTAVES = 6
_FEWEST_BLOCKS = 10
_LEVEL = 1.35  # The power in the second highest band over that in the highest, in white noise.
_EVEN = 4  # How far blocks of noise differ. Those with sharp corners differ far more.
_EXCESS = 1.4  # Over the variance that was expected.
_WEIGHT = 0.05  # As a share of all blocks.


def added_to(
    points: list[Point], lowest: float, power: np.ndarray, brightness: np.ndarray
) -> list[Point]:
    """`points`, with one for each octave of brightness if those show far more noise than they do.

    Args:
        lowest: As for `curve.fit_above`.
        power: Of blocks, as [blocks, 64].
        brightness: Their means, with the `pixel_weights` of the highest band.
    """
    offset, terms = curve.fit_above(points, lowest)
    signal = np.maximum(brightness - offset, 0)
    expected = np.polyval(terms[::-1], signal)
    if len(signal) < _FEWEST_BLOCKS or (top := np.sort(signal)[-_FEWEST_BLOCKS]) <= 0:
        return points
    octaves = np.floor(np.log2(top / np.maximum(signal, top / 2**_OCTAVES))).clip(0)
    found, excesses = [], 0
    for octave in range(_OCTAVES):
        if len(group := np.flatnonzero(octaves == octave)) < _FEWEST_BLOCKS:
            continue
        highest, lower, detail = (power[group][:, band].mean(1) / signal[group] for band in _BANDS)
        plain = detail.argsort()[: max(2 * _FEWEST_BLOCKS, len(group) // 2)]
        slope = float(lower[plain].mean() / (highest[plain].mean() + 1e-20))
        least, most = np.quantile((highest + lower)[plain], [0.2, 0.9])
        if slope < _LEVEL and most < _EVEN * least:
            variance = highest[plain].mean() * signal[group].mean()
            excesses += variance > _EXCESS * expected[group].mean()
            weight = round(_WEIGHT * len(signal))
            found.append(Point(brightness[group].mean(), variance, slope, 0, 0, weight))
    return curve.with_better(points, found) if excesses >= 2 else points
