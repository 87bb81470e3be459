"""Runs the compiled steps over one gray or RGB plane of any size, through tiles."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from cfm_jax import fusion
from cfm_jax.inference import graph, tiling
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import ENLARGERS, FILTERS, Options
from cfm_jax.inference.plane import Plane
from cfm_jax.inference.predictor import Place, Predictor
from cfm_jax.models.confidence import BLOCK
from cfm_jax.noise import Transform, line_offsets

# The automatic weight leaves 1 only for at least this share of the predicted squared error.
_LEAST_GAIN = 0.04
# A network may remove up to this many times the measured noise, which is itself uncertain.
_MOST_REMOVED = 3.0
# The correlation between our error and another denoiser's distance from us: both lose detail.
_SHARED_ERROR = 0.2


class Predictors(NamedTuple):
    """What a plane is restored with.

    Attributes:
        network: Our network, for its confidence network and its settings.
        estimate: Gives our estimate of the clean image: as a rule, `network` itself.
        other: Gives the deep image, if that is not our estimate.
    """

    network: Network
    estimate: Predictor
    other: Predictor | None = None

    def tiles(self, size: tuple[int, ...]) -> list[tiling.Tile]:
        """Tiles that suit them all."""
        used = [predictor for predictor in (self.estimate, self.other) if predictor]
        halo, multiple = max(p.halo for p in used), int(np.lcm.reduce([p.multiple for p in used]))
        return tiling.plan(size, halo, self.network.most_pixels, multiple)


@dataclasses.dataclass(frozen=True)
class Input:
    """A plane to restore: `pixels` is [height, width, 1 or 3], the `part` of a stack's `frame`.

    Pixels that are `hidden` are filled in from their surroundings, and come back unchanged.
    """

    pixels: np.ndarray
    hidden: np.ndarray | None
    transform: Transform
    frame: int
    part: slice


def _is_gray(pixels: np.ndarray) -> bool:
    """A look at a few pixels rules out nearly every colour image."""
    return all(
        np.array_equal(x[..., 0], x[..., i], equal_nan=x.dtype.kind == "f")
        for x in (pixels[::16, ::16], pixels)
        for i in range(1, pixels.shape[-1])
    )


def best_weight(costs: np.ndarray) -> float:
    """The candidate of least cost, or 1 if that gains too little."""
    worthwhile = costs.min() < (1 - _LEAST_GAIN) * costs[-1]
    return round(float(fusion.CANDIDATES[costs.argmin()]), 2) if worthwhile else 1.0


def _context(source: Input, tile: tiling.Tile, uses_sigma: bool) -> graph.Context:
    transform, noise = source.transform, source.transform.noise
    sigma = max(transform.mean_sigma, 1e-9)
    limits = [
        unclipped if limit is None else float(transform.apply(limit))
        for limit, unclipped in ((noise.clipped_below, -np.inf), (noise.clipped_above, np.inf))
    ]
    measured = noise.kind != "given" or not noise.sigma
    return graph.Context(
        hidden=tile.cut_map(np.array(False) if source.hidden is None else source.hidden) > 0,
        extent=np.array(tile.extent),
        core=np.array([(span.first - span.start, span.last - span.start) for span in tile]),
        sigma=np.float32(sigma),
        sigma_map=tile.cut_map(transform.sigma) * uses_sigma,
        curve=None if transform.is_linear else jax.tree.map(np.float32, transform.curve),
        limits=np.array(limits, np.float32),
        most_removed=np.float32(_MOST_REMOVED * transform.largest_sigma if measured else 1e6),
    )


def _unchanged(source: Input, options: Options, name: str) -> Plane:
    """An image without noise is its own result, and has no error."""
    planes = source.transform.planes(source.pixels)
    zeros = np.zeros([-(-n // BLOCK) for n in planes.shape[1:]], np.float32)
    images = planes, planes, zeros, zeros, zeros
    return Plane(source.pixels, source.hidden, source.transform, options, name, *images, 1.0)


def restore_plane(
    source: Input, predictors: Predictors, options: Options, progress: Callable[[int], object]
) -> Plane:
    """Denoises and rates a plane, and finds its best weight. `progress` hears of pixels done."""
    (network, estimate, other), transform = predictors, source.transform
    size, name = source.pixels.shape[:2], options.filter or FILTERS[0]
    if not (other or transform.noise.sigma):
        progress(size[0] * size[1])
        return _unchanged(source, options, network.name)
    pixels = source.pixels[..., :1] if not other and _is_gray(source.pixels) else source.pixels
    confidence, calibration = network.model.confidence, network.calibration_for(transform.noise)
    reliable_filter = None if name in ENLARGERS else fusion.Filter(name, options.strength)
    settings = graph.Settings(
        confidence.config, network.compute, reliable_filter, options.fusion, options.guided
    )
    banded = not other and (transform.noise.row_noise or transform.noise.column_noise)
    costs, offsets = {}, line_offsets(pixels, transform.noise) if banded else None

    def work(tile: tiling.Tile, device: Any) -> list[Any]:
        hidden = None if source.hidden is None else source.hidden[tile.window()]
        window = pixels[tile.window()]
        if offsets is not None:
            window = np.where(transform.holes(window), window, window - offsets[tile.window()])
        planes = jax.device_put(tile.pad(transform.planes(window, hidden)), device)
        noisy, outliers = graph.split_outliers(
            planes, np.float32(transform.largest_sigma), not options.despeckle
        )
        place = Place(tile, device, transform, source.frame, source.part)
        sigma_map = tile.cut_map(transform.sigma)
        predicted = estimate(noisy, sigma_map, place), other and other(planes, sigma_map, place)
        context = _context(source, tile, network.uses_sigma and calibration is not None)
        *outputs, tile_costs = graph.assess(
            settings, confidence.on(device), noisy, outliers, *predicted, context
        )
        costs[tile] = np.asarray(tile_costs)
        progress(tile.core_pixels)
        return outputs

    tiles = predictors.tiles(size)
    deep, reliable, error, bound, distance, slope = tiling.run(work, tiles)
    if calibration and reliable_filter:
        factor = calibration.factor(transform.mean_sigma, gray=len(deep) == 1)
        bound *= factor
        calibrated = np.sqrt(bound**2 + distance**2 + 2 * _SHARED_ERROR * bound * distance)
    else:
        calibrated = None
    return Plane(
        source.pixels,
        source.hidden,
        transform,
        options,
        None if other else network.name,
        deep,
        reliable,
        np.hypot(error, distance),
        calibrated,
        slope * np.float64(transform.unit),
        best_weight(np.sum([costs[tile] for tile in tiles], 0)),
    )
