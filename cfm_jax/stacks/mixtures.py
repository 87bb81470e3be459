"""For frames that change little: the network sees only their few principal components."""

import numpy as np

from cfm_jax.noise import fine_noise, sample_blocks
from cfm_jax.stacks.alignment import Canvas
from cfm_jax.stacks.blurs import blur
from cfm_jax.stacks.level import Denoise, NoiseLevel, per_frame

# Each picture fills this much of 0..1, since the network takes values near the ends for clipped.
_FILLED = 0.8
_CLEAR_EXCESS = 1.6
# Against one frame with as little noise, components also lose what they leave out or misalign.
_DOUBT = 1.65


def _fine_noise(planes: np.ndarray, level: NoiseLevel, share: float) -> float:
    blocks = sample_blocks(np.moveaxis(planes, 0, -1), 1000)
    return fine_noise(blocks, level.correlation is not None, share)


def fixed_share(planes: np.ndarray, level: NoiseLevel) -> float:
    """The share of the noise's variance that every frame has alike, and that no mean takes out."""
    count, sigmas = len(planes), level.sigmas
    typical = _fine_noise(planes[count // 2], level, 0.2) / sigmas[count // 2] + 1e-12
    # A mean lays fine texture bare, so only its very flattest blocks are noise alone.
    summed = _fine_noise(np.tensordot(1 / sigmas, planes, 1), level, 0.04)
    excess = (summed / typical) ** 2 / count
    return min((excess - 1) / (count - 1), 1.0) if excess > _CLEAR_EXCESS else 0.0


def denoise_components(
    placed: np.ndarray,
    sigma: np.ndarray,
    basis: np.ndarray,
    fixed: float,
    canvas: Canvas,
    level: NoiseLevel,
    denoise: Denoise,
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the share of each frame's noise that its components hold."""
    sigmas, means = level.sigmas, placed.mean((2, 3), keepdims=True)
    # A positive sum keeps the first mixture the right way up.
    basis = (basis * np.where(basis @ (1 / sigmas) < 0, -1, 1)[:, None]).astype(np.float32)
    weights = basis / sigmas[None]
    mixtures = np.tensordot(weights, placed - means, 1)
    deviations = np.stack([canvas.deviation(row, sigmas) for row in weights])[:, None]
    deviations *= per_frame(np.sqrt(1 + fixed * (basis.sum(1) ** 2 - 1).clip(0)))
    if level.blind:  # It expects even noise, and few frames reach the canvas's edges.
        smooth, usual = blur(blur(mixtures, 1), 2), np.median(deviations, (2, 3), keepdims=True)
        mixtures = smooth + (mixtures - smooth) * np.minimum(1, usual / deviations)
    low, high = map(per_frame, np.quantile(mixtures[..., ::3, ::3], [5e-4, 1 - 5e-4], (1, 2, 3)))
    units = np.maximum(high - low, per_frame(abs(weights).sum(1)) / 2) / _FILLED
    pictures = ((mixtures - (low + high) / 2) / units + 0.5).clip(-0.2, 1.2)
    maps = (deviations / units)[:, 0] * (sigma * level.scales[0] / sigmas[0])[None]
    removed = pictures - np.stack(list(denoise(list(zip(pictures, maps, strict=True)))))
    deep = np.tensordot(basis.T * sigmas[:, None], mixtures - units * removed, 1) + means
    return deep, (_DOUBT * np.sqrt(np.tensordot(basis.T**2, deviations**2, 1))).clip(0, 1)
