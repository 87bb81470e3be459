"""A checkpoint that is ready to run."""

import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.inference import graph, tiling
from data_pipelines.errors import InputError

Source = str | os.PathLike[str] | Checkpoint

_FEATURES_A_TILE = 20 * 1024**2


def _restored(source: Source) -> Checkpoint:
    return source if isinstance(source, Checkpoint) else checkpoints.restore(source)


class Weights:
    """Variables with BatchNorm folded, copied to each device when it first needs them."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config: Any
        self.config, variables = models.fold(checkpoint.config, checkpoint.variables)
        self.on = functools.cache(lambda device: jax.device_put(variables, device))


class Network:
    """A denoising network, and the confidence network that rates it."""

    def __init__(self, source: Source, confidence: Source | None, compute: models.Compute) -> None:
        self.name = "checkpoint" if isinstance(source, Checkpoint) else os.fspath(source)
        self.checkpoint, self.compute = _restored(source).as_denoiser(self.name), compute
        self.weights = Weights(self.checkpoint)
        self._confidence = confidence

    @functools.cached_property
    def _rating(self) -> Checkpoint:
        nearest = checkpoints.DEFAULTS[self.checkpoint.blind]
        shipped = self.name if self.name in checkpoints.shipped_names() else nearest
        checkpoint = _restored(self._confidence or f"{shipped}-confidence")
        if not isinstance(checkpoint.config, models.ConfidenceConfig):
            raise InputError(f"{self._confidence}: is a denoiser, not a confidence network")
        return checkpoint

    @functools.cached_property
    def rater(self) -> Weights:
        """The confidence network."""
        return Weights(self._rating)

    @property
    def calibration(self) -> Mapping[str, Any] | None:
        """What makes the rater's bound hold 90% of the time; None if it rated other weights."""
        tables = self._rating.calibration
        return tables if tables.get("denoiser") == self.checkpoint.identity else None

    def tiles(self, size: tuple[int, ...]) -> list[tiling.Tile]:
        """Tiles that overlap by what this network sees, and that fit in about half a gigabyte."""
        config = self.weights.config
        if isinstance(config, models.CFMNetConfig):
            halo = max(72, 4 * config.multiple * config.modules[-1])
            features = config.image_widths[0] / (4 if config.compact else 1)
        else:
            halo = max(48, config.depth * config.multiple)
            features = config.width / config.multiple**2
        grid = max(tiling.GRID, config.multiple)
        most = max(512**2, _FEATURES_A_TILE / features, (4 * halo) ** 2)
        if math.prod(size) > tiling.LARGE_IMAGE:  # The image itself then needs the memory.
            most = min(most, max(768**2, (4 * halo) ** 2))
        return tiling.plan(size, halo, most, grid)

    def told(self, level: np.ndarray, tile: tiling.Tile) -> np.ndarray:
        """The level map of a tile, from the image's level or map."""
        level = np.array(self.checkpoint.blind_sigma) if self.checkpoint.blind else level
        shape = 1, tile.rows.side, tile.columns.side
        return np.broadcast_to(tile.cut(level) if level.ndim else level, shape).astype(np.float32)

    def predict(self, noisy: np.ndarray, level: Any) -> np.ndarray:
        """The network alone, as papers test it: [height, width, channels] on a 0..1 scale."""
        planes = np.moveaxis(np.asarray(noisy, np.float32), -1, 0)
        clean = np.empty(noisy.shape, np.float32)

        def work(tile: tiling.Tile) -> None:
            window = planes[:, *tile.window()]
            inputs = (
                tile.pad(window),
                self.told(np.asarray(level), tile),
                np.array(window.shape[1:]),
            )
            with tiling.free_device() as device:
                deep = graph.denoise(
                    self.weights.config, self.compute, self.weights.on(device), *inputs
                )
                clean[tile.core()] = np.moveaxis(tile.trim(deep), 0, -1)

        list(tiling.in_parallel(work, self.tiles(noisy.shape[:2])))
        return clean
