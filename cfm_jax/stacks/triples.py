"""For gray frames that change: three at a time pass through the network as red, green and blue.

A colour network shares detail between channels where they agree, and keeps them apart elsewhere.
"""

import itertools

import numpy as np
import scipy

from cfm_jax.stacks.blurs import blur
from cfm_jax.stacks.level import Denoise, NoiseLevel, per_frame

_WEIGHTS = np.array([1, 2, 1], np.float32)  # The middle frame has a neighbour on each side.
# The passes that a frame is in are each flipped in another way, so that their errors differ more.
_FLIPS = (), (-1,), (-2, -1), (-2,)
_MOST_UNEVEN = 1.35  # The ratio of sigmas that may share a pass.
_REACH, _ALIKE = 3, 0.13  # In frames, and in standard deviations of the noise.
# The noise at which one frame alone would be denoised as well, over the frame's own.
_SHARE = 0.75
_BLUR, _FEWEST_FOR_FLICKER = 1.2, 8
_CHANCE = 0.04  # How far the power of blurred noise may be off.
_UNCORRELATED = 0.1  # Flicker is told from signal by the flat spectrum of the noise.
_EVENT = 0.5  # In standard deviations of the noise.


def _average_alike(deep: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Where results agree to a fraction of the noise, they differ only by their errors."""
    total, count = deep.copy(), np.ones_like(deep)
    for apart in range(1, min(_REACH + 1, len(deep))):
        later, earlier = slice(apart, None), slice(None, -apart)
        lesser = np.minimum(sigmas[later], sigmas[earlier])
        tolerance = per_frame(_ALIKE * lesser)
        weight = np.exp(-blur(blur(((deep[later] - deep[earlier]) / tolerance) ** 2, 1), 2))
        for one, other in ((later, earlier), (earlier, later)):
            total[one] += weight * deep[other]
            count[one] += weight
    return total / count


def _smooth(planes: np.ndarray) -> np.ndarray:
    """Blurred, with a row for each frame, in units in which white noise keeps its size."""
    smooth = scipy.ndimage.gaussian_filter(planes, _BLUR, axes=(2, 3))[..., 3:-3:2, 3:-3:2]
    return smooth.reshape(len(planes), -1) * np.float32(2 * _BLUR * np.pi**0.5)


def _without_flicker(deep: np.ndarray, planes: np.ndarray, sigma: float) -> np.ndarray:
    """Takes out what the results' principal components hold, and the noisy frames' do not.

    That is the network's own error. It differs from frame to frame, so every component has about
    as much of it, and it can be measured in the weakest ones.
    """
    centred, noisy = (x - x.mean((2, 3), keepdims=True) for x in (deep, planes))
    smooth = _smooth(centred)
    powers, basis = np.linalg.eigh(smooth @ smooth.T / smooth.shape[1])
    weakest = np.tensordot(basis.T[: len(deep) // 3], noisy, 1)
    signal = max(0.0, float(np.mean(_smooth(weakest) ** 2) - (1 + _CHANCE) * np.mean(weakest**2)))
    error = np.clip(powers[: len(weakest)].mean() - 2 * signal, 0, 2 * _CHANCE * sigma**2)
    shares = (1.15 * error / (powers.clip(0) + 1e-20)).clip(0, 1)
    flicker = np.tensordot(((basis * shares[None]) @ basis.T).astype(np.float32), centred, 1)
    # What stands out of it in one place is an event.
    size = scipy.ndimage.gaussian_filter(flicker**2, _BLUR, axes=(2, 3)) / (_EVENT * sigma) ** 2
    return deep - flicker / (1 + size**2)


def denoise_in_triples(
    planes: np.ndarray, sigma: np.ndarray, level: NoiseLevel, denoise: Denoise
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the share of each frame's noise that it stands for."""
    frames, scales = range(len(planes)), level.scales
    groups = [[i, i + 1, i + 2] for i in frames[:-2]]
    groups = [x for x in groups if scales[x].max() < _MOST_UNEVEN * scales[x].min()]
    alone = [i for i in frames if not any(i in x for x in groups)]
    # An end frame is in one triple only, so it also passes in the other order, and alone.
    ends = {frames[0], frames[-1]}
    groups += [x[::-1] for x in groups if ends & set(x)]
    groups += [[i] for i in sorted({*alone, *ends})]
    total, count = np.zeros_like(planes), np.zeros(len(planes), np.float32)
    flips = list(zip(groups, itertools.cycle(_FLIPS)))
    results = denoise(
        [(np.flip(planes[x, 0], f), np.flip(sigma, f) * scales[x].mean()) for x, f in flips]
    )
    for (group, axes), deep in zip(flips, results, strict=True):
        total[group] += per_frame(_WEIGHTS[: len(deep)]) * np.flip(deep, axes)[:, None]
        count[group] += _WEIGHTS[: len(deep)]
    share = per_frame(np.where(np.isin(frames, alone), 1, _SHARE))
    deep = _average_alike(total / per_frame(count), level.sigmas)
    if len(deep) >= _FEWEST_FOR_FLICKER and abs(level.correlation or 0) < _UNCORRELATED:
        deep = _without_flicker(deep, planes, float(level.sigmas.min()))
    return deep, share * np.ones_like(planes)
