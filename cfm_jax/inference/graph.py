"""The compiled steps on one tile: before the predictor, the network itself, and after it.

Images are [channels, height, width] on the 0..1 scale, and stay on the device between the steps.
Only the top left `extent` of a tile is image; the rest mirrors it. Sigma, the transform and the
extent are traced, so changing them compiles nothing.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cfm_jax import fusion, models
from cfm_jax.barrier import materialize
from cfm_jax.confidence.inputs import network_inputs
from cfm_jax.inference import compiled, texture
from cfm_jax.inference.tiling import mirrored
from cfm_jax.models.confidence import BLOCK, confidence_of
from cfm_jax.models.layers import within
from cfm_jax.noise import Curve

_MEAN_BLUR = 3.0  # In blocks.
# In standard deviations of the noise: how far a hot pixel stands over its neighbours, and how
# far from a clipping limit the noise is unbiased.
_HOT, _CLIPPING_REACH = 6.0, 2.5


class Settings(NamedTuple):
    """What `assess` is compiled for. Without a `filter`, the input is the reliable image.

    For a `blind` network's own result every cost is zero, and its blocks are described in full.
    """

    confidence: models.ConfidenceConfig
    compute: models.Compute
    filter: fusion.Filter | None
    fusion: str
    guided: bool
    blind: bool


class Context(NamedTuple):
    """What is known of a tile besides its pixels.

    Attributes:
        hidden: Where the pixels were filled in, and are not the picture, as [1, height, width].
        core: The rows and columns, as [[first, last], [first, last]], that this tile gives.
        sigma: The noise's mean standard deviation over the whole image.
        sigma_map: What the network was given, or zero if its result does not depend on that.
        curve: None for a plain stretch, which then compiles without it.
        limits: The values at which the noise was clipped; infinite where it was not.
        most_removed: The largest local root mean square that the network may remove.
        scale: This frame's noise over the noise that `curve` is made for.
        share: For a frame that was denoised with its neighbours, `stacks.Joint.share`.
    """

    hidden: Any
    extent: Any
    core: Any
    sigma: Any
    sigma_map: Any
    curve: Curve | None
    limits: Any
    most_removed: Any
    scale: Any
    share: Any


class Assessment(NamedTuple):
    """A tile's images, and maps with a value for each block.

    Attributes:
        error: The predicted mean absolute error of our network's image.
        bound: Its 90% quantile, before calibration.
        distance: How far `deep` is from that image.
        slope: The size of a step on the 0..1 scale, in units of the transform.
        described: See `texture.describe_blocks`.
        costs: The predicted squared error at each candidate weight. It adds up over tiles.
    """

    deep: Array
    error: Array
    bound: Array
    distance: Array
    slope: Array
    described: Array
    costs: Array


jax.export.register_namedtuple_serialization(Assessment, serialized_name="cfm_jax.Assessment")


def block_means(planes: Array) -> Array:
    """The mean of each 8x8 block of each plane."""
    channels, height, width = planes.shape
    rows = materialize(planes).reshape(channels, height // BLOCK, BLOCK, width).mean(2)
    return rows.reshape(channels, height // BLOCK, -1, BLOCK).mean(3)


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


@compiled.step(static=0)
def split_outliers(noisy: Array, sigma: Array, keep_hot: Array) -> tuple[Array, Array]:
    """Takes hot pixels, and values far outside 0..1, out of what the networks and filters see.

    Gives the rest, and what to add back to their results.
    """
    _, height, width = noisy.shape
    padded = materialize(jnp.pad(noisy, ((0, 0), (1, 1), (1, 1)), "reflect"))
    around = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    del around[4]
    # The second least and second greatest neighbour, since hot pixels may come in pairs.
    least, low, high, greatest = around[0], jnp.array(jnp.inf), jnp.array(-jnp.inf), around[0]
    for x in around[1:]:
        least, low = jnp.minimum(least, x), jnp.minimum(low, jnp.maximum(least, x))
        greatest, high = jnp.maximum(greatest, x), jnp.maximum(high, jnp.minimum(greatest, x))
    margin = _HOT * sigma + high - low
    typical = sum(x.clip(low, high) for x in around) / len(around)
    mended = jnp.where((noisy > high + margin) | (noisy < low - margin), typical, noisy)
    reach = 0.15 + 4 * sigma
    mended = materialize(mended)
    inliers = mended.clip(-reach, 1 + reach)
    return inliers, jnp.where(keep_hot, noisy, mended) - inliers


@compiled.step(static=2)
def denoise(
    config: models.Config,
    compute: models.Compute,
    variables: models.Variables,
    noisy: Array,
    sigma_map: Array,
    extent: Array,
) -> Array:
    """The network alone, as if the tile ended at the first size past `extent` that it accepts."""
    with within(-(-extent // config.multiple) * config.multiple, noisy.shape[1:]):
        inputs = (jnp.moveaxis(x, 0, -1)[None] for x in (noisy, sigma_map))
        return jnp.moveaxis(models.run(config, compute, variables, *inputs)[0], -1, 0)


def _local_mean(planes: Array, weights: Array) -> Array:
    """A weighted mean over about 50 pixels, which fades to zero where the weights are few."""
    both = jnp.concatenate([block_means(weights * planes), block_means(weights)])
    total, count = jnp.split(fusion.gaussian(both, _MEAN_BLUR), [len(planes)])
    return materialize(jax.image.resize(total / jnp.maximum(count, 0.25), planes.shape, "linear"))


def _keep_brightness(noisy: Array, image: Array, inside: Array, context: Context) -> Array:
    """Adds back the low-frequency residual, in linear values, since noise has no mean.

    Clipped noise has one, so near a clipping limit the network's estimate stands.
    """
    curve, (low, high) = context.curve, context.limits
    room = jnp.minimum(image - low, high - image) / context.sigma
    weights = materialize(inside * (room - _CLIPPING_REACH + 1).clip(0, 1))
    if not curve:
        return image + weights * _local_mean(noisy - image, weights)
    # The residual is shared out in proportion to the noise, in linear values. A step on the 0..1
    # scale that suits a dark background would multiply the brightness of what stands on it.
    linear, slope = materialize(curve.linear(image)), materialize(curve.slope(image))
    mean_slope = jnp.maximum(_local_mean(slope, 1.0 * inside), curve.length)
    step = _local_mean(curve.linear(noisy) - linear, weights) / mean_slope
    return curve.stabilised(linear + weights * slope * step)


def _finish(noisy: Array, predicted: Array, inside: Array, context: Context) -> Array:
    """Holds a network's image to the noise that there is, and makes it unbiased."""
    removed = noisy - predicted
    power = _local_mean(
        functools.reduce(jnp.add, removed**2)[None] / len(removed), 1.0 * inside[:1]
    )
    deep = noisy - removed * jnp.minimum(1, context.most_removed * jax.lax.rsqrt(power + 1e-20))
    if context.curve:  # Where little was removed, the measured noise was detail, with no bias.
        bias = context.curve.bias(deep) * context.scale**2
        deep += bias * jnp.minimum(1, 2 * power / context.sigma**2)
    deep = _keep_brightness(noisy, materialize(deep), inside, context)
    return materialize(_mirror(deep, context.extent))


