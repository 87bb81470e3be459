"""Restores one gray or RGB plane of any size, through tiles."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cfm_jax import calibration, fusion
from cfm_jax.inference import graph, tiling
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import ENLARGERS, FILTERS, Options, is_auto
from cfm_jax.inference.scaling import Scale
from cfm_jax.models.confidence import BLOCK, confidence_of

# Is told how many more pixels are done. It may raise, to stop the work.
Progress = Callable[[int], object]

_CLIPPING_REACH = 2.5  # In deviations of the noise.


class Given(NamedTuple):
    """A deep image that needs no network, as planes on the 0..1 scale. See `graph.Inputs`."""

    deep: np.ndarray
    target: np.ndarray | None = None
    foreign: bool = True


@dataclasses.dataclass(eq=False)
class Plane:
    """A restored plane. `deep` and `reliable` are [channels, height, width] on the 0..1 scale.

    Attributes:
        source: The input, as [height, width, channels].
        error: The predicted mean absolute error of each block, on the 0..1 scale.
        error_bound: In the image's units; None without a calibrated confidence network.
        auto_weight: The weight of least predicted error.
        reduction: For a preview, how many times smaller than the real plane it is.
    """

    source: np.ndarray
    scale: Scale
    options: Options
    model: str | None
    deep: np.ndarray
    reliable: np.ndarray
    error: np.ndarray
    error_bound: np.ndarray | None
    auto_weight: float
    reduction: int = 1
    _fused: np.ndarray | None = dataclasses.field(default=None, init=False)

    def resolve(self, weight: float | str | None) -> float:
        """A weight as a number, where None stands for the one in `options`."""
        weight = self.options.weight if weight is None else weight
        return self.auto_weight if is_auto(weight) else float(weight)

    @property
    def weight(self) -> float:
        """The weight in use."""
        return self.resolve(None)

    @property
    def confidence(self) -> np.ndarray:
        """CCID's confidence in each block, from 0 to 1."""
        return confidence_of(self.error)

    def summary(self) -> dict[str, object]:
        """What was found and chosen."""
        found = "white" if self.scale.known else "structured"
        return {
            "model": self.model,
            "sigma": float(self.scale.sigma.mean()),
            "noise": found if self.scale.estimated else "given",
            "weight": self.weight,
            "calibrated": self.error_bound is not None,
        }

    def fuse(self, weight: float) -> np.ndarray:
        """The fused image, with the type and in the units of `source`."""
        out = np.empty_like(self.source)
        ready = {self.weight: self._fused, 0.0: self.reliable, 1.0: self.deep}.get(weight)
        confidence = self.confidence if self.options.guided else None

        def work(tile: tiling.Tile) -> None:
            if ready is not None:
                fused = ready[:, *tile.core()]
            else:
                images = tile.cut(self.reliable), tile.cut(self.deep)
                blocks = None if confidence is None else tile.cut(confidence, BLOCK)
                how = {"method": self.options.fusion, "reduction": float(self.reduction)}
                fused = tile.trim(fusion.fuse(*images, weight, blocks, **how))
            out[tile.core()] = self.scale.restore(fused, self.source[tile.core()])

        list(tiling.in_parallel(work, tiling.plan(self.source.shape[:2], fusion.MARGIN)))
        return out


def _is_gray(pixels: np.ndarray) -> bool:
    """A look at a few pixels rules out nearly every colour image."""
    return all(
        np.array_equal(x[..., 0], x[..., i], equal_nan=x.dtype.kind == "f")
        for x in (pixels[::16, ::16], pixels)
        for i in range(1, pixels.shape[-1])
    )


def restore_plane(
    network: Network,
    source: np.ndarray,
    scale: Scale,
    options: Options,
    progress: Progress,
    given: Given | None = None,
) -> Plane:
    """Runs the graph over `source`, which is [height, width, 1 or 3]."""
    size, level = source.shape[:2], scale.sigma / scale.span
    channels = len(given.deep) if given else 1 if _is_gray(source) else 3
    pixels, tiles, mean_level = source[..., :channels], network.tiles(size), float(level.mean())
    noiseless = not given and not level.any()
    if noiseless:
        given = Given(scale.normalise(pixels), foreign=False)
    name = options.filter or FILTERS[0]
    spec = graph.Spec(
        None if given else network.weights.config,
        network.rater.config,
        network.compute,
        None if name in ENLARGERS else fusion.Filter(name, options.strength),
        options.fusion,
        options.guided,
    )
    # With several tiles the weight depends on them all, and they are fused afterwards.
    weight = 1.0 if len(tiles) > 1 else np.nan if is_auto(options.weight) else float(options.weight)
    # The mean of counted photons is right even where many counts are zero.
    biased = scale.clipped and scale.known and not network.checkpoint.blind
    guard = _CLIPPING_REACH * mean_level if biased else -np.inf
    foreign = given is not None and given.foreign
    tables, model = (None, None) if foreign else (network.calibration, network.name)
    heeded = tables is not None and network.checkpoint.heeds_level
    deep, reliable = np.empty((2, channels, *size), np.float32)
    error, bound = np.empty((2, *(-(-n // BLOCK) for n in size)), np.float32)

    def work(tile: tiling.Tile) -> tuple[np.ndarray, np.ndarray | None, object]:
        noisy = scale.normalise(pixels[tile.window()])
        inputs = graph.Inputs(
            tile.pad(noisy),
            network.told(level, tile),
            tile.cut(given.deep) if given else None,
            tile.cut(given.target) if given and given.target is not None else None,
            np.array(noisy.shape[1:]),
            np.array([(span.first - span.start, span.last - span.start) for span in tile]),
            *map(np.float32, (mean_level, guard, heeded, weight)),
        )
        with tiling.free_device() as device:
            denoiser = None if given else network.weights.on(device)
            out = graph.restore(spec, denoiser, network.rater.on(device), inputs)
            deep[:, *tile.core()], reliable[:, *tile.core()] = map(tile.trim, out[:2])
        error[tile.core(BLOCK)] = tile.trim(out.error, BLOCK)
        bound[tile.core(BLOCK)] = tile.trim(out.bound, BLOCK)
        progress(deep[0][tile.core()].size)
        return np.asarray(out.costs), tile.trim(out.fused) if len(tiles) == 1 else None, out.weight

    costs, fused, used = zip(*tiling.in_parallel(work, tiles), strict=True)
    best = 1.0 if noiseless else round(float(graph.best_weight(np.sum(costs, 0))), 2)
    error_bound = None
    if tables:
        factor = calibration.factor(tables, mean_level, gray=channels == 1)
        error_bound = bound * np.float64(factor * scale.span)
    plane = Plane(source, scale, options, model, deep, reliable, error, error_bound, best)
    if np.float32(plane.weight) == float(used[0]):
        plane._fused = fused[0]
    return plane
