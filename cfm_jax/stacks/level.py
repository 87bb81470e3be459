"""What is known of a window's noise, and the interface to the network."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from cfm_jax.noise import Transform

# The network. It denoises pictures of [channels, height, width], each with a sigma for each pixel.
Denoise = Callable[[list[tuple[np.ndarray, np.ndarray]]], Iterable[np.ndarray]]


class NoiseLevel(NamedTuple):
    """The noise of some frames.

    Attributes:
        sigma: Its standard deviation in a typical frame, as [height, width].
        scales: Each frame's noise over that.
        correlation: Between neighbouring pixels; None for white noise, which is even.
        limits: The values at which it was clipped; infinite where it was not.
        blind: Whether the network ignores sigma.
    """

    sigma: np.ndarray
    scales: np.ndarray
    correlation: float | None
    limits: np.ndarray
    blind: bool = False

    @classmethod
    def of(cls, transform: Transform, size: tuple[int, ...], scales: np.ndarray) -> "NoiseLevel":
        """For frames of `size` that have been through `transform`."""
        sigma = np.broadcast_to(transform.sigma.astype(np.float32), size)
        correlation = None if transform.white else transform.noise.correlation
        return cls(sigma, scales, correlation, transform.limits)

    def among(self, frames: slice) -> "NoiseLevel":
        """For some of the frames."""
        return self._replace(scales=self.scales[frames])

    @property
    def sigmas(self) -> np.ndarray:
        """Each frame's typical standard deviation."""
        return (self.scales * np.sqrt(np.mean(self.sigma**2)) + 1e-9).astype(np.float32)


def per_frame(values: np.ndarray) -> np.ndarray:
    """A number for each frame, shaped to multiply planes."""
    return values.reshape(-1, 1, 1, 1).astype(np.float32)
