"""The bias of clipped noise, which no mean over frames takes out."""

import statistics

import numpy as np

from cfm_jax.stacks.level import NoiseLevel, per_frame

# For unit noise, how far clipping moves the mean of a value that is `_STEPS` from the limit.
_STEPS = np.linspace(0, 3, 25)
_NORMAL = statistics.NormalDist()  # Importing SciPy's would slow every command's start.
_LIFTS = np.array([_NORMAL.pdf(x) - x * _NORMAL.cdf(-x) for x in _STEPS])


def _lift(values: np.ndarray, level: NoiseLevel, distances: np.ndarray) -> np.ndarray:
    """How far clipping moves the noise's mean: `_LIFTS` at these `distances` from a limit."""
    total, sigmas = np.zeros_like(values), per_frame(level.sigmas)
    for limit, sign in zip(level.limits.tolist(), (1, -1), strict=True):
        if np.isfinite(limit):
            steps = sign * (values - limit) / sigmas
            near = steps < distances[-1]
            lifts = np.interp(steps[near], distances, _LIFTS)
            total[near] += sign * lifts * np.broadcast_to(sigmas, near.shape)[near]
    return total


def clipped_mean(values: np.ndarray, level: NoiseLevel) -> np.ndarray:
    """The mean of true `values` under noise that is then clipped."""
    return values + _lift(values, level, _STEPS)


def with_clipping_undone(means: np.ndarray, level: NoiseLevel) -> np.ndarray:
    """The inverse of `clipped_mean`. In a single frame, the network sees to this itself."""
    return (means - _lift(means, level, _STEPS + _LIFTS)).clip(*level.limits.tolist())
