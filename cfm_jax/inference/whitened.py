"""Lets a network for white noise remove correlated noise whose spectrum is known.

A filter flattens the noise's spectrum, the network denoises the result, and the inverse filter
brings the picture back.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy

from cfm_jax.inference.predictor import Around, Place

# The filter raises no frequency by more than this. Where the noise is too weak for that, white
# noise is added first: the network would take the gap in the spectrum as a sign of a clean image.
_MOST_GAIN = 6
_PATTERN_SIDE = 256


@functools.cache
def _pattern() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((3, _PATTERN_SIDE, _PATTERN_SIDE), np.float32)


def _interpolation(known: int, wanted: int) -> np.ndarray:
    """The matrix that takes values at one DCT's frequencies to those of another."""
    places = np.minimum(np.arange(wanted) * known / wanted, known - 1)
    return np.maximum(1 - abs(np.subtract.outer(places, np.arange(known))), 0)


def _filtered(planes: np.ndarray, response: np.ndarray) -> np.ndarray:
    coefficients = scipy.fft.dctn(planes - 0.5, axes=(-2, -1)) * response.astype(np.float32)
    return scipy.fft.idctn(coefficients, axes=(-2, -1)) + 0.5


class Whitening:
    """For planes of one size.

    Attributes:
        gain: The noise's standard deviation afterwards, over that before.
    """

    def __init__(self, spectrum: np.ndarray, size: tuple[int, ...]) -> None:
        self._added = max(0.0, float(spectrum.max() / _MOST_GAIN**2 - spectrum.min()))
        self.gain = float(spectrum[0, 0] + self._added) ** 0.5
        rows, columns = (_interpolation(len(spectrum), n) for n in size)
        self._response = self.gain / np.sqrt(rows @ spectrum @ columns.T + self._added)

    def apply(self, planes: np.ndarray, white: np.ndarray) -> np.ndarray:
        """`white` is fresh white noise, as strong as the planes' own."""
        return _filtered(planes + self._added**0.5 * white, self._response)

    def undo(self, planes: np.ndarray) -> np.ndarray:
        """The inverse of the filter."""
        return _filtered(planes, 1 / self._response)


@dataclasses.dataclass(frozen=True, eq=False)
class Whitened(Around):
    """A `Predictor` for noise of this `spectrum`, from one for white noise."""

    spectrum: np.ndarray

    @property
    def identity(self) -> object:
        return self.spectrum.tobytes(), self.predictor.identity

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> np.ndarray:
        tile, (height, width) = place.tile, place.tile.extent
        planes, sigma = (np.asarray(x)[:, :height, :width] for x in (noisy, sigma_map))
        # Tiles that overlap must add the same noise.
        rows, columns = (np.arange(n) + x.start for n, x in zip(tile.extent, tile, strict=True))
        white = _pattern()[: len(planes)].take(rows, 1, mode="wrap").take(columns, 2, mode="wrap")
        whitening = Whitening(self.spectrum, tile.extent)
        whitened = tile.pad(whitening.apply(planes, sigma * white))
        deep = np.asarray(self.predictor(whitened, tile.pad(whitening.gain * sigma), place))
        return tile.pad(whitening.undo(deep[:, :height, :width]))
