"""What `Denoiser.restore` gives."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cfm_jax.confidence import overlay
from cfm_jax.inference.options import Options
from cfm_jax.inference.pipeline import Frame, Pipeline
from cfm_jax.inference.plane import Plane
from data_pipelines.stack import Assemble


class Result:
    """A restored image. Images come back with the input's kind, shape, type and units.

    `weight`, `sigma`, `noise` and `model` are tuples if channels were denoised apart and differ.
    """

    def __init__(self, pipeline: Pipeline, frames: list[Frame], assemble: Assemble) -> None:
        self._frames, self._assemble = frames, assemble
        self._leading, self._channels = pipeline.stack.shape[:-3], pipeline.middle_planes()

    def _each_channel(self, get: Callable[[Plane], Any]) -> Any:
        values = tuple(map(get, self._channels))
        return values[0] if len(set(values)) == 1 else values

    def _blocks(self, get: Callable[[Frame], np.ndarray]) -> np.ndarray:
        maps = np.stack(list(map(get, self._frames)))
        maps = maps.reshape(*self._leading, *maps.shape[1:])
        return maps[..., 0] if maps.shape[-1] == 1 else maps

    def fuse(self, weight: float | str = "auto") -> Any:
        """The image at another weight, with no second pass through the networks."""
        checked = Options(weight=weight).weight
        return self._assemble(frame.fuse(checked) for frame in self._frames)

    @functools.cached_property
    def image(self) -> Any:
        """The result: `deep` and `reliable`, fused at `weight`."""
        return self._assemble(frame.fuse() for frame in self._frames)

    @functools.cached_property
    def deep(self) -> Any:
        """The network's image."""
        return self._assemble(frame.fuse(1, grain=False) for frame in self._frames)

    @functools.cached_property
    def reliable(self) -> Any:
        """The plain filter's image."""
        return self._assemble(frame.fuse(0, grain=False) for frame in self._frames)

    @functools.cached_property
    def confidence(self) -> np.ndarray:
        """From 0 to 1 for each 8x8 block, with a last axis if channels were denoised apart."""
        return self._blocks(Frame.confidence)

    @functools.cached_property
    def doubt(self) -> np.ndarray:
        """Each block's expected error, as a share of the denoised picture's range."""
        return self._blocks(Frame.doubt)

    @property
    def doubtful(self) -> float:
        """The share of blocks whose `doubt` is so large that the overlay flags them."""
        return float(np.mean(self.doubt > overlay.THRESHOLD))

    @functools.cached_property
    def error_bound(self) -> np.ndarray | None:
        """What the mean absolute error of `image` stays under in nine blocks of ten, in its units.

        None if the confidence network was not calibrated on this network.
        """
        calibrated = all(plane.bound is not None for plane in self._channels)
        return self._blocks(Frame.error_bound) if calibrated else None

    @property
    def weight(self) -> Any:
        """The weight that was given or chosen."""
        return self._each_channel(lambda plane: plane.weight)

    @property
    def noise(self) -> Any:
        """The `Noise` that was measured or given."""
        return self._each_channel(lambda plane: plane.transform.noise)

    @property
    def sigma(self) -> Any:
        """The noise's standard deviation, given or measured, in the image's units."""
        return self._each_channel(lambda plane: plane.transform.noise.sigma)

    @property
    def model(self) -> Any:
        """The name of the network that ran, or None for another tool's result."""
        return self._each_channel(lambda plane: plane.model)
