"""Clean patches, cut from a pool of images and augmented."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from data_pipelines.datasets import Kind
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis import fields
from data_pipelines.synthesis.colour import luma
from data_pipelines.synthesis.draws import Draws

# How often to cut from each `Kind` of image. The others make up for a kind that the pool lacks.
EVERYDAY = (0.86, 0.12, 0.02, 1e-4)
MICROSCOPY = (0.45, 0.02, 0.53, 1e-4)

_PHOTOS = (1.0, 1e-4, 1e-4, 1e-4)

_SMALLEST_SCALE = 0.5
_FILTER_MARGIN = 4  # How far the resampling filter reaches past a patch.


def random_scale(draws: Draws) -> Array:
    """A scale of 1, 0.72 or 0.5."""
    return jnp.array([1.0, 0.72, _SMALLEST_SCALE])[draws.index([2, 1, 1])]


def _choose_image(draws: Draws, pool: Pool, shares: Sequence[float] | Array) -> Array:
    """A kind by its share, then an image of that kind by the square root of its area."""
    of_kind = pool.kinds[None] == jnp.arange(len(Kind))[:, None]
    weights = of_kind * jnp.sqrt(pool.sizes.prod(-1).astype(jnp.float32))[None]
    kind = draws.index(jnp.asarray(shares) * weights.any(1))
    totals = jnp.cumsum(weights, 1)[kind]
    return jnp.sum(totals[:-1] <= draws.uniform(0.0, 0.999999 * totals[-1]))


def _window(draws: Draws, pool: Pool, image: Array, covered: Array | int, steps: Array) -> Array:
    """Indices into the pool's pixels, `steps` from a corner with `covered` pixels after it."""
    sides = pool.sizes[image]
    rows, columns = (
        jnp.clip(draws.uniform(0.0, side - covered + 1).astype(jnp.int32) + steps, 0, side - 1)
        for side in sides
    )
    return pool.offsets[image] + rows[:, None] * sides[1] + columns[None, :]


def _values(pool: Pool, indices: Array) -> Array:
    return pool.pixels[indices].astype(jnp.float32) / jnp.iinfo(pool.pixels.dtype).max


def _flip_and_turn(draws: Draws, patch: Array, transpose: bool = True) -> Array:
    turns = lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: x.swapaxes(0, 1)
    for turned in turns[: 2 + transpose]:
        patch = draws.sometimes(0.5, turned(patch), patch)
    return patch


def resample(image: Array, size: int, scale: Array, margin: int = 0) -> Array:
    """The top left of `image`, past `margin`, resized by `scale` with a cubic filter."""
    scales = jnp.full(2, scale)
    shape = (size, size, image.shape[-1])
    return jax.image.scale_and_translate(image, shape, (0, 1), scales, -margin * scales, "cubic")


def cut(
    draws: Draws, pool: Pool, size: int, scale: Array, shares: Sequence[float] | Array = EVERYDAY
) -> Array:
    """A patch from anywhere in the pool, resized by `scale` (0.5 or more) and turned any way up."""
    image = _choose_image(draws, pool, shares)
    scale = jnp.maximum(scale, size / pool.sizes[image].min())
    steps = jnp.arange(int(size / _SMALLEST_SCALE) + 2 * _FILTER_MARGIN) - _FILTER_MARGIN
    window = _values(pool, _window(draws, pool, image, jnp.floor(size / scale), steps))
    return _flip_and_turn(draws, resample(window, size, scale, _FILTER_MARGIN)).clip(0, 1)


def cut_texture(draws: Draws, pool: Pool, size: int, candidates: int = 16) -> Array:
    """Of several patches of photos, the one with the most fine detail in its plainer parts."""

    def candidate(key: Array) -> tuple[Array, Array]:
        its = Draws(key)
        patch = cut(its, pool, size, random_scale(its), _PHOTOS)
        gray = luma(patch)
        detail = fields.blur((gray - fields.blur(gray, 1.0)) ** 2, 3.0)
        return patch, jnp.log(detail + 1e-6).mean()

    found, density = jax.vmap(candidate)(jax.random.split(draws.key(), candidates))
    return found[density.argmax()]


def cut_pair(draws: Draws, pool: Pool, size: int, transpose: bool = True) -> tuple[Array, Array]:
    """The same patch of a clean image and of its twin with real noise, at their own scale."""
    image = _choose_image(draws, pool, jnp.arange(len(Kind)) == Kind.PAIR)
    window = _window(draws, pool, image, size, jnp.arange(size))
    halves = [_values(pool, window + start) for start in (0, pool.sizes[image].prod())]
    both = _flip_and_turn(draws, jnp.concatenate(halves, -1), transpose)
    return both[..., :3], both[..., 3:]


def add_stars(draws: Draws, patch: Array, share: float | Array) -> Array:
    """Gives a `share` of patches sharp points of light, which are easily taken for noise.

    Half of those patches are also dimmed, as a night sky or an empty slide is.
    """
    chance, size = jax.random.uniform(draws.key(), (2, len(patch), len(patch), 1))
    points = (chance < draws.log_uniform(3e-4, 2.5e-2)) * 2 ** (draws.uniform(0, 3) * (size - 0.5))
    width = draws.log_uniform(0.35, 1.3)
    stars = fields.blur(points, width) * 2 * jnp.pi * width**2 * draws.log_uniform(0.04, 0.7)
    sky = draws.sometimes(0.5, draws.uniform(0, 0.2) + draws.uniform(0, 0.4) ** 2 * patch, patch)
    tint = draws.sometimes(0.4, jax.random.uniform(draws.key(), (1, 1, 3), minval=0.2), 1.0)
    return draws.sometimes(share, sky + stars * tint, patch)


def recolour(draws: Draws, patch: Array, gray: Array) -> Array:
    """Now and then swaps channels, or changes tone or saturation. Gives luma where `gray`."""
    orders = jnp.array(list(itertools.permutations(range(3))))
    patch = draws.sometimes(0.15, patch[..., orders[draws.index([1] * len(orders))]], patch)
    gammas = jnp.stack([draws.log_uniform(0.75, 1.35) for _ in range(3)]).reshape(1, 1, 3)
    toned = draws.uniform(0.8, 1.15) * patch ** (draws.log_uniform(0.7, 1.7) * gammas)
    patch = draws.sometimes(0.25, toned, patch)
    saturation = jnp.where(gray, 0.0, draws.sometimes(0.25, draws.log_uniform(1, 2.8), 1.0))
    return (luma(patch) + saturation * (patch - luma(patch))).clip(0, 1)
