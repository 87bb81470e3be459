"""The noise that test images are given. Images and sigmas are on a 0..1 scale."""

import jax
import numpy as np

from data_pipelines.synthesis.detector import photon_counts


def poisson(mean: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Poisson counts, from as many draws of a standard normal."""
    return np.asarray(jax.jit(photon_counts)(mean, normal), np.float64)


def variant_map(height: int, width: int) -> np.ndarray:
    """CFMNet's Eq. 9, scaled to 0..1."""
    x, y = np.meshgrid(*(6 * np.arange(n) / n - 3 for n in (height, width)), indexing="ij")
    f = 3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
    f -= 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
    return ((f - f.min()) / np.ptp(f)).astype(np.float32)


def corrupt(
    clean: np.ndarray, sigma: float, protocol: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The noisy image and its sigma, or map of sigma.

    "paper" and "variant" are neither clipped nor rounded. "clipped" is an 8-bit file's pixels.
    "poisson" has a mean variance of `sigma**2`.
    """
    sigma_map = np.asarray(sigma * (variant_map(*clean.shape[:2]) if protocol == "variant" else 1))
    normal = rng.standard_normal(clean.shape, np.float32)
    if protocol == "poisson":
        photon = max(sigma**2, 1e-12) / max(clean.mean(), 1e-6)
        return (photon * poisson(clean / photon, normal)).astype(np.float32), sigma_map
    noisy = clean + np.atleast_3d(sigma_map).astype(np.float32) * normal
    if protocol == "clipped":
        noisy = np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)
    return noisy, sigma_map
