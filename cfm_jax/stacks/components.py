"""What frames have in common: covariances between them, and their principal components."""

from typing import NamedTuple

import numpy as np

_LEVELS = 5
_FEWEST_SAMPLES = 40
# How far a component must rise over the noise, beyond what chance gives: sigma is uncertain too.
_TOLERANCE = 0.06
_LEAST_LIKENESS = 0.45


class Bands(NamedTuple):
    """Haar details at each scale, finest first, in units of their noise.

    Attributes:
        covariances: Between frames, as [scales, frames, frames].
        samples: How many values a frame has at each scale.
    """

    covariances: np.ndarray
    samples: np.ndarray


def _halved(planes: np.ndarray) -> np.ndarray:
    """Sums of 2x2 pixels, over 2, so that white noise keeps its size."""
    height, width = (n // 2 * 2 for n in planes.shape[-2:])
    rows = planes[..., 0:height:2, :width] + planes[..., 1:height:2, :width]
    return 0.5 * (rows[..., 0::2] + rows[..., 1::2])


def _gram(planes: np.ndarray) -> np.ndarray:
    flat = planes.reshape(len(planes), -1)
    return (flat @ flat.T).astype(np.float64)


def measure_bands(planes: np.ndarray, correlation: float | None) -> Bands:
    """Of frames whose noise has unit variance, and is white or else has this `correlation`."""
    covariances, samples = [], []
    planes = planes - planes.mean((2, 3), keepdims=True)
    for level in range(_LEVELS):
        planes = planes[..., : planes.shape[2] // 2 * 2, : planes.shape[3] // 2 * 2]
        if (count := planes[0].size * 3 // 4) < _FEWEST_SAMPLES and level:
            break
        coarser = _halved(planes)
        covariance, planes = (_gram(planes) - _gram(coarser)) / count, coarser
        if correlation is not None:
            covariance /= _noise_floor(covariance, count, level, correlation)
        covariances.append(covariance)
        samples.append(count)
    return Bands(np.array(covariances), np.array(samples))


def _noise_floor(covariance: np.ndarray, count: int, level: int, correlation: float) -> float:
    """The weakest components are noise, unless they are more than its correlation could give."""
    weak = np.quantile(np.linalg.eigvalsh(covariance), 0.25)
    weak /= max(0.3, 1 - 0.8 * (len(covariance) / count) ** 0.5)
    spread = (1 + abs(correlation)) / (1 - min(abs(correlation), 0.9))
    return float(np.clip(weak, 1e-3, 1.5 * min(spread**2, 4**level)))


def show_one_scene(bands: Bands) -> bool:
    """Whether two frames are alike, although one may be brighter than the other."""
    covariances, samples = bands
    signal = np.einsum("btt->bt", covariances) - 1
    both, least = signal.mean(1).clip(1e-9), np.sqrt(signal.clip(0).prod(1))
    likeness = (covariances[:, 0, 1] / np.maximum(least, 0.2 * both)).clip(0, 1)
    clear = both > 3 * _TOLERANCE + 6 / np.sqrt(samples)  # Only scales with detail vote.
    return bool(np.sum(clear * np.sqrt(samples) * _error(both) * (likeness - _LEAST_LIKENESS)) >= 0)


def _error(signal: np.ndarray) -> np.ndarray:
    """What an ideal filter leaves of unit noise on details with this variance."""
    return signal.clip(0) / (1 + signal.clip(0))


def principal_components(bands: Bands) -> np.ndarray:
    """Orthonormal mixtures of the frames that hold more than noise, as rows, strongest first."""
    covariances, samples = bands
    frames = covariances.shape[1]
    signal = covariances - np.eye(frames)[None]
    strength = np.einsum("btt->b", signal).clip(0) / frames
    weights = np.sqrt(samples) * (strength + 0.02) / (strength + 0.3) ** 1.5
    basis = np.linalg.eigh(np.tensordot(weights, signal, 1))[1].T[::-1]
    chance = (1 + np.sqrt(frames / samples)) ** 2 - 1
    excess = np.einsum("kt,bts,ks->kb", basis, signal, basis) - (chance + _TOLERANCE)[None]
    return basis[(excess > 0).any(1) | (np.arange(frames) == 0)]


def gain_of(bands: Bands, basis: np.ndarray) -> float:
    """An ideal filter's squared error on the frames, over that on their components."""
    signal = bands.covariances - np.eye(basis.shape[1])[None]
    apart, together = np.einsum("btt->bt", signal), np.einsum("kt,bts,ks->bk", basis, signal, basis)
    least = 0.01 * bands.samples.sum()
    return float(
        (least * basis.shape[1] + bands.samples @ _error(apart).sum(1))
        / (least * len(basis) + bands.samples @ _error(together).sum(1))
    )
