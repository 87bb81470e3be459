"""Finds the offsets that whole rows or columns share. They reach further than a network sees."""

import numpy as np

from cfm_jax.noise.model import Noise

_MOST_SAMPLED = 2048  # Values along a row.


def _is_random(steps: np.ndarray) -> bool:
    """Whether steps between rows are those of independent offsets, and not of a grating."""
    steps = steps - steps.mean()
    power = abs(np.fft.rfft(steps)) ** 2
    # Independent offsets make each step undo half of the last, and favour no one period.
    return steps[1:] @ steps[:-1] < -0.25 * (steps @ steps) and power.max() < 16 * power.mean()


def _row_offsets(pixels: np.ndarray, deviation: float) -> np.ndarray:
    """The most probable offsets, given the median step from each row to the next.

    They minimise `sum((diff(offsets) - steps)**2 / variances) + sum(offsets**2) / deviation**2`.
    """
    from scipy.linalg import solveh_banded

    if not deviation or len(pixels) < 3:
        return np.zeros(len(pixels))
    rows = pixels[:, :: -(-pixels[0].size // _MOST_SAMPLED)].reshape(len(pixels), -1)
    differences = np.nan_to_num(np.diff(rows.astype(float), axis=0), posinf=0, neginf=0)
    steps = np.median(differences, axis=1)
    if not _is_random(steps.clip(-5 * deviation, 5 * deviation)):
        return np.zeros(len(pixels))
    spread = 1.48 * np.median(abs(differences - steps[:, None]), axis=1)
    # What a median adds to the variance of a mean, and a share for the picture's horizontal edges.
    variances = spread**2 * (0.6 / rows.shape[1] + 0.001) + (0.02 * deviation) ** 2
    weights = np.where(abs(steps) < 5 * deviation, deviation**2 / variances, 0)
    diagonal = 1 + np.pad(weights, (1, 0)) + np.pad(weights, (0, 1))
    pulls = -np.diff(np.pad(weights * steps, 1))
    return solveh_banded([np.pad(-weights, (1, 0)), diagonal], pulls)


def line_offsets(pixels: np.ndarray, noise: Noise) -> np.ndarray:
    """What banding added to [height, width, channels], as [height, width, 1]."""
    # Lines far stronger than the other noise are the picture's own.
    if not 0 < max(noise.row_noise, noise.column_noise) < 3 * noise.sigma:
        return np.broadcast_to(np.float32(0), (*pixels.shape[:2], 1))
    rows = _row_offsets(pixels, noise.row_noise).astype(np.float32)
    columns = _row_offsets(pixels.swapaxes(0, 1), noise.column_noise).astype(np.float32)
    return np.add.outer(rows, columns)[..., None]
