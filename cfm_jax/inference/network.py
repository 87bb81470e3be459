"""A checkpoint that is ready to run."""

import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.confidence.calibration import Calibration
from cfm_jax.inference import graph, tiling
from cfm_jax.inference.averaged import Averaged
from cfm_jax.inference.predictor import Place, Predictor
from cfm_jax.inference.whitened import Whitened
from cfm_jax.noise import Noise
from data_pipelines.errors import InputError

Source = str | os.PathLike[str] | Checkpoint

_FEATURES_A_TILE = 20 * 1024**2  # About half a gigabyte of work.


class Weights:
    """Variables with BatchNorm folded, copied to each device when it first needs them."""

    def __init__(self, source: Source) -> None:
        self.checkpoint = source if isinstance(source, Checkpoint) else checkpoints.restore(source)
        self.config: Any
        self.config, self.variables = models.fold(self.checkpoint.config, self.checkpoint.variables)
        self.on = functools.cache(lambda device: jax.device_put(self.variables, device))


class Model:
    """A denoiser's weights, with the confidence network that rates it."""

    def __init__(self, source: Source, confidence: Source | None, compute: models.Compute) -> None:
        self.name = "checkpoint" if isinstance(source, Checkpoint) else os.fspath(source)
        self.weights, self.compute = Weights(source), compute
        self.checkpoint = self.weights.checkpoint.as_denoiser(self.name)
        self._confidence = confidence or checkpoints.confidence_for(
            source, blind=self.checkpoint.blind
        )

    @functools.cached_property
    def confidence(self) -> Weights:
        """The confidence network."""
        weights = Weights(self._confidence)
        if not isinstance(weights.config, models.ConfidenceConfig):
            raise InputError(f"{self._confidence}: is a denoiser, not a confidence network")
        return weights


class Network:
    """A model as a `Predictor`, for known noise or, if `blind`, for unknown noise."""

    def __init__(self, model: Model, *, blind: bool) -> None:
        self.model, self.name, self.blind = model, model.name, blind
        self.checkpoint, self.compute = model.checkpoint, model.compute
        config = model.weights.config
        self.multiple: int = config.multiple
        if isinstance(config, models.CFMNetConfig):
            self.halo = max(72, 2 * config.multiple * config.modules[-1] * config.operations)
            features = config.image_widths[0] / (4 if config.compact else 1)
        else:
            self.halo = max(48, config.depth * config.multiple)
            features = config.width / config.multiple**2
        self._features = features
        self.most_pixels = np.clip(_FEATURES_A_TILE / features, 512**2, 1120**2)

    @property
    def identity(self) -> object:
        return self.checkpoint.identity, self.blind, self.compute

    @property
    def uses_sigma(self) -> bool:
        """Whether the result depends on the sigma map."""
        return not (self.blind or isinstance(self.checkpoint.config, models.DnCNNConfig))

    def calibration_mode(self, noise: Noise) -> str:
        """Which of the stored tables applies: "known" for Gaussian noise, or "blind"."""
        return (
            "blind"
            if self.blind or noise.kind in ("shot", "structured") or noise.mosaic
            else "known"
        )

    def calibration_for(self, noise: Noise) -> Calibration | None:
        """What makes the error bound hold 90% of the time; None if it is for other weights."""
        stored = self.model.confidence.checkpoint.calibration
        return Calibration.stored_for(stored, self.checkpoint, self.calibration_mode(noise))

    @property
    def calibration(self) -> Calibration | None:
        """The calibration for the noise that this network is meant for."""
        return self.calibration_for(Noise("white"))

    def sigma_map_for(self, sigma_map: Any) -> Any:
        """What the network is given: `sigma_map`, or if it is blind a constant of that shape."""
        return 0 * sigma_map + self.checkpoint.blind_sigma if self.blind else sigma_map

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> Array:
        weights, extent = self.model.weights, np.array(place.tile.extent)
        variables = weights.on(place.device)
        noisy = jax.device_put(noisy, place.device)
        inputs = noisy, self.sigma_map_for(sigma_map), extent
        lean = math.prod(noisy.shape[1:]) * self._features > _FEATURES_A_TILE / 4
        return graph.denoise(weights.config, self.compute, variables, *inputs, lean=lean)

    def apply(self, x: Any, sigma: Any) -> Array:
        """The network alone, in pure JAX and float32: `jit`, `grad` and `vmap` work on it.

        Args:
            x: [height, width, 1 or 3] on a 0..1 scale, of any size.
            sigma: The noise's standard deviation on that scale: a number, or [height, width].
        """
        x, sigma, weights = jnp.asarray(x, jnp.float32), jnp.asarray(sigma), self.model.weights
        if x.ndim != 3 or x.shape[-1] not in (1, 3):
            raise InputError(f"the image must be [height, width, 1 or 3], not {x.shape}")
        sigma_map = jnp.broadcast_to(jnp.atleast_3d(sigma), (*x.shape[:2], 1)).astype(x.dtype)
        inputs = (y[None] for y in (x, self.sigma_map_for(sigma_map)))
        return models.run_any_size(weights.config, weights.variables, *inputs)[0]

    def predictor(self, *, best: bool, spectrum: np.ndarray | None) -> Predictor:
        """`best` averages eight flipped and shifted passes. Noise with a `spectrum` is whitened."""
        passes: Predictor = Averaged(self) if best else self
        return passes if spectrum is None else Whitened(passes, spectrum)

    def predict(
        self,
        noisy: np.ndarray,
        level: Any,
        *,
        best: bool = False,
        spectrum: np.ndarray | None = None,
    ) -> np.ndarray:
        """`apply` on NumPy arrays, in tiles and at the device's fastest precision.

        `level` is sigma, and the keywords are those of `predictor`.
        """
        predictor = self.predictor(best=best, spectrum=spectrum)
        planes = np.moveaxis(np.asarray(noisy, np.float32), -1, 0)

        def work(tile: tiling.Tile, device: Any) -> list[Any]:
            return [
                predictor(tile.cut(planes), tile.cut_map(np.asarray(level)), Place(tile, device))
            ]

        tiles = tiling.plan(noisy.shape[:2], self.halo, self.most_pixels, self.multiple)
        return np.moveaxis(tiling.run(work, tiles)[0], 0, -1)

    def predict_planes(self, planes: np.ndarray, sigma: float) -> np.ndarray:
        """`predict` on [channels, height, width]."""
        return np.moveaxis(self.predict(np.moveaxis(planes, 0, -1), sigma), -1, 0)
