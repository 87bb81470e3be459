"""A finer measure of gray noise that is Gaussian, correlated, and alike all over the image.

Demosaicking, resampling and a detector's cross-talk make such noise. Dense texture can pass for
it, so blocks only suggest it. What a blind network removes must confirm it, and gives its spectrum.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy

from cfm_jax.noise import blocks as sampled
from cfm_jax.noise import curve, spectrum
from cfm_jax.noise.model import Levels, Noise
from cfm_jax.noise.transform import Transform, choose_transform

# Gives what a blind network removes from gray planes on the 0..1 scale.
Remove = Callable[[np.ndarray], np.ndarray]

_FEWEST_BLOCKS = 400
_BAND = 24  # How many coefficients of a block the variance is measured on.
_OVER_ROUNDING = 8
_LEAST_CORRELATION = 0.2
# In such noise, all but 2% of blocks have over 0.65 of its power. JPEG and texture fall short.
_QUIETEST = 0.53
_CROP, _CELL = 128, 32
# The power that the network removes from a cell, over that of the measured noise.
_LEAST_REMOVED, _AGREEING = 0.5, (0.78, 1.4)
# The same over that in the cells that lose most: where noise was left, and where none was.
_PATCHY, _FULLY_REMOVED = 0.6, 0.75
_SMOOTHING = 1.3  # In a cell's frequencies.


def _usable(blocks: np.ndarray, levels: Levels) -> np.ndarray:
    """The blocks that hold only picture and noise: no hole, clipping, border or hot pixel."""
    ends = (levels.low,) * levels.piled_low + (levels.high,) * levels.piled_high
    spoilt = np.isin(blocks, ends + levels.no_data) | ~np.isfinite(blocks)
    blocks = blocks[~spoilt.any((1, 2)) & (blocks != blocks[..., :1]).any((1, 2))]
    return sampled.without_spikes(sampled.away_from(levels.flat, blocks)) if len(blocks) else blocks


def _flat_power(power: np.ndarray) -> np.ndarray:
    return spectrum.without_detail(spectrum.flattest(power, len(power) // 8)[0])[0]


def _band(power: np.ndarray, step: float) -> np.ndarray:
    """The highest frequencies at which noise of this `power` is far above the rounding errors."""
    rank = np.where(power > _OVER_ROUNDING * step**2 / 12, spectrum.FREQUENCY, -spectrum.FREQUENCY)
    return rank >= np.sort(rank)[-_BAND]


def _measured_again(noise: Noise, levels: Levels, blocks: np.ndarray) -> Noise | None:
    """With its spectrum divided out, the noise can be measured where the picture is weakest."""
    means, unit = blocks.mean(2), noise.sigma
    power = spectrum.transform((blocks - means[..., None]) / unit) ** 2
    signal, unclipped = np.maximum(means - noise.offset, 0) / unit, np.zeros_like(means)
    flat = _flat_power(power / np.maximum(noise.variance(means) / unit**2, 0.1)[..., None])
    band = _band(flat, levels.step / unit)
    points = curve.points(power / flat, band, 0.0, signal, unclipped, unclipped)
    terms = curve.fit(points, 0.0)
    fitted = np.polyval(terms[::-1], signal)
    variance = np.maximum(fitted, curve.least_variance(points))
    flat = _flat_power(evened := power / variance[..., None])
    energies = (evened[:, 0] / flat)[:, spectrum.FREQUENCY >= 3].mean(1)
    correlation = spectrum.correlation(flat[None])
    if np.quantile(energies, 0.02) < _QUIETEST or correlation < _LEAST_CORRELATION:
        return None
    constant, linear, square = (terms * flat.mean()).tolist()
    return dataclasses.replace(
        noise,
        sigma=float(variance.mean() * flat.mean()) ** 0.5 * unit,
        read_noise=constant**0.5 * unit,
        gain=linear * unit,
        multiplicative=square**0.5,
        correlation=correlation,
    )


def _crops(pixels: np.ndarray, hidden: np.ndarray | None, transform: Transform) -> np.ndarray:
    """One small gray plane on the 0..1 scale, put together from all over a frame."""

    def places(length: int) -> np.ndarray:
        if length <= (count := 2 if length < 8 * _CROP else 4) * _CROP:
            return np.arange(length)
        centres = np.arange(1, 2 * count, 2) * length // (2 * count)
        return np.add.outer(centres, np.arange(_CROP) - _CROP // 2).ravel()

    chosen = np.ix_(*map(places, pixels.shape[:2]))
    pixels, hidden = pixels[..., :1][chosen], None if hidden is None else hidden[chosen]
    return transform.planes(pixels, transform.with_flat_areas(pixels, hidden)).clip(-0.5, 1.5)


def _cells(planes: np.ndarray) -> np.ndarray:
    """The DCT of each whole cell of a gray plane."""
    cells = np.lib.stride_tricks.sliding_window_view(planes[0], (_CELL, _CELL))[::_CELL, ::_CELL]
    return scipy.fft.dctn(cells.reshape(-1, _CELL, _CELL), axes=(1, 2), norm="ortho")


def _removed_spectrum(noisy: np.ndarray, removed: np.ndarray) -> np.ndarray | None:
    """The noise's power at each frequency; None unless that noise was removed, but only in places.

    Both are cells in units of that noise. An ideal denoiser's error is unrelated to its input, so
    the noise's power is the mean product of that input and what is removed.
    """
    power = (removed**2).mean((1, 2))
    # The network often leaves noise on dense detail, so a quarter of each brightness will do.
    thirds = np.array_split(power[noisy[:, 0, 0].argsort()], 3)
    least, most = min(np.quantile(x, 0.75) for x in thirds), np.quantile(power, 0.9)
    if least < _LEAST_REMOVED or not _AGREEING[0] < most < _AGREEING[1]:
        return None
    if np.quantile(power, 0.1) > _PATCHY * most:  # The blind network copes, and assumes less.
        return None
    known = np.ones((_CELL, _CELL))
    known[:2, :2] = 0  # The picture drowns these.
    plainness = 1 / ((noisy**2).reshape(len(noisy), -1)[:, 1:].mean(1) + 1e-9)
    product = np.average(noisy * removed, 0, plainness * (power >= _FULLY_REMOVED * most))
    total, count = (scipy.ndimage.gaussian_filter(x, _SMOOTHING) for x in (product * known, known))
    return np.maximum(total / count, 1e-4)


def with_spectrum(
    transform: Transform,
    blocks: np.ndarray,
    frame: Callable[[], tuple[np.ndarray, np.ndarray | None]],
    remove: Remove,
) -> Transform:
    """A transform that has the noise's `spectrum`, if that can be trusted; or else `transform`.

    Args:
        blocks: What `transform` was measured on.
        frame: Gives the pixels of a frame, and which of them are hidden.
    """
    noise, levels = transform.noise, transform.levels
    is_plain = noise.kind == "structured" and not (noise.row_noise or noise.column_noise)
    if not is_plain or noise.mosaic or (blocks != blocks[:, :1])[np.isfinite(blocks)].any():
        return transform
    blocks = _usable(blocks[:, :1], levels)
    if len(blocks) < _FEWEST_BLOCKS or not (finer := _measured_again(noise, levels, blocks)):
        return transform
    even = choose_transform(finer, levels, stabilise=True)
    planes, sigma = _crops(*frame(), even), even.mean_sigma
    if not even.is_even or min(planes.shape[1:]) < 2 * _CELL:
        return transform
    power = _removed_spectrum(_cells(planes / sigma), _cells((remove(planes) / sigma).clip(-5, 5)))
    if power is None:
        return transform
    measured = np.asarray(sigma * power.mean() ** 0.5)
    return dataclasses.replace(even, sigma=measured, spectrum=power / power.mean())
