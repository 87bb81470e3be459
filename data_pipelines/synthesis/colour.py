"""Colour matrices, for images with channels last."""

import numpy as np
from jax import Array

# JPEG's YCbCr, whose first row is BT.601 luma.
TO_YCC = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
FROM_YCC = np.linalg.inv(TO_YCC)


def mix(image: Array, matrix: Array | np.ndarray) -> Array:
    """`image @ matrix.T`, written as a sum, which fuses and is never rounded to TF32."""
    terms = [image[..., i, None] * column.reshape(1, 1, -1) for i, column in enumerate(matrix.T)]
    return sum(terms[1:], terms[0])


def luma(image: Array) -> Array:
    """BT.601 luma, as one channel."""
    return mix(image, TO_YCC[:1])
