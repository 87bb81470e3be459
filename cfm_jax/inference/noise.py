"""Estimates an image's noise from the DCT of its flattest 8x8 blocks.

White Gaussian noise makes the coefficients independent. So blocks are chosen as flat by one half
of their coefficients and measured on the other half, and the choice does not bias the measure.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_SIDE = 8
_U = np.arange(_SIDE)
_DCT = np.cos(np.pi * np.outer(_U, _U + 0.5) / _SIDE) * np.sqrt(np.where(_U, 2, 1) / _SIDE)[:, None]
_DCT2 = np.kron(_DCT, _DCT).astype(np.float32)
_FREQUENCY = np.add.outer(_U, _U).ravel()
_HALVES = _FREQUENCY % 2 == 0, _FREQUENCY % 2 == 1
_HIGH, _MIDDLE = _FREQUENCY >= 8, (_FREQUENCY >= 3) & (_FREQUENCY <= 6)
# Detail shows most at low frequencies. The mean says nothing of it.
_DETAIL = np.where(_FREQUENCY, 1 / np.maximum(_FREQUENCY, 2), 0).astype(np.float32)
_LUMA_AND_CHROMA = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_BRIGHTNESS_BINS, _FEWEST_BLOCKS = 5, 32
# How far variances may differ in noise that counts as white: between frequencies, between luma
# and chroma, between brightnesses, and between places.
_FREQUENCY_RATIO, _COLOUR_RATIO, _BRIGHTNESS_RATIO, _PLACE_RATIO = 1.45, 1.4, 1.35, 2.0


class Noise(NamedTuple):
    """`sigma` is a pixel's deviation. `white` means flat in frequency, colour, signal and place."""

    sigma: float
    white: bool


def sample_blocks(image: np.ndarray, count: int) -> np.ndarray:
    """About `count` blocks from all over [height, width, channels], as [n, channels, 64]."""
    if short := [(0, max(0, _SIDE - n)) for n in image.shape[:2] if min(image.shape[:2]) < _SIDE]:
        image = np.pad(image, [*short, (0, 0)], "symmetric")
    windows = sliding_window_view(image, (_SIDE, _SIDE), (0, 1))
    # An odd stride visits every phase of a JPEG's grid and of a sensor's mosaic.
    stride = max(3, int((windows.shape[0] * windows.shape[1] / count) ** 0.5) | 1)
    return windows[::stride, ::stride].reshape(-1, image.shape[-1], _SIDE**2).astype(np.float64)


def _flat_spectrum(power: np.ndarray) -> np.ndarray:
    """Each channel's mean power at each frequency, in the flattest blocks."""
    spectrum, total = np.full(power.shape[1:], 1e-20), power.sum(1)
    for judging, measured in (_HALVES, _HALVES[::-1]):
        detail = total @ (_DETAIL * judging)
        flattest = detail.argsort()[: max(_FEWEST_BLOCKS, len(detail) // 12)]
        spectrum += measured * power[flattest].mean(0)
    return spectrum


def _by_brightness(brightness: np.ndarray) -> list[np.ndarray]:
    """Masks for equal ranges of brightness, leaving out those with too few blocks."""
    darkest, brightest = np.quantile(brightness, [0.005, 0.995])
    edges = np.linspace(darkest, brightest, _BRIGHTNESS_BINS + 1)[1:-1]
    groups = np.searchsorted(edges, brightness) == np.arange(_BRIGHTNESS_BINS)[:, None]
    return [group for group in groups if group.sum() >= _FEWEST_BLOCKS]


def _is_even(power: np.ndarray, brightness: np.ndarray) -> bool:
    """Whether blocks that hold only white noise have as much of it at any brightness and place.

    They are known by their spectrum's shape, which in such noise is independent of its size.
    """
    power = power[:, -2:].mean(1)  # Chroma, if there is any, has the least detail.
    variance = power[:, 1:].mean(1)
    plain = power @ _DETAIL < 1.1 * _DETAIL.sum() * variance
    if plain.sum() < _FEWEST_BLOCKS:
        return False
    variance = variance[plain]
    levels = [np.median(variance[group]) for group in _by_brightness(brightness[plain])] or [1.0]
    low, high = np.quantile(variance, [0.1, 0.9])
    return max(levels) < _BRIGHTNESS_RATIO * min(levels) and high < _PLACE_RATIO * low


def estimate(blocks: np.ndarray, limits: tuple[float, float] | None) -> Noise:
    """The noise in finite `blocks`, whose values may have been clipped to `limits`."""
    blocks = blocks[np.ptp(blocks, axis=2).any(1)]  # Masks and borders have no noise to tell of.
    if not len(blocks):
        return Noise(0.0, False)
    if np.mean((blocks == blocks[:, :1]).all((1, 2))) > 0.9:  # Gray, saved as RGB.
        blocks = blocks[:, :1]
    means = blocks.mean(2)
    centred = blocks - means[..., None]
    unit = np.median(abs(centred).max((1, 2)))
    centred = (centred / unit).clip(-1e6, 1e6).astype(np.float32)
    if blocks.shape[1] == 3:
        centred = _LUMA_AND_CHROMA.astype(np.float32) @ centred
    power = (centred.reshape(-1, _SIDE**2) @ _DCT2.T).reshape(centred.shape) ** 2
    if limits:
        room = np.minimum(means - limits[0], limits[1] - means).min(1)
        enough = min(
            2 * unit * np.median(power[..., _HIGH].mean((1, 2))) ** 0.5, np.quantile(room, 0.8)
        )
        power, means = power[room >= enough], means[room >= enough]
    flat, brightness = _flat_spectrum(power), means.mean(1)
    fine, coarse = flat[:, _HIGH].mean(1), flat[:, _MIDDLE].mean()
    is_flat = coarse < _FREQUENCY_RATIO * fine.mean() and fine.max() < _COLOUR_RATIO * fine.min()
    if is_flat and _is_even(power, brightness):
        return Noise(float(unit * fine.mean() ** 0.5), True)
    # The flattest blocks of all give the spectrum's shape, and those of each brightness its height.
    groups = _by_brightness(brightness) or [np.ones(len(power), bool)]
    heights = [_flat_spectrum(power[group])[:, _HIGH].mean() for group in groups]
    height = np.average(heights, weights=[group.sum() for group in groups])
    shape = np.where(_HIGH, 1, coarse / fine.mean()).mean()
    return Noise(float(unit * min(height * shape, height + 4 * coarse) ** 0.5), False)
