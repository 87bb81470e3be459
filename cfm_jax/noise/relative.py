"""A quick measure of noise, for comparing the frames of one stack."""

import numpy as np

from cfm_jax.noise import spectrum


def fine_noise(blocks: np.ndarray, correlated: bool = False, share: float = 0.12) -> float:
    """The standard deviation of fine detail in the flattest `share` of `sample_blocks`.

    For white noise that is sigma. Blocks that are clipped, constant or not finite do not count.
    """
    blocks = blocks[np.isfinite(blocks).all((1, 2)) & (blocks != blocks[..., :1]).any((1, 2))]
    if not len(blocks):
        return 0.0
    low, high = blocks.min(), blocks.max()
    at_limit = np.mean((blocks == low) | (blocks == high), (1, 2))
    blocks = blocks[at_limit <= np.quantile(at_limit, 0.3)]
    power = spectrum.transform(((blocks - low) / (high - low)).astype(np.float32)) ** 2
    flat = spectrum.flattest(power, 1 + int(share * len(power)))[0]
    return float(
        (high - low) * flat[:, spectrum.MIDDLE if correlated else spectrum.HIGH].mean() ** 0.5
    )
