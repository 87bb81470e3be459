"""Runs the compiled steps over one gray or RGB plane of any size, through tiles."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from cfm_jax import fusion
from cfm_jax.inference import graph, texture, tiling
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import ENLARGERS, FILTERS, Options
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.predictor import Place, Predictor
from cfm_jax.models.confidence import BLOCK
from cfm_jax.noise import Transform, line_offsets
from cfm_jax.stacks import Joint

# The automatic weight leaves 1 only for at least this share of the predicted squared error.
_LEAST_GAIN = 0.05
# A network may remove up to this many times the measured noise, which is itself uncertain.
_MOST_REMOVED = 3.0
# The correlation between our error and another denoiser's distance from us: both lose detail.
_SHARED_ERROR = 0.2


class Predictors(NamedTuple):
    """What a plane is restored with.

    Attributes:
        network: Our network, for its confidence network and its settings.
        estimate: Gives our estimate of the clean image: as a rule, `network` itself.
        name: That of the network in `estimate`.
        find_texture: See `texture.share_to_put_back`.
        other: Gives the deep image, if that is not our estimate.
    """

    network: Network
    estimate: Predictor
    name: str
    find_texture: texture.Finder
    other: Predictor | None = None

    def tiles(self, size: tuple[int, ...], frames: int) -> list[tiling.Tile]:
        """Tiles that suit them all, for that many frames of one size."""
        used = [predictor for predictor in (self.estimate, self.other) if predictor]
        halo, multiple = max(p.halo for p in used), int(np.lcm.reduce([p.multiple for p in used]))
        return tiling.plan(size, halo, self.network.most_pixels, multiple, frames)


@dataclasses.dataclass(frozen=True)
class Input:
    """A plane to restore: `pixels` is [height, width, 1 or 3], the `part` of a stack's `frame`.

    Pixels that are `hidden` are filled in from their surroundings, and come back unchanged.
    `joint` is its result, if it was denoised with its neighbours.
    """

    pixels: np.ndarray
    hidden: np.ndarray | None
    transform: Transform
    frame: int
    part: slice
    level_bands: bool = False
    joint: Joint | None = None

    @functools.cached_property
    def is_gray(self) -> bool:
        """A look at a few pixels rules out nearly every colour image."""
        return all(
            np.array_equal(x[..., 0], x[..., i], equal_nan=x.dtype.kind == "f")
            for x in (self.pixels[::16, ::16], self.pixels)
            for i in range(1, x.shape[-1])
        )

    @functools.cached_property
    def _offsets(self) -> np.ndarray:
        return line_offsets(self.pixels, self.transform.noise)

    def planes(self, window: tuple[slice, ...], *, gray: bool) -> np.ndarray:
        """A part of the plane as the networks see it: without banding, and on the 0..1 scale."""
        pixels = self.pixels[window][..., : 1 if gray else None]
        if self.level_bands:
            levelled = pixels - self._offsets[window]
            pixels = np.where(self.transform.holes(pixels), pixels, levelled)
        return self.transform.planes(pixels, None if self.hidden is None else self.hidden[window])


def best_weight(costs: np.ndarray) -> float:
    """The candidate of least cost, or 1 if that gains too little."""
    worthwhile = costs.min() < (1 - _LEAST_GAIN) * costs[-1]
    return round(float(fusion.CANDIDATES[costs.argmin()]), 2) if worthwhile else 1.0


def _context(source: Input, tile: tiling.Tile, uses_sigma: bool) -> graph.Context:
    transform, noise = source.transform, source.transform.noise
    sigma = max(transform.mean_sigma, 1e-9)
    measured = noise.kind != "given" or not noise.sigma
    return graph.Context(
        hidden=tile.cut_map(np.array(False) if source.hidden is None else source.hidden) > 0,
        extent=np.array(tile.extent),
        core=np.array([(span.first - span.start, span.last - span.start) for span in tile]),
        sigma=np.float32(sigma),
        sigma_map=tile.cut_map(transform.sigma) * uses_sigma,
        curve=None if transform.is_linear else jax.tree.map(np.float32, transform.curve),
        limits=transform.limits,
        most_removed=np.float32(_MOST_REMOVED * transform.largest_sigma if measured else 1e6),
        scale=np.float32(transform.scale),
        share=tile.cut(source.joint.share) if source.joint else None,
    )


def _unchanged(source: Input, options: Options, name: str) -> Plane:
    """An image without noise is its own result, and has no error."""
    planes = source.transform.planes(source.pixels)
    zeros = np.zeros([-(-n // BLOCK) for n in planes.shape[1:]], np.float32)
    images = planes, lambda: planes, zeros, zeros, zeros
    return Plane(source.pixels, source.hidden, source.transform, options, name, *images, 1.0)


def _joint_bound(bound: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The bound of an image that is `distance` from ours, which has `bound`."""
    return np.sqrt(bound**2 + distance**2 + 2 * _SHARED_ERROR * bound * distance)


