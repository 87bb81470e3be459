"""Quick blurs of whole stacks."""

from collections.abc import Iterator

import numpy as np


def blur(planes: np.ndarray, step: int) -> np.ndarray:
    """The binomial filter [1, 2, 1] / 4 on the last two axes, with its taps `step` apart."""
    x = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(step, step)] * 2, "reflect")
    rows = x[..., : -2 * step, :] + x[..., 2 * step :, :]
    rows += 2 * x[..., step:-step, :]
    out = rows[..., : -2 * step] + rows[..., 2 * step :]
    out += 2 * rows[..., step:-step]
    return np.multiply(out, 1 / 16, out=out)


def blurs(planes: np.ndarray, count: int) -> Iterator[tuple[int, np.ndarray, float]]:
    """Ever wider blurs, each with its step, and the share of white noise's deviation it leaves."""
    kernel = np.ones(1)
    for step in (2**scale for scale in range(count)):
        planes = blur(planes, step)
        kernel = np.convolve(kernel, np.kron([0.25, 0.5, 0.25], np.eye(step)[0]))
        yield step, planes, float(kernel @ kernel)
