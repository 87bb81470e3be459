"""CCID's fusion of a reliable image with a deep one. Arrays in, arrays out.

Images are [channels, height, width], and confidence has one value for each 8x8 block. Every
method adds a part of `deep - reliable` to the reliable image: none at weight 0, all at weight 1.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cfm_jax.barrier import materialize
from cfm_jax.fusion import dct, haar
from cfm_jax.fusion.filters import Filter, gaussian
from cfm_jax.fusion.weights import THRESHOLD, guided_weight

__all__ = ["CANDIDATES", "MARGIN", "Filter", "fuse", "gaussian", "squared_errors"]

# How far a fused pixel looks, and so the overlap that tiles need.
MARGIN = 32
CANDIDATES = np.linspace(0, 1, 51, dtype=np.float32)

_WHOLE_UP_TO, _SQUARE = 256, 64
_BLOCK = 2**haar.LEVELS
# Guided DCT fusion is computed at these confidences, and interpolated between them.
_ANCHORS = np.array([0, 0.5, THRESHOLD, 1], np.float32)


def _whole_blocks(image: Array) -> Array:
    _, height, width = image.shape
    return jnp.pad(image, ((0, 0), (0, -height % _BLOCK), (0, -width % _BLOCK)), "symmetric")


def _spread(blocks: Array, like: Array) -> Array:
    """Repeats values for each block over the last two axes of `like`."""
    repeats = -(-like.shape[-1] // blocks.shape[-1])
    return jnp.broadcast_to(blocks.repeat(repeats, -2).repeat(repeats, -1), like.shape)


def _agreed_part(reliable: Array, deep: Array) -> Array:
    """The part of `deep - reliable` in the Haar bands where the two are alike.

    Each band of each block counts by its correlation `2 <r, d> / (|r|**2 + |d|**2)`, if positive.
    """
    (approximation, ours), (_, theirs) = haar.dwt2(reliable), haar.dwt2(deep)
    *_, height, width = approximation.shape

    def by_block(x: Array) -> Array:
        side = x.shape[-1] // width
        x = sum(x[..., i::side, :] for i in range(side))  # type: ignore[assignment]
        return x.reshape(*x.shape[:-2], height, width, side).sum(-1)

    details = []
    for r, d in zip(ours, theirs, strict=True):
        correlation = 2 * by_block(r * d) / (by_block(r * r + d * d) + 1e-12)
        details.append(_spread(correlation.clip(0, 1), d) * (d - r))
    return haar.idwt2(jnp.zeros_like(approximation), details)


def _dwt_part(reliable: Array, deep: Array, weight: Array, correlation: bool) -> Array:
    """One weight on all of a block's Haar coefficients is a blend of its pixels.

    With `correlation`, a band's weight falls from `w` to `w**2` as the two images agree there.
    """
    _, height, width = deep.shape
    reliable, deep = _whole_blocks(reliable), _whole_blocks(deep)
    weight = _spread(weight[None], deep) if weight.ndim else weight
    part = weight * (deep - reliable)
    if correlation:
        part -= weight * (1 - weight) * _agreed_part(reliable, deep)
    return part[:, :height, :width]


def _dct_part(
    difference: Array, weight: Array, confidence: Array | None, reduction: Array
) -> Array:
    _, height, width = difference.shape
    coefficients = dct.dct2(difference)

    def masked(weight: Array) -> Array:
        rows, columns = (dct.mask(weight, n, reduction) for n in (height, width))
        return dct.idct2(coefficients * jnp.outer(rows, columns)[None])

    if confidence is None:
        return masked(weight)
    enlarged = jax.image.resize(confidence, tuple(_BLOCK * n for n in confidence.shape), "cubic")
    enlarged = enlarged[None, :height, :width]
    parts = [masked(guided_weight(weight, anchor)) for anchor in _ANCHORS]
    total = parts[0]
    for i, (low, high) in enumerate(itertools.pairwise(_ANCHORS)):
        total += ((enlarged - low) / (high - low)).clip(0, 1) * (parts[i + 1] - parts[i])
    return total


@functools.partial(jax.jit, static_argnames="method")
def fuse(
    reliable: Array,
    deep: Array,
    weight: Array | float,
    confidence: Array | None = None,
    *,
    method: str = "dct",
    reduction: Array | float = 1.0,
) -> Array:
    """Fuses by "dct", "dwt" or "dwt-correlation", guided if there is a `confidence`.

    Weights 0 and 1 give the two inputs exactly. For a preview, `reduction` says how many times
    smaller than the real images these are.
    """
    w = jnp.asarray(weight, deep.dtype)

    def between() -> Array:
        if method == "dct":
            return reliable + _dct_part(deep - reliable, w, confidence, jnp.asarray(reduction))
        local = w if confidence is None else guided_weight(w, confidence)
        return reliable + _dwt_part(reliable, deep, local, method == "dwt-correlation")

    return jax.lax.switch((w > 0).astype(int) + (w >= 1), [lambda: reliable, between, lambda: deep])


def _in_squares(planes: Array) -> Array:
    """Large planes as many small ones, whose DCT costs far less and has about the same power."""
    channels, height, width = planes.shape
    rows, columns = (n if n <= _WHOLE_UP_TO else math.gcd(n, _SQUARE) for n in (height, width))
    squares = materialize(planes).reshape(channels, height // rows, rows, width // columns, columns)
    return squares.swapaxes(2, 3).reshape(-1, rows, columns)


def squared_errors(
    reliable: Array, deep: Array, target: Array, where: Array, confidence: Array | None, method: str
) -> Array:
    """`|fuse(w) - target|**2` over the pixels `where`, for each of `CANDIDATES`, less a constant.

    By Parseval's theorem nothing needs to be fused. Guidance counts by its mean confidence.
    Sides must divide by 8.
    """
    difference, wanted = (jnp.where(where, x - reliable, 0) for x in (deep, target))
    w = jnp.asarray(CANDIDATES)
    if confidence is not None:
        energy = difference**2 + 1e-20
        w = guided_weight(w, jnp.vdot(_spread(confidence[None], deep), energy) / energy.sum())
    if method == "dct":
        difference, wanted = (dct.dct2(_in_squares(x)) for x in (difference, wanted))
        rows, columns = (jax.vmap(dct.mask, (0, None))(w, n) for n in wanted.shape[1:])

        def masked_sum(x: Array, power: int) -> Array:
            summed = jnp.matmul(rows**power, materialize(x.sum(0)), precision="highest")
            return jnp.sum(summed * columns**power, 1)

        return masked_sum(difference**2, 2) - 2 * masked_sum(difference * wanted, 1)
    terms = [(w, difference)]
    if method == "dwt-correlation":
        terms.append((-w * (1 - w), jnp.where(where, _agreed_part(reliable, deep), 0)))
    total = jnp.zeros_like(w)
    for a, x in terms:
        total += sum(a * b * jnp.sum(x * y) for b, y in terms) - 2 * a * jnp.sum(x * wanted)
    return total