def _with_outliers(image: Array, noisy: Array, outliers: Array) -> Array:
    return materialize(jnp.where(outliers == 0, image, noisy + outliers))


def _reliable(
    plain: fusion.Filter | None, noisy: Array, outliers: Array, context: Context
) -> Array:
    """A blur of linear values keeps their total. The other filters need even noise."""
    curve = context.curve
    if not plain:
        image = noisy
    elif not curve:
        image = plain(noisy, context.sigma)
    elif plain.name == "gaussian":
        image = curve.stabilised(plain(curve.linear(noisy), context.sigma))
    else:
        image = materialize(plain(noisy, context.sigma))
        image += curve.bias(image)
    return _with_outliers(image, noisy, outliers)


reliable_image = compiled.Step(_reliable, static=1)


def _evidence(noisy: Array, deep: Array, context: Context) -> tuple[Array, ...]:
    """What to rate. With its neighbours, a frame is as good as one with less noise."""
    if (share := context.share) is None:
        return noisy, deep, context.sigma, context.sigma_map
    quieter = materialize(deep + share * (noisy - deep))
    return quieter, deep, context.sigma * share.mean(), context.sigma_map * share


def _costs(
    settings: Settings, reliable: Array, deep: Array, target: Array, error: Array, votes: Array
) -> Array:
    confidence = confidence_of(error) if settings.guided else None
    costs = fusion.squared_errors(reliable, deep, target, votes, confidence, settings.fusion)
    # A Gaussian error's mean square is pi / 2 times its mean size squared.
    at_one = jnp.sum(block_means(1.0 * votes) * error[None] ** 2) * BLOCK**2 * jnp.pi / 2
    return costs + at_one - costs[-1]