def restore_plane(
    source: Input,
    predictors: Predictors,
    options: Options,
    progress: Callable[[int], object],
    frames: int,
) -> Plane:
    """Denoises and rates a plane, and finds its best weight.

    Args:
        progress: Hears of pixels done.
        frames: How many planes of this size there are, which can share a tile shape.
    """
    (network, estimate, model, find_texture, other), transform = predictors, source.transform
    size, name = source.pixels.shape[:2], options.filter or FILTERS[0]
    if not (other or transform.noise.sigma):
        progress(size[0] * size[1])
        return _unchanged(source, options, model)
    gray = len(source.joint.deep) == 1 if source.joint else not other and source.is_gray
    confidence, calibration = network.model.confidence, network.calibration_for(transform.noise)
    reliable_filter = None if name in ENLARGERS else fusion.Filter(name, options.strength)
    # A blind network has no sigma that could be wrong. What looks like noise after it is texture.
    blind = network.blind and not other
    settings = graph.Settings(
        confidence.config, network.compute, reliable_filter, options.fusion, options.guided, blind
    )
    costs = {}
    uses_sigma = network.uses_sigma and calibration is not None
    tiles = predictors.tiles(size, frames)

    def read(tile: tiling.Tile, device: Any) -> tuple[Any, graph.Context]:
        planes = jax.device_put(tile.pad(source.planes(tile.window(), gray=gray)), device)
        return planes, _context(source, tile, uses_sigma)

    def split(planes: Any) -> tuple[Any, Any]:
        sigma = np.float32(transform.largest_sigma)
        return graph.split_outliers(planes, sigma, not options.despeckle)

    def filtered(tile: tiling.Tile, device: Any) -> list[Any]:
        planes, context = read(tile, device)
        return [graph.reliable_image(reliable_filter, *split(planes), context)]

    def work(tile: tiling.Tile, device: Any) -> list[Any]:
        planes, context = read(tile, device)
        weights = confidence.on(device)
        # It compiles, or loads, while the network does.
        graph.assess.prepare(settings, weights, planes, planes, planes, other and planes, context)
        noisy, outliers = split(planes)
        place = Place(tile, device, transform, source.frame, source.part)
        sigma_map = tile.cut_map(transform.sigma)
        ours = tile.cut(source.joint.deep) if source.joint else estimate(noisy, sigma_map, place)
        predicted = ours, other and other(planes, sigma_map, place)
        assessed = graph.assess(settings, weights, noisy, outliers, *predicted, context)
        *outputs, described, costs[tile] = map(np.asarray, assessed)
        progress(tile.core_pixels)
        return [*outputs, *described]

    def with_texture(share: np.ndarray, tile: tiling.Tile, device: Any) -> Any:
        seen = split(read(tile, device)[0])
        return graph.put_back(*seen, tile.cut(deep), tile.cut(share, BLOCK))

    deep, error, bound, distance, slope, *described = tiling.run(work, tiles)
    if not other and transform.noise.kind != "given":
        blocks, whitened = texture.Blocks.of(described), transform.spectrum is not None
        evidence = texture.Evidence(
            blocks, transform.mean_sigma, blind and not whitened, len(deep) > 1
        )
        if (share := find_texture(evidence)) is not None:
            deep, distance = tiling.run(functools.partial(with_texture, share), tiles)
    factor = calibration and calibration.factor(transform.mean_sigma, gray=len(deep) == 1)
    return Plane(
        source.pixels,
        source.hidden,
        transform,
        options,
        None if other else model,
        deep,
        lambda: tiling.run(filtered, tiles)[0],
        np.hypot(error, distance),
        _joint_bound(factor * bound, distance) if factor and reliable_filter else None,
        slope * np.float64(transform.unit),
        best_weight(np.sum([costs[tile] for tile in tiles], 0)),
    )
