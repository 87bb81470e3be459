"""What is removed in one place is believed only if a like amount is removed from the rest."""

from typing import NamedTuple

import numpy as np
import scipy

from cfm_jax.inference.texture.evidence import cell_means


class _Test(NamedTuple):
    """Takes the cells whose variance is up to `busiest` times a power of noise.

    That power is believed up to `allowance` times a `quantile` of what is removed from them.
    """

    busiest: float
    quantile: float
    allowance: float


# Detail hides noise, so many busy cells may lose little. Few plain ones may lose next to nothing.
_TESTS = _Test(30, 0.4, 3), _Test(3, 0.1, 20)
# The powers that are put to the test, as shares of the measured noise's.
_POWERS = 2.0 ** np.arange(-6, 1)
# A cell with less variance than this share of a power cannot hold it, as a border cannot.
_QUIETEST = 0.3
_FEWEST_CELLS, _MOST_CELLS = 8, 10_000
_BLUR = 3.0  # In blocks.


def _cells(blocks: np.ndarray) -> np.ndarray:
    """The means of whole cells, from all over the picture."""
    rows, columns = (n // 2 * 2 for n in blocks.shape)
    step = 1 + int((blocks.size / 4 / _MOST_CELLS) ** 0.5)
    return cell_means(blocks[:rows, :columns])[::step, ::step].ravel()


def shares(removed: np.ndarray, variance: np.ndarray, sigma: float) -> np.ndarray:
    """For each block, the share of what was removed that is texture.

    Args:
        removed: Each block's mean square of what the network removed.
        variance: Each block's variance in the noisy image.
        sigma: The measured noise's standard deviation.
    """
    lost, busy, powers = _cells(removed), _cells(variance), _POWERS * sigma**2

    def believed(power: float, test: _Test) -> float:
        others = np.sort(lost[(busy > _QUIETEST * power) & (busy < test.busiest * power)])
        if len(others) < _FEWEST_CELLS:
            return 1.0
        return min(1.0, test.allowance * others[int(test.quantile * len(others))] / power) ** 0.5

    trusted = [min(believed(power, test) for test in _TESTS) for power in powers]
    if min(trusted) == 1:
        return np.zeros(removed.shape, np.float32)
    local = np.maximum(scipy.ndimage.gaussian_filter(removed, _BLUR), powers[0])
    return (1 - np.interp(np.log(local), np.log(powers), trusted)).astype(np.float32)
