"""A restored gray or RGB plane, which can be fused at any weight."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cfm_jax import fusion
from cfm_jax.inference import graph, tiling
from cfm_jax.inference.options import Options, is_auto
from cfm_jax.inference.rounding import cast, is_coarse
from cfm_jax.models.confidence import BLOCK, confidence_of
from cfm_jax.noise import Transform
from data_pipelines.synthesis.colour import TO_YCC

_ROUNDING_ERROR, _DITHER_ERROR = 0.3, 0.5
_BOUND_OVER_MEAN = 1.4
_BANDING_LEFT = 0.5  # Its slow part cannot be told from the picture.
_FUSION_TILE_PIXELS = 512**2  # The DCT's cost for each pixel grows with the tile's side.


@jax.jit
def _block_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return graph.block_means(jnp.abs(a - b)).mean(0)


@dataclasses.dataclass(eq=False)
class Plane:
    """`deep` and `reliable` are [channels, height, width] on the 0..1 scale of `transform`.

    Attributes:
        source: The input, as [height, width, channels].
        hidden: Which of its pixels are masked, transparent or part of a flat border, if any.
        model: The network's name, or None if another tool made `deep`.
        make_reliable: Gives `reliable`. Weight 1 never needs it, which saves much memory.
        error: The predicted mean absolute error of each block of `deep`, on the 0..1 scale.
        bound: What that stays under nine times in ten; None if confidence is not calibrated.
        slope: The image's units in a unit of that scale, for each block.
        best_weight: The weight of least predicted error.
        limits: The least and the greatest value of an integer `source`.
        reduction: For a preview, how many times smaller than the real plane it is.
    """

    source: np.ndarray
    hidden: np.ndarray | None
    transform: Transform
    options: Options
    model: str | None
    deep: np.ndarray
    make_reliable: Callable[[], np.ndarray]
    error: np.ndarray
    bound: np.ndarray | None
    slope: np.ndarray
    best_weight: float
    limits: tuple[Any, Any] | None = None
    reduction: int = 1

    def __post_init__(self) -> None:
        if self.limits is None and self.source.dtype.kind in "ui":
            self.limits = self.source.min(), self.source.max()
        self._distances: dict[float, np.ndarray] = {}

    @functools.cached_property
    def reliable(self) -> np.ndarray:
        """The plain filter's image."""
        return self.make_reliable()

    @property
    def weight(self) -> float:
        """The weight that was given or chosen."""
        return self.resolve(self.options.weight)

    def resolve(self, weight: float | str) -> float:
        """A weight, which may be "auto", as a number."""
        return self.best_weight if is_auto(weight) else float(weight)

    @property
    def confidence(self) -> np.ndarray:
        """CCID's confidence in each block, from 0 to 1, on a linear stretch of the picture."""
        span = np.ptp(self.transform.invert([0, 1]))
        return confidence_of(self.error * (self.slope / span).astype(np.float32))

    @property
    def dtype(self) -> np.dtype:
        """The type of the results."""
        return np.dtype(self.options.dtype or self.source.dtype)

    def summary(self) -> dict[str, Any]:
        """What was found and chosen, as JSON holds it."""
        noise = self.transform.noise
        measured = {
            k: v for k, v in dataclasses.asdict(noise).items() if k not in ("kind", "sigma")
        }
        return {
            "model": self.model,
            "sigma": noise.sigma,
            "noise": noise.kind,
            "noise_model": measured,
            "description": str(noise),
            "weight": self.weight,
            "calibrated": self.bound is not None,
            "coarse": is_coarse(self.transform, self.dtype),
        }

    def _fuser(self, weight: float) -> Callable[[tiling.Tile], Any]:
        """What gives a tile of the fused planes."""
        if weight in (0, 1):
            planes = self.deep if weight else self.reliable
            return lambda tile: tile.cut(planes)
        reliable, confidence = self.reliable, confidence_of(self.error)
        how = {"method": self.options.fusion, "reduction": float(self.reduction)}

        def fused(tile: tiling.Tile) -> Any:
            guide = tile.cut(confidence, BLOCK) if self.options.guided else None
            return fusion.fuse(tile.cut(reliable), tile.cut(self.deep), weight, guide, **how)

        return fused

    def _fusion_tiles(self) -> list[tiling.Tile]:
        return tiling.plan(self.source.shape[:2], fusion.MARGIN, _FUSION_TILE_PIXELS)

    def _distance(self, weight: float) -> np.ndarray:
        """For each block, the mean distance of the fused planes from `deep`."""
        if (distance := self._distances.get(weight)) is None:
            fused = self._fuser(weight)
            (distance,) = tiling.run(
                lambda tile, _: [_block_distance(fused(tile), tile.cut(self.deep))],
                self._fusion_tiles(),
            )
            self._distances = {weight: distance}
        return distance

    def _with_grain(self, planes: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Puts back a share of the removed luminance noise, and none of the colour noise."""
        removed = self.transform.planes(source)[: len(planes)] - planes
        luma = np.tensordot(TO_YCC[0], removed, 1) if len(planes) == 3 else removed[0]
        most = 6 * self.transform.sigma.max()  # More than that is a hot pixel.
        return planes + np.float32(self.options.grain) * np.where(abs(luma) < most, luma, 0)[None]

    def fuse(self, weight: float, *, grain: bool = True) -> np.ndarray:
        """The fused image, in the units of `source`. Pixels without data stay as they are."""
        transform, dtype = self.transform, self.dtype
        if transform.noise.sigma == 0 and self.model:
            return self.source.astype(dtype)
        # Integers stay within the input's range, and so under a 12-bit camera's ceiling.
        own = dtype.kind in "ui" and self.model
        limits, fused = self.limits if own else None, self._fuser(weight)

        def work(tile: tiling.Tile, device: Any) -> list[np.ndarray]:
            planes, source = tile.trim(fused(tile)), self.source[tile.core()]
            if grain and self.options.grain:
                planes = self._with_grain(planes, source)
            values = transform.invert(planes, "f4" if dtype.itemsize == 1 else "f8")
            dither = tile.core() if own and is_coarse(transform, dtype) else None
            pixels, source = cast(values, dtype, limits, dither), np.moveaxis(source, -1, 0)
            kept = transform.holes(source)
            if self.hidden is not None:
                kept |= self.hidden[None, *tile.core()]
            return [np.where(kept, source.astype(dtype), pixels) if kept.any() else pixels]

        out = np.empty(self.source.shape, dtype)
        tiling.run(work, self._fusion_tiles(), [np.moveaxis(out, -1, 0)])
        return out

    def error_bound(self, weight: float) -> np.ndarray | None:
        """For each block, what the mean error of `fuse(weight)` stays under nine times in ten.

        Fusion, grain, rounding and what is left of banding are unrelated to the deep image's own
        error, so their squares add.
        """
        if self.bound is None:
            return None
        variance = self.bound**2 + (self.options.grain * 0.8 * self.transform.mean_sigma) ** 2
        if weight < 1:
            variance = variance + self._distance(weight) ** 2
        noise = self.transform.noise
        rounding = _DITHER_ERROR if is_coarse(self.transform, self.dtype) else _ROUNDING_ERROR
        rounding *= self.dtype.kind in "ui" and noise.sigma > 0
        banding = _BANDING_LEFT * np.hypot(noise.row_noise, noise.column_noise)
        return np.sqrt(variance * self.slope**2 + rounding**2 + banding**2)

    @functools.cached_property
    def contrast(self) -> float:
        """The range of the denoised picture, in its units, without its few most extreme values."""
        step = 1 + int((self.deep[0].size / 250_000) ** 0.5)
        ends = np.quantile(self.deep[:, ::step, ::step], [2e-4, 1 - 2e-4])
        return float(np.ptp(self.transform.invert(ends)))

    def doubt(self, weight: float) -> np.ndarray:
        """For each block, the expected error of `fuse(weight)` as a share of `contrast`."""
        bound = self.error_bound(weight)
        expected = self.error * self.slope if bound is None else bound / _BOUND_OVER_MEAN
        return (expected / (self.contrast or np.inf)).astype(np.float32)
