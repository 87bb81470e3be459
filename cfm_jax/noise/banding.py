"""Finds the offsets that whole rows or columns share. They reach further than a network sees."""

import numpy as np
import scipy

from cfm_jax.noise.model import Noise

_MOST_SAMPLED, _RUN = 2048, 4  # Pixels along a row, and how many are averaged into a value.
_AROUND = 11, 3  # The rows and values over which the picture's own steps are judged.


def _is_random(steps: np.ndarray) -> bool:
    """Whether steps between rows are those of independent offsets, and not of a grating."""
    steps = steps - steps.mean()
    power = abs(np.fft.rfft(steps)) ** 2
    # Independent offsets make each step undo half of the last, and favour no one period.
    return steps[1:] @ steps[:-1] < -0.25 * (steps @ steps) and power.max() < 16 * power.mean()


def _steps(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offset's step from each row to the next, and its variance. Plain areas count most."""
    gray = pixels[:, :: -(-pixels.shape[1] // _MOST_SAMPLED)].mean(-1, dtype=np.float64)
    run = min(_RUN, gray.shape[1])
    values = gray[:, : gray.shape[1] // run * run].reshape(len(gray), -1, run).mean(2)
    differences = np.nan_to_num(np.diff(values, axis=0), posinf=0, neginf=0)
    squares = (differences - np.median(differences, axis=1, keepdims=True)) ** 2
    local = scipy.ndimage.uniform_filter(squares, _AROUND)
    # Areas without noise, such as a border, have no banding either.
    varied = scipy.ndimage.maximum_filter(differences != 0, _AROUND)
    noise = np.quantile(local[varied], 0.1) + 1e-30 if varied.any() else 1.0
    variances = np.maximum(local, noise) - noise / 2
    weights = (varied + 1e-9) / (variances * (1 + (squares / (9 * noise)) ** 2)) + 1e-300
    weights /= weights.sum(1, keepdims=True)
    # Neighbouring values share the picture's edges, so they are not as many as they seem.
    return (weights * differences).sum(1), 2.5 * (weights**2 * variances).sum(1)


def _row_offsets(pixels: np.ndarray, deviation: float) -> np.ndarray:
    """The most probable offsets, given the step from each row to the next.

    They minimise `sum((diff(offsets) - steps)**2 / variances) + sum(offsets**2) / deviation**2`.
    """
    if not deviation or len(pixels) < 3:
        return np.zeros(len(pixels))
    with np.errstate(invalid="ignore", over="ignore"):
        steps, variances = _steps(pixels)
    if not _is_random(steps.clip(-5 * deviation, 5 * deviation)):
        return np.zeros(len(pixels))
    variances += (0.02 * deviation) ** 2
    weights = np.where(abs(steps) < 5 * deviation, deviation**2 / variances, 0)
    diagonal = 1 + np.pad(weights, (1, 0)) + np.pad(weights, (0, 1))
    pulls = -np.diff(np.pad(weights * steps, 1))
    return scipy.linalg.solveh_banded([np.pad(-weights, (1, 0)), diagonal], pulls)


def line_offsets(pixels: np.ndarray, noise: Noise) -> np.ndarray:
    """What banding added to [height, width, channels], as [height, width, 1]."""
    # Lines far stronger than the other noise are the picture's own.
    if not 0 < max(noise.row_noise, noise.column_noise) < 3 * noise.sigma:
        return np.broadcast_to(np.float32(0), (*pixels.shape[:2], 1))
    rows = _row_offsets(pixels, noise.row_noise).astype(np.float32)
    columns = _row_offsets(pixels.swapaxes(0, 1), noise.column_noise).astype(np.float32)
    return np.add.outer(rows, columns)[..., None]
