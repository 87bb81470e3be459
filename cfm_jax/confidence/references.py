"""A result's true error, from a reference that is brighter or darker, or has noise of its own.

Images are [height, width, channels] in any units.
"""

import numpy as np
import scipy

from cfm_jax.models.confidence import BLOCK, block_error, whole_blocks
from cfm_jax.models.layers import space_to_depth

_LEAST_SPREAD = 0.7  # Of the blocks' squared errors over their bounds, as a share of the mean.


def block_means(image: np.ndarray) -> np.ndarray:
    """The mean of each whole 8x8 block, over all channels."""
    return np.asarray(space_to_depth(whole_blocks(image), BLOCK)[0].mean(-1))


def matched(reference: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """`reference` with the gain and offset of `noisy` in each channel, since lamps drift.

    The gain is fitted on block means, where noise hardly counts. In a flat picture it stays 1.
    """
    out = np.empty(reference.shape)
    for channel in range(reference.shape[-1]):
        ours, theirs = (x[..., channel, None].astype(float) for x in (noisy, reference))
        y, x = block_means(ours).ravel(), block_means(theirs).ravel()
        gain = np.mean((x - x.mean()) * y) / (x.var() or np.inf)
        gain = gain if (gain * x).var() > 10 * (y - gain * x).var() else 1
        out[..., channel] = ours.mean() + gain * (theirs[..., 0] - theirs.mean())
    return out


def error_ratios(
    result: np.ndarray, bound: np.ndarray, noisy: np.ndarray, reference: np.ndarray, share: float
) -> np.ndarray:
    """Each block's mean absolute error over its `bound`.

    `share` is the part of the variance of `noisy - reference` that is the reference's own noise:
    `1 / n` if it is the mean of the other `n - 1` captures. That is taken off each block's squared
    error. The chance in what is left would widen the ratios' spread, so it is narrowed again.
    """
    observed = block_error(whole_blocks(reference), whole_blocks(result))[0]
    bound = bound[*map(slice, observed.shape)] + 1e-30
    if not share:
        return observed / bound
    squared, noise = block_means((result - reference) ** 2), block_means((noisy - reference) ** 2)
    # Mean absolute errors are this much smaller than root mean squares.
    scale = (np.mean(observed / bound) / np.mean(np.sqrt(squared) / bound) / bound) ** 2
    usual = scipy.ndimage.uniform_filter(noise, 3) + 1e-30
    own, squares = share * usual * scale, (squared - share * noise) * scale
    mean = max(float(squares.mean()), 0.02 * float(own.mean()))
    # A block's noise power varies by a share that follows from how many independent values it has.
    chance = np.var(noise / usual) * 9 / 8 * np.mean(2 * own * (own + mean))
    true_variance = max(squares.var() - chance, (_LEAST_SPREAD * mean) ** 2)
    # Ratios are close to log-normal. Their order is kept.
    width = np.sqrt(np.log1p(true_variance / mean**2))
    places = scipy.special.ndtri((squares.argsort(None).argsort() + 0.5) / squares.size)
    return np.sqrt(mean * np.exp(width * places - width**2 / 2)).reshape(squares.shape)
