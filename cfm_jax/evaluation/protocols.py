"""The noise that test images are given. Images and levels are on a 0..1 scale."""

import numpy as np


def variant_map(height: int, width: int) -> np.ndarray:
    """CFMNet's Eq. 9, scaled to 0..1."""
    x, y = np.meshgrid(*(6 * np.arange(n) / n - 3 for n in (height, width)), indexing="ij")
    f = 3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
    f -= 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
    return ((f - f.min()) / np.ptp(f)).astype(np.float32)


def corrupt(
    clean: np.ndarray, level: float, protocol: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The noisy image and its level, or map of levels.

    "paper" and "variant" are neither clipped nor rounded. "clipped" is an 8-bit file's pixels.
    "poisson" has a mean variance of `level**2`.
    """
    levels = np.asarray(level * (variant_map(*clean.shape[:2]) if protocol == "variant" else 1))
    if protocol == "poisson":
        step = max(level**2, 1e-12) / max(clean.mean(), 1e-6)
        return (step * rng.poisson(clean / step)).astype(np.float32), levels
    noisy = clean + levels[..., None].astype(np.float32) * rng.standard_normal(
        clean.shape, np.float32
    )
    return np.rint(255 * noisy.clip(0, 1)).astype(
        np.uint8
    ) if protocol == "clipped" else noisy, levels
