"""The one interface to whatever makes the deep image.

Planes are float32 [channels, height, width] on the 0..1 scale, as NumPy or JAX arrays.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from cfm_jax.inference.tiling import Tile
from cfm_jax.noise import Transform
from data_pipelines.errors import InputError


class Place(NamedTuple):
    """Where a tile comes from, and the device that it is worked on."""

    tile: Tile
    device: Any
    transform: Transform | None = None
    frame: int = 0
    part: slice = slice(None)


class Predictor(Protocol):
    """Our networks, a user's function, or another tool's finished pixels."""

    @property
    def halo(self) -> int:
        """How many pixels it needs around a pixel, and so the overlap of tiles."""

    @property
    def multiple(self) -> int:
        """What the start and the sides of its input must divide by."""

    @property
    def identity(self) -> object:
        """Equal for predictors that give equal results. It is hashable."""

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> Any:
        """The deep image of a tile. Only the top left `place.tile.extent` of it is used."""


@dataclasses.dataclass(frozen=True, eq=False)
class Around:
    """The base of a `Predictor` that works through another, on the same tiles."""

    predictor: Predictor

    @property
    def halo(self) -> int:
        return self.predictor.halo

    @property
    def multiple(self) -> int:
        return self.predictor.multiple


@dataclasses.dataclass(frozen=True)
class Function:
    """A user's `function(x, sigma)` on NumPy arrays of [height, width, channels]."""

    function: Callable[[np.ndarray, Any], Any]
    halo: int
    multiple: int

    @property
    def identity(self) -> object:
        return self.function

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> np.ndarray:
        rows, columns = (slice(-(-n // self.multiple) * self.multiple) for n in place.tile.extent)
        x = np.moveaxis(np.asarray(noisy), 0, -1)[rows, columns].copy()
        sigma = np.asarray(sigma_map)[0, rows, columns]
        deep = np.asarray(self.function(x, sigma.copy() if np.ptp(sigma) else float(sigma[0, 0])))
        if np.atleast_3d(deep).shape != x.shape or not np.isfinite(deep).all():
            raise InputError(
                f"the wrapped function must give finite values of shape {x.shape}, "
                f"and gave shape {deep.shape}"
            )
        return place.tile.pad(np.moveaxis(np.atleast_3d(deep), -1, 0).astype(np.float32))
