"""CCID's picture of confidence: green above a threshold, purple below, stronger further from it."""

import numpy as np

THRESHOLD = 0.95
_GREEN, _PURPLE = np.array([(27, 175, 90), (170, 60, 230)], np.uint8)
_FULL_AT = 0.04  # The distance from the threshold at which the colour is strongest.
_OPACITY = 0.7


def overlay(
    picture: np.ndarray, confidence: np.ndarray, threshold: float = THRESHOLD
) -> np.ndarray:
    """Tints [height, width, channels] on a 0..1 scale by a confidence for each pixel. 8-bit RGB."""
    gray = 255 * np.einsum("hwc->hw", picture.clip(0, 1))[..., None] / np.float32(picture.shape[-1])
    distance = (confidence[..., None] - threshold) / _FULL_AT
    colour = np.where(distance >= 0, _GREEN, _PURPLE)
    return np.rint(gray + _OPACITY * abs(distance).clip(0, 1) * (colour - gray)).astype(np.uint8)
