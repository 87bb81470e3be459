"""The picture of trust: green where the expected error is small beside the picture's own range."""

import numpy as np

# A block is doubtful past this share of the range: between 1.5%, which no one sees, and 5%.
THRESHOLD = 0.026
_GREEN, _PURPLE = np.array([(27, 175, 90), (170, 60, 230)], np.uint8)
_WEAKEST, _STRONGEST = 0.15, 0.6  # The tint's opacity at the threshold, and a factor of 2 from it.


def overlay(picture: np.ndarray, doubt: np.ndarray, threshold: float = THRESHOLD) -> np.ndarray:
    """Tints [height, width, channels] on a 0..1 scale by a doubt for each pixel. 8-bit RGB."""
    gray = 255 * np.einsum("hwc->hw", picture.clip(0, 1))[..., None] / np.float32(picture.shape[-1])
    distance = np.log2((doubt[..., None] + 1e-9) / np.float32(threshold))
    colour = np.where(distance > 0, _PURPLE, _GREEN)
    opacity = _WEAKEST + (_STRONGEST - _WEAKEST) * abs(distance).clip(0, 1)
    return np.rint(gray + opacity * (colour - gray)).astype(np.uint8)
