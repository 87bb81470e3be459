"""Clean gray movies and z-stacks, as [frames, height, width] on a 0..1 scale."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

_FILAMENTS_A_PIXEL = 0.002
_BLUR = 1.5, 1.1, 1.1  # A microscope's, in planes and pixels.


def drifting(picture: np.ndarray, frames: int, speed: float) -> np.ndarray:
    """A picture that moves `speed` pixels a frame, cut to the part that stays in view."""
    step, margin = speed * np.array([0.6, 0.8]), int(np.ceil(speed * frames))
    moved = [ndimage.shift(picture, t * step, mode="mirror") for t in range(frames)]
    return np.stack(moved)[:, margin:, margin:].clip(0, 1)


def filament_stack(rng: Generator, frames: int, side: int) -> np.ndarray:
    """Curved filaments that run mostly along the planes, under a blur in three dimensions."""
    shape, count = np.array([frames + 8, side, side]), round(_FILAMENTS_A_PIXEL * side**2)
    turns = rng.normal(size=(count, 300, 3)) * np.r_[1, [0.03] * 299].reshape(1, -1, 1)
    headings = turns.cumsum(1) * np.reshape([0.25, 1, 1], (1, 1, 3))
    steps = 0.5 * headings / np.linalg.norm(headings, axis=2, keepdims=True)
    points = np.rint(rng.uniform(0, shape, (count, 1, 3)) + steps.cumsum(1)).astype(int)
    inside = ((points >= 0) & (points < shape)).all(2)
    volume = np.zeros(tuple(shape))
    np.add.at(volume, tuple(points[inside].T), rng.uniform(0.4, 1, count)[inside.nonzero()[0]])
    volume = ndimage.gaussian_filter(volume, _BLUR)[4:-4]
    return 0.05 + 0.9 * (volume / np.quantile(volume, 0.9995)).clip(0, 1)