@compiled.step(static=1)
def assess(
    settings: Settings,
    variables: models.Variables,
    noisy: Array,
    outliers: Array,
    predicted: Array,
    other: Array | None,
    context: Context,
) -> Assessment:
    """Finishes and rates our network's `predicted` image, and finds the cost of each weight.

    If there is an `other` predictor's image, that is the deep one, and ours judges it.
    """
    inside = _box(noisy.shape, jnp.zeros(2, int), context.extent) & ~context.hidden
    inside = materialize(inside & (outliers == 0))
    if settings.filter:
        ours = _finish(noisy, predicted, inside, context)
        seen = network_inputs(settings.confidence, *_evidence(noisy, ours, context))
        with within(-(-context.extent // BLOCK) * BLOCK, noisy.shape[1:]):
            module = models.build(settings.confidence, settings.compute)
            rating: Any = module.apply(variables, *(x[None] for x in seen))
        error, bound = _mirror(rating.error.clip(0), context.extent, BLOCK)[0], rating.bound[0]
        correction = jnp.moveaxis(rating.correction[0], -1, 0)
        # No block may outvote the others by more than its noise allows.
        target = materialize(ours + correction.clip(-2 * context.sigma, 2 * context.sigma))
        ours = _with_outliers(ours, noisy, outliers)
    else:  # Super-resolution has no noise to judge by, and `predicted` is a guess at the truth.
        ours = target = predicted
        error = bound = jnp.zeros(block_means(noisy).shape[1:])
    deep = ours if other is None else other
    distance = jnp.zeros_like(error) if other is None else block_means(abs(deep - ours)).mean(0)
    costs = jnp.zeros(len(fusion.CANDIDATES))
    if not settings.blind:
        votes = inside & _box(noisy.shape, *context.core.T)
        reliable = _reliable(settings.filter, noisy, outliers, context)
        costs = _costs(settings, reliable, deep, target, jnp.hypot(error, distance), votes)
    slope = (
        context.curve.slope(block_means(ours)).mean(0) if context.curve else jnp.ones_like(error)
    )
    described = texture.describe_blocks(noisy, ours, error, inside, with_powers=settings.blind)
    return Assessment(deep, error, bound, distance, slope, described, costs)


@compiled.step(static=0)
def put_back(noisy: Array, outliers: Array, deep: Array, share: Array) -> tuple[Array, Array]:
    """`deep` with each block's `share` of what was removed, and how far each block has moved."""
    smooth = jax.image.resize(share[None], (1, *noisy.shape[1:]), "linear")
    added = jnp.where(outliers == 0, smooth * (noisy - deep), 0)
    return deep + added, block_means(abs(added)).mean(0)
