"""Samples of 8x8 blocks, as [blocks, channels, 64], and what they show besides noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cfm_jax.noise.model import Levels

SIDE = 8
_PILED = 0.002  # The share of pixels at an extreme that shows clipping.


def sample_blocks(image: np.ndarray, count: int, hidden: np.ndarray | None = None) -> np.ndarray:
    """About `count` blocks from all over [height, width, channels], with NaN where `hidden`."""
    if hidden is not None:
        blocks = sample_blocks(image, count)
        return np.where(sample_blocks(hidden[..., None], count) > 0, np.nan, blocks)
    if min(image.shape[:2]) < SIDE:
        short = [(0, max(0, SIDE - n)) for n in image.shape[:2]]
        image = np.pad(image, [*short, (0, 0)], "symmetric")
    windows = sliding_window_view(image, (SIDE, SIDE), (0, 1))
    # An odd stride visits every phase of a JPEG's grid and of a sensor's mosaic.
    stride = max(3, int((windows.shape[0] * windows.shape[1] / count) ** 0.5) | 1)
    return windows[::stride, ::stride].reshape(-1, image.shape[-1], SIDE**2).astype(np.float64)


def no_data_values(blocks: np.ndarray) -> tuple[float, ...]:
    """The least and the greatest value, each if it is common and far from all between them."""
    values = blocks[:: -(-blocks.size // 100_000)]
    values = values[np.isfinite(values)]
    ends = (float(values.min()), float(values.max())) if values.size else ()
    rest = values[~np.isin(values, ends)]
    if rest.size < 0.05 * values.size or not rest.size or not np.ptp(rest):
        return ()
    low, high = np.quantile(rest, [0.001, 0.999])
    far = (end for end in ends if abs(end - (low + high) / 2) > 3 * (high - low))
    return tuple(end for end in far if np.mean(values == end) > _PILED)


def without_holes(blocks: np.ndarray) -> np.ndarray:
    """The blocks without NaN or infinity; or, if those are few, others with their variance kept."""
    finite = np.isfinite(blocks)
    if finite.all():
        return blocks
    share = finite.mean(2, keepdims=True)
    whole, partial = ((share >= least).all((1, 2)) for least in (1, 0.1))
    if whole.sum() >= 0.2 * partial.sum():
        return blocks[whole]
    blocks, finite, share = blocks[partial], finite[partial], share[partial]
    mean = blocks.mean(2, keepdims=True, where=finite)
    return mean + np.where(finite, blocks - mean, 0) / share**0.5


def without_spikes(blocks: np.ndarray) -> np.ndarray:
    """The blocks without a hot or dead pixel, which lies far outside the others' range."""
    lowest, low, high, highest = np.moveaxis(np.sort(blocks, axis=2)[..., [0, 3, -4, -1]], 2, 0)
    spiked = ((np.maximum(highest - high, low - lowest) > 3 * (high - low)) & (high > low)).any(1)
    return blocks[~spiked] if 0 < spiked.mean() < 0.95 else blocks


def flat_values(constant: np.ndarray, total: int) -> tuple[float, ...]:
    """The values that most `constant` blocks have, if they are a few. A JPEG's would be many."""
    if len(constant) < 0.003 * total:
        return ()
    colours, counts = np.unique(constant[..., 0], axis=0, return_counts=True)
    return tuple(np.unique(colours[counts > 0.3 * len(constant)]).tolist())


def away_from(flat: tuple[float, ...], blocks: np.ndarray) -> np.ndarray:
    """The blocks that do not reach into a flat area, unless most do, as with sparse photons."""
    if not flat:
        return blocks
    squares = np.isin(blocks, flat).all(1).reshape(-1, SIDE, SIDE)
    corners = [squares[:, r, c].all((1, 2)) for r in np.s_[:2, -2:] for c in np.s_[:3, -3:]]
    clear = ~np.any(corners, 0)
    return blocks[clear] if clear.mean() > 0.6 else blocks


def levels_of(blocks: np.ndarray) -> Levels:
    """The range of the picture. Two outliers in every block would not move it."""
    ordered = np.sort(blocks, axis=2)
    lowest, highest = ordered[..., 0].min(), ordered[..., -1].max()
    piled_low, piled_high = (bool(np.mean(blocks == end) > _PILED) for end in (lowest, highest))
    low = lowest if piled_low else np.quantile(ordered[..., 2].min(1), 0.002)
    usual, high = np.quantile(ordered[..., -3].max(1), [0.9, 0.998])
    high = highest if piled_high else high
    mean, median = float(blocks.mean()), float(np.median(ordered[..., SIDE**2 // 2]))
    return Levels(
        float(low),
        float(high),
        float(usual),
        mean,
        median,
        piled_low,
        piled_high,
        smallest_step(blocks),
    )


def smallest_step(blocks: np.ndarray) -> float:
    """The least difference between two values of a block: 1 in 8-bit data, or one photon."""
    sample = blocks[:: -(-len(blocks) // 500)]
    steps = np.diff(np.sort(sample, axis=2), axis=2)
    return float(np.quantile(steps[steps > 0], 0.02)) if steps.any() else 0.0


def is_drawing(blocks: np.ndarray) -> bool:
    """Whether blocks that are not constant hold text, line art or labels, and no noise.

    Those have areas of one value, which noise has only if it is faint or made of single photons.
    But faint noise moves in the smallest steps, and photons do not line up as strokes do.
    """
    squares = blocks[:: -(-len(blocks) // 1500)].sum(1).reshape(-1, SIDE, SIDE)
    steps = np.concatenate([np.diff(squares, axis=a).reshape(len(squares), -1) for a in (1, 2)], 1)
    plateau = np.mean(steps == 0, 1)
    if np.mean(plateau > 0.25) < 0.85:
        return False
    centred = squares - squares.mean((1, 2), keepdims=True)
    centred /= abs(centred).max((1, 2), keepdims=True) + 1e-300
    pairs = [
        (centred[:, 1:], centred[:, :-1]),
        (centred[:, :, 1:], centred[:, :, :-1]),
        (centred[:, 1:, 1:], centred[:, :-1, :-1]),
        (centred[:, 1:, :-1], centred[:, :-1, 1:]),
    ]
    alignment = np.max([(a * b).mean((1, 2)) for a, b in pairs], 0) / (
        (centred**2).mean((1, 2)) + 1e-300
    )
    if np.median(alignment) < 0.3:
        return False
    values = 1 + np.count_nonzero(np.diff(np.sort(squares.reshape(len(squares), -1))), axis=1)
    is_mask = np.mean((values <= 4) & (plateau > 0.7)) > 0.9
    return bool(is_mask or np.median(abs(steps[steps != 0])) > 8 * smallest_step(blocks))


def is_mosaic(blocks: np.ndarray) -> bool:
    """Whether gray blocks repeat every 2 pixels both ways, as a colour sensor's raw data does."""
    power = abs(np.fft.rfft2(blocks[:: -(-len(blocks) // 500), 0].reshape(-1, SIDE, SIDE))) ** 2
    beside = power[:, [3, 0, 3, 4, 3, 5], [0, 3, 4, 3, 3, 3]].mean(1)
    rows, columns, checks = power[:, 4, 0], power[:, 0, 4], power[:, 4, 4]
    return len(power) > 20 and np.mean(np.minimum(rows, columns) + checks > 10 * beside) > 0.25
