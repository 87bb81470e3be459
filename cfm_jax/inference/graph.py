"""The compiled graph: reliable filter, denoiser, confidence network and fusion, on one tile.

Images are [channels, height, width] on a 0..1 scale. Only the top left `extent` of a tile is
image; the rest mirrors it. Weight, noise level and extent are traced, and so compile nothing.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cfm_jax import fusion, models
from cfm_jax.barrier import materialize
from cfm_jax.inference.tiling import mirrored
from cfm_jax.models.confidence import BLOCK, block_error, confidence_of
from cfm_jax.models.layers import within

# The automatic weight leaves 1 only for at least this share of the predicted squared error.
_LEAST_GAIN = 0.04
_MEAN_BLUR = 3.0  # In blocks.


class Spec(NamedTuple):
    """What the graph is compiled for. Without a `filter`, the input is the reliable image."""

    denoiser: models.Config | None
    rater: models.ConfidenceConfig
    compute: models.Compute
    filter: fusion.Filter | None
    fusion: str
    guided: bool


class Inputs(NamedTuple):
    """One tile, as NumPy or JAX arrays. `deep` and `target` may be None.

    Attributes:
        told: The level map for the denoiser, as [1, height, width].
        deep: A deep image that exists already, in place of the denoiser's.
        target: A guess at the clean image, in place of the confidence network's.
        core: The rows and columns, as [[first, last], [first, last]], that count towards `costs`.
        level: The noise's mean deviation over the whole image.
        guard: How near to 0 and 1 clipping has biased the noise; -inf if it has not.
        heeded: 1 if the confidence network knows how `deep` depends on `told`, and otherwise 0.
        weight: NaN for the best one on this tile.
    """

    noisy: Any
    told: Any
    deep: Any
    target: Any
    extent: Any
    core: Any
    level: Any
    guard: Any
    heeded: Any
    weight: Any


class Outputs(NamedTuple):
    """`costs` is the predicted squared error at each candidate weight; it adds up over tiles."""

    deep: Array
    reliable: Array
    fused: Array
    error: Array
    bound: Array
    costs: Array
    weight: Array


def best_weight(costs: Array) -> Array:
    """The candidate of least cost, or 1 if that gains too little."""
    worthwhile = costs.min() < (1 - _LEAST_GAIN) * costs[-1]
    return jnp.where(worthwhile, jnp.asarray(fusion.CANDIDATES)[costs.argmin()], 1.0)


def _batch(planes: Array) -> Array:
    return jnp.moveaxis(planes, 0, -1)[None]


def _planes(batch: Array) -> Array:
    return jnp.moveaxis(batch[0], -1, 0)


def _mirror(planes: Array, extent: Array, block: int = 1) -> Array:
    """Replaces what lies past `extent` as `Tile.pad` would."""
    for axis in (-2, -1):
        places = mirrored(jnp.arange(planes.shape[axis]), -(-extent[axis] // block), block)
        # Gathering whole rows, even with the transpositions, beats gathering single values.
        rows = materialize(jnp.moveaxis(planes, axis, 0))
        planes = jnp.moveaxis(materialize(rows.take(materialize(places), 0, mode="clip")), 0, axis)
    return planes


def _box(shape: tuple[int, ...], first: Array, last: Array) -> Array:
    rows, columns = (jax.lax.broadcasted_iota(int, (1, *shape[1:]), axis) for axis in (1, 2))
    return (rows >= first[0]) & (rows < last[0]) & (columns >= first[1]) & (columns < last[1])


@functools.partial(jax.jit, static_argnums=(0, 1))
def denoise(
    config: models.Config,
    compute: models.Compute,
    variables: models.Variables,
    noisy: Array,
    told: Array,
    extent: Array,
) -> Array:
    """The network alone, as if the tile ended at the first size past `extent` that it accepts."""
    with within(-(-extent // config.multiple) * config.multiple, noisy.shape[1:]):
        return _planes(models.run(config, compute, variables, _batch(noisy), _batch(told)))


def _keep_means(noisy: Array, deep: Array, inputs: Inputs) -> Array:
    """Gives back the slowest part of what was removed, since noise has no mean."""
    counted = (deep > inputs.guard) & (deep < 1 - inputs.guard)
    counted &= _box(deep.shape, jnp.zeros(2, int), inputs.extent)
    channels, height, width = deep.shape
    rows = (channels, height // BLOCK, BLOCK, width)

    def local_mean(x: Array) -> Array:
        blocks = x.reshape(rows).mean(2).reshape(channels, height // BLOCK, -1, BLOCK).mean(3)
        return fusion.gaussian(blocks, _MEAN_BLUR)

    lost = local_mean(jnp.where(counted, noisy - deep, 0)) / (local_mean(1.0 * counted) + 1e-3)
    return deep + jax.image.resize(lost, deep.shape, "linear")


@functools.partial(jax.jit, static_argnums=0)
def restore(
    spec: Spec, denoiser: models.Variables | None, rater: models.Variables, inputs: Inputs
) -> Outputs:
    """Everything for one tile, in one call."""
    # Hot pixels and bright spots far outside the networks' range go round them.
    reach = 0.5 + 4 * inputs.level
    noisy = inputs.noisy.clip(-reach, 1 + reach)
    excess, deep = inputs.noisy - noisy, inputs.deep
    if deep is None:
        deep = denoise(spec.denoiser, spec.compute, denoiser, noisy, inputs.told, inputs.extent)
        deep = _mirror(_keep_means(noisy, deep, inputs) + excess, inputs.extent)
    deep = materialize(deep)
    reliable = spec.filter(inputs.noisy, inputs.level) if spec.filter else inputs.noisy

    if inputs.target is None:
        usual = fusion.Filter(strength=None if spec.rater.compact else 2.0)(noisy, inputs.level)
        seen = (noisy, usual, (deep - excess).clip(-reach, 1 + reach), inputs.told * inputs.heeded)
        with within(-(-inputs.extent // BLOCK) * BLOCK, deep.shape[1:]):
            rating: Any = models.build(spec.rater, spec.compute).apply(rater, *map(_batch, seen))
        error, bound, target = rating.error, rating.bound, deep + _planes(rating.correction)
    else:
        target = inputs.target
        error = bound = block_error(_batch(target), _batch(deep))
    error = _mirror(error.clip(0), inputs.extent, BLOCK)[0]
    confidence = confidence_of(error) if spec.guided else None

    core = _box(deep.shape, *inputs.core.T)
    costs = fusion.squared_errors(reliable, deep, target, core, confidence, spec.fusion)
    # A Gaussian error's mean square is pi / 2 times its mean size squared.
    at_one = jnp.sum(core[0, ::BLOCK, ::BLOCK] * error**2) * (len(deep) * BLOCK**2 * jnp.pi / 2)
    costs += at_one - costs[-1]
    weight = jnp.where(jnp.isnan(inputs.weight), best_weight(costs), inputs.weight)
    fused = fusion.fuse(reliable, deep, weight, confidence, method=spec.fusion)
    return Outputs(deep, reliable, fused, error, bound[0], costs, weight)
