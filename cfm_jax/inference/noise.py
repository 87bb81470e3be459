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
_BRIGHTNESS_BINS, _FEWEST_BLOCKS = 5, 48
# How far variances may differ in noise that counts as white: between frequencies, between luma
# and chroma, between brightnesses, and between places.
_WHITE_RATIOS = np.array([1.5, 1.3, 1.4, 1.45])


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
    """Each channel's mean power at each frequency, in the flattest quarter of the blocks."""
    spectrum, total = np.zeros(power.shape[1:]), power.sum(1)
    for judging, measured in (_HALVES, _HALVES[::-1]):
        detail = total @ (_DETAIL * judging)
        spectrum += measured * power[detail <= np.quantile(detail, 0.25)].mean(0)
    return spectrum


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
    high = power[..., _HIGH].mean((1, 2))
    if limits:
        reach = 1.8 * unit * np.sqrt(np.median(high))
        unclipped = ((means > limits[0] + reach) & (means < limits[1] - reach)).all(1)
        if unclipped.sum() >= _FEWEST_BLOCKS:
            power, means, high = power[unclipped], means[unclipped], high[unclipped]
    brightness = means.mean(1)
    edges = np.linspace(*np.quantile(brightness, [0.005, 0.995]), _BRIGHTNESS_BINS + 1)[1:-1]
    bins = np.searchsorted(edges, brightness)
    groups = [bins == i for i in range(_BRIGHTNESS_BINS) if (bins == i).sum() >= _FEWEST_BLOCKS]
    spectra = (
        np.stack([_flat_spectrum(power[g]) for g in groups] or [_flat_spectrum(power)]) + 1e-20
    )
    spectrum = np.average(spectra, 0, [g.sum() for g in groups] or None)
    flat, fine, coarse = (
        _flat_spectrum(power),
        spectrum[:, _HIGH].mean(),
        spectrum[:, _MIDDLE].mean(),
    )
    variance = flat[:, _HIGH].mean() + 1e-20
    by_channel, by_brightness = flat[:, _HIGH].mean(1) + 1e-20, spectra[..., _HIGH].mean((1, 2))
    ratios = (
        flat[:, _MIDDLE].mean() / variance,
        by_channel.max() / by_channel.min(),
        by_brightness.max() / by_brightness.min(),
        np.quantile(high, 0.6) / variance,
    )
    if groups and (ratios < _WHITE_RATIOS).all():
        return Noise(float(unit * variance**0.5), True)
    return Noise(
        float(unit * np.average([fine, coarse], weights=[_HIGH.sum(), (~_HIGH).sum()]) ** 0.5),
        False,
    )
