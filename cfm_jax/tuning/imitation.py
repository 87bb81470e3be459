"""Random noise like the user's own: as strong at each brightness, and with the same spectrum.

It is measured on what the network removes from flat areas. That lacks some of the coarse noise,
which no one image can tell from the picture.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from cfm_jax.noise.spectrum import LUMA_AND_CHROMA

_SIDE, _FLAT_SHARE, _BINS = 16, 0.3, 8
_BANK_SIDE = 768
_COARSE = 0.22  # In cycles a pixel.


class Imitation(NamedTuple):
    """`bank` is a field of unit noise, [3, side, side]; `deviations` has a map for each image."""

    bank: np.ndarray
    deviations: list[np.ndarray]


def _windows(planes: np.ndarray) -> np.ndarray:
    """Overlapping squares, as [squares, channels, side, side]."""
    view = sliding_window_view(planes, (_SIDE, _SIDE), (1, 2))[:, :: _SIDE // 2, :: _SIDE // 2]
    return np.moveaxis(view.reshape(len(planes), -1, _SIDE, _SIDE), 1, 0)


def _flat_squares(deep: np.ndarray) -> list[np.ndarray]:
    """The indices of the flattest squares at each brightness."""
    squares = _windows(deep.mean(0, keepdims=True))
    detail = sum(np.diff(squares, axis=axis).var((1, 2, 3)) for axis in (2, 3))
    groups = np.array_split(squares.mean((1, 2, 3)).argsort(), min(_BINS, 1 + len(squares) // 30))
    return [x[np.argsort(np.take(detail, x))[: 1 + int(_FLAT_SHARE * len(x))]] for x in groups]


def _removed(noisy: np.ndarray, deep: np.ndarray, flat: list[np.ndarray]) -> np.ndarray:
    """What the network took out, scaled up by any fine noise that it left in the flat squares."""
    squares = np.concatenate(flat)
    before, taken = (
        np.median(np.diff(np.diff(_windows(x)[squares], axis=2), axis=3).std((1, 2, 3)))
        for x in (noisy, noisy - deep)
    )
    return (noisy - deep) * np.float32(np.clip(before / (taken + 1e-12), 1, 3))


def _deviation(removed: np.ndarray, deep: np.ndarray, flat: list[np.ndarray]) -> np.ndarray:
    """For each pixel, by its brightness. Past the brightest flat area the variance is a line."""
    brightness, power = (_windows(x).mean((1, 2, 3)) for x in (deep, removed**2))
    levels, variances = (
        np.array([np.median(x[group]) for group in flat]) for x in (brightness, power)
    )
    gray = deep.mean(0, keepdims=True)
    slope = max(0, np.cov(levels, variances, ddof=0)[0, 1] / (levels.var() + 1e-4))
    variance = np.interp(gray, levels, variances) + slope * (gray - levels.max()).clip(0)
    return np.sqrt(variance + 1e-10, dtype=np.float32)


def _spectrum(noise: np.ndarray, flat: list[np.ndarray]) -> np.ndarray:
    """The power of luma and of two chromas at each frequency, summed over the flat squares."""
    taper = np.sin(np.pi * (np.arange(_SIDE) + 0.5) / _SIDE)
    taper = np.outer(taper, taper)[None, None] / np.mean(taper**2)
    colours = np.tensordot(LUMA_AND_CHROMA, np.broadcast_to(noise, (3, *noise.shape[1:])), 1)
    return np.sum(abs(fft.fft2(_windows(colours)[np.concatenate(flat)] * taper)) ** 2, 0)


def _with_coarse_noise(spectrum: np.ndarray) -> np.ndarray:
    """Carries the fine noise's spectrum on to the low frequencies, as a smooth function."""
    down, across = np.meshgrid(*[2 * np.pi * fft.fftfreq(_SIDE)] * 2, indexing="ij")
    terms = np.stack([np.ones_like(down), np.cos(down), np.cos(across)], -1)
    frequency = np.hypot(down, across) / (2 * np.pi)
    fine = (frequency > _COARSE) & (frequency < 0.45)
    fitted = np.exp(terms @ np.linalg.lstsq(terms[fine], np.log(spectrum[fine] + 1e-12))[0])
    return np.where(frequency <= _COARSE, fitted.clip(spectrum, 3 * spectrum), spectrum)


def _bank(spectrum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = np.meshgrid(*[fft.fftfreq(_BANK_SIDE) * _SIDE] * 2, indexing="ij")
    gains = [ndimage.map_coordinates(x, places, order=1, mode="grid-wrap") ** 0.5 for x in spectrum]
    colours = fft.ifft2(fft.fft2(rng.standard_normal((3, _BANK_SIDE, _BANK_SIDE))) * gains).real
    return np.tensordot(LUMA_AND_CHROMA.T, colours, 1).astype(np.float32)


def tiled(bank: np.ndarray, like: np.ndarray, start: int = 0) -> np.ndarray:
    """The bank's noise in the shape of some planes."""
    rows, columns = ((np.arange(n) + 131 * start) % _BANK_SIDE for n in like.shape[1:])
    return bank[: len(like), rows[:, None], columns[None, :]]


def imitate(
    images: Sequence[np.ndarray], denoise: Callable[[int, np.ndarray], np.ndarray]
) -> Imitation:
    """`denoise(i, planes)` denoises planes that have about the noise of `images[i]`."""
    deeps = [denoise(i, x) for i, x in enumerate(images)]
    flats = list(map(_flat_squares, deeps))
    removed = list(map(_removed, images, deeps, flats))
    deviations = list(map(_deviation, removed, deeps, flats))
    # One ratio of sums. A ratio for each square would explode beside a clipped, noiseless area.
    power = sum(
        _windows(x**2)[np.concatenate(flat)].sum()
        for x, flat in zip(deviations, flats, strict=True)
    )
    spectrum, most = (np.sum(list(map(_spectrum, x, flats)), 0) / power for x in (removed, images))
    # The flat squares cannot have more noise than all that they hold.
    spectrum = np.minimum(list(map(_with_coarse_noise, spectrum)), most)
    bank = _bank(spectrum, np.random.default_rng(0))
    return Imitation(bank / bank.std(), [x * bank.std() for x in deviations])
