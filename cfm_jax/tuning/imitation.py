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

_SIDE, _FLAT_SHARE, _BINS = 32, 0.25, 8
_BANK_SIDE = 768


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


def _shortfall(noisy: np.ndarray, deep: np.ndarray, flat: list[np.ndarray]) -> float:
    """The fine noise in the flat squares, over what the network took out of them."""
    squares = np.concatenate(flat)

    def fine_noise(planes: np.ndarray) -> np.floating:
        steps = np.diff(_windows(planes)[squares], axis=2)
        deviations = np.diff(steps, axis=3).std((1, 2, 3))
        return np.median(deviations)

    before, taken = fine_noise(noisy), fine_noise(noisy - deep)
    return float(np.clip(before / (taken + 1e-12), 1, 3))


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


def _transforms(planes: np.ndarray, squares: np.ndarray | slice) -> np.ndarray:
    """The Fourier transform of luma and of two chromas in each square, without its mean."""
    taper = np.sin(np.pi * (np.arange(_SIDE, dtype=np.float32) + 0.5) / _SIDE) ** 2
    taper = np.outer(taper, taper)[None, None] / np.sum(taper**2)
    colours = np.tensordot(LUMA_AND_CHROMA, np.broadcast_to(planes, (3, *planes.shape[1:])), 1)
    windows = _windows(colours)[squares]
    means = (windows * taper).sum((2, 3), keepdims=True) / taper.sum()
    return fft.fft2((windows - means) * taper)


def _spectrum(
    noisy: np.ndarray, removed: np.ndarray, deviation: np.ndarray, flat: list[np.ndarray]
) -> np.ndarray:
    """The noise's power at each frequency, over its variance.

    An ideal denoiser's error is unrelated to its input, so that power is the mean product of the
    input and what is removed. The flat squares cannot have more noise than all that they hold.
    """
    squares = np.concatenate(flat)
    held, taken = (_transforms(x, squares) for x in (noisy, removed))
    power = np.minimum(*((x * held.conj()).real.sum(0) for x in (held, taken)))
    # One ratio of sums. A ratio for each square would explode beside a clipped, noiseless area.
    return power / _windows(deviation**2)[squares].mean((1, 2, 3)).sum()


def _with_lowest_frequencies(spectrum: np.ndarray) -> np.ndarray:
    """Those went with the squares' means, and are filled in from the next."""
    frequency = np.hypot(*np.meshgrid(*[_SIDE * fft.fftfreq(_SIDE)] * 2))
    beside = spectrum[:, (frequency >= 1) & (frequency < 2.5)].mean(1)[:, None, None]
    filled = np.where(frequency[None] < 2, np.maximum(spectrum, beside), spectrum)
    return np.maximum(filled, 1e-7 * filled.max() + 1e-20)


def _field(spectrum: np.ndarray) -> np.ndarray:
    places = np.meshgrid(*[fft.fftfreq(_BANK_SIDE) * _SIDE] * 2, indexing="ij")
    logs = [ndimage.map_coordinates(np.log(x), places, order=1, mode="grid-wrap") for x in spectrum]
    white = np.random.default_rng(0).standard_normal((3, _BANK_SIDE, _BANK_SIDE))
    colours = fft.ifft2(fft.fft2(white) * np.exp(np.array(logs) / 2)).real
    return np.tensordot(LUMA_AND_CHROMA.T, colours, 1).astype(np.float32)


def _bank(wanted: np.ndarray) -> np.ndarray:
    """A field that would be measured as this spectrum. Small squares blur a steep one."""
    seen = _with_lowest_frequencies(np.mean(abs(_transforms(_field(wanted), np.s_[:])) ** 2, 0))
    correction = ndimage.gaussian_filter(np.log(wanted / seen), (0, 1, 1), mode="wrap")
    return _field(wanted * np.exp(correction).clip(0.2, 2))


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
    # Texture passes for noise that was left, so the plainer images speak for all.
    scale = np.float32(np.quantile(list(map(_shortfall, images, deeps, flats)), 0.25))
    removed = [scale * (noisy - deep) for noisy, deep in zip(images, deeps, strict=True)]
    deviations = list(map(_deviation, removed, deeps, flats))
    spectra = list(map(_spectrum, images, removed, deviations, flats))
    # It adds most where the noise is weakest, so they give the spectrum's shape too.
    shape, middle = map(_with_lowest_frequencies, np.quantile(spectra, [0.25, 0.5], 0))
    bank = _bank(shape * middle.sum() / shape.sum())
    return Imitation(bank / bank.std(), [x * bank.std() for x in deviations])
