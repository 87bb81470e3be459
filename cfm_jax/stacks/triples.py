"""For gray frames that change: three at a time pass through the network as red, green and blue.

A colour network shares detail between channels where they agree, and keeps them apart elsewhere.
"""

import numpy as np

from cfm_jax.stacks.blurs import blur
from cfm_jax.stacks.level import Denoise, NoiseLevel, per_frame

_WEIGHTS = np.array([1, 2, 1], np.float32)  # The middle frame has a neighbour on each side.
_MOST_UNEVEN = 1.35  # The ratio of sigmas that may share a pass.
_REACH, _ALIKE = 3, 0.13  # In frames, and in standard deviations of the noise.
# The noise at which one frame alone would be denoised as well, over the frame's own.
_SHARE = 0.75


def _average_alike(deep: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Where results agree to a fraction of the noise, they differ only by their errors."""
    total, count = deep.copy(), np.ones_like(deep)
    for apart in range(1, min(_REACH + 1, len(deep))):
        later, earlier = slice(apart, None), slice(None, -apart)
        tolerance = per_frame(_ALIKE * np.minimum(sigmas[later], sigmas[earlier]))
        weight = np.exp(-blur(blur(((deep[later] - deep[earlier]) / tolerance) ** 2, 1), 2))
        for one, other in ((later, earlier), (earlier, later)):
            total[one] += weight * deep[other]
            count[one] += weight
    return total / count


def denoise_in_triples(
    planes: np.ndarray, sigma: np.ndarray, level: NoiseLevel, denoise: Denoise
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the share of each frame's noise that it stands for."""
    frames, scales = range(len(planes)), level.scales
    groups = [slice(i, i + 3) for i in frames[:-2]]
    groups = [x for x in groups if scales[x].max() < _MOST_UNEVEN * scales[x].min()]
    alone = [i for i in frames if not any(x.start <= i < x.stop for x in groups)]
    groups += [slice(i, i + 1) for i in alone]
    total, count = np.zeros_like(planes), np.zeros(len(planes), np.float32)
    results = denoise([(planes[x, 0], sigma * scales[x].mean()) for x in groups])
    for group, deep in zip(groups, results, strict=True):
        total[group] += per_frame(_WEIGHTS[: len(deep)]) * deep[:, None]
        count[group] += _WEIGHTS[: len(deep)]
    share = per_frame(np.where(np.isin(frames, alone), 1, _SHARE))
    return _average_alike(total / per_frame(count), level.sigmas), share * np.ones_like(planes)
