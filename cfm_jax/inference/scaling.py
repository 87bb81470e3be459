"""Brings an image's values to the 0..1 scale that the networks know, and back."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cfm_jax.inference import noise
from cfm_jax.inference.options import Options, is_auto
from data_pipelines.errors import InputError

BLOCKS_SAMPLED = 6000
_OUTLIERS = (
    0.001  # The share of pixels at each end, hot ones included, that does not set the scale.
)
# The strongest noise that the networks were trained on, by whether they are told its level.
_STRONGEST = {True: 80 / 255, False: 22 / 255}
_FARTHEST = 1e4  # On the 0..1 scale. Past it a value is a marker, to be kept as NaN is.


@dataclasses.dataclass(frozen=True, eq=False)
class Scale:
    """How one channel of a whole stack is seen: as `(value - offset) / span`.

    Attributes:
        sigma: The noise's deviation in the image's units, a number or a map.
        estimated: Whether `sigma` is an estimate.
        known: Whether the noise is given or white, so that a network can be told its level.
        clipped: Whether values pile up at 0 or 1.
        markers: Values that stand for no data, or for saturation. They are kept as NaN is.
    """

    offset: float
    span: float
    sigma: np.ndarray
    estimated: bool
    known: bool
    clipped: bool
    markers: tuple[float, ...]

    def _apply(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exact = "f4" if pixels.dtype.kind in "ui" and pixels.itemsize <= 2 else "f8"
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = ((pixels.astype(exact) - self.offset) / self.span).astype(np.float32)
        missing = ~(abs(scaled) < _FARTHEST)
        for marker in self.markers:
            missing |= pixels == marker
        return scaled, missing

    def normalise(self, pixels: np.ndarray) -> np.ndarray:
        """From [height, width, channels] to float32 planes, with NaN and infinity filled in."""
        planes, missing = self._apply(np.moveaxis(pixels, -1, 0))
        for plane, holes in zip(planes, missing, strict=True):
            if holes.any():
                plane[holes] = _fill(plane, holes)
        return planes

    def restore(self, planes: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The inverse of `normalise(like)`. Integers are rounded and clamped; floats never are."""
        values = np.moveaxis(planes, 0, -1).astype("f4" if like.itemsize == 1 else "f8")
        values = values * self.span + self.offset
        pixels = np.broadcast_to(cast(values, like.dtype), like.shape)
        return pixels if like.dtype == np.uint8 else np.where(self._apply(like)[1], like, pixels)


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats as `dtype`, rounded and clamped if that is an integer type."""
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    top = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
    return np.rint(values).clip(limits.min, top).astype(dtype)


def _fill(plane: np.ndarray, holes: np.ndarray) -> np.ndarray | float:
    """Mirrors good pixels into the holes, so that these carry the same noise as their edges."""
    from scipy import ndimage

    if holes.all():
        return 0.5
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    nearest = nearest[:, holes]
    opposite = (2 * nearest - np.nonzero(holes)).clip(0, np.array(plane.shape)[:, None] - 1)
    return plane[tuple(np.where(holes[tuple(opposite)], nearest, opposite))]


def _given_sigma(sigma: object, size: Sequence[int]) -> np.ndarray:
    array = np.asarray(sigma, np.float64)
    if array.ndim and array.shape not in (tuple(size), (*size, 1)):
        raise InputError(f"the sigma map has shape {array.shape}, but the image has {tuple(size)}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError("the sigma map has negative, NaN or infinite values")
    return array.reshape(size) if array.ndim else array


def _markers(values: np.ndarray) -> tuple[float, ...]:
    """The least and the greatest value, each if it lies far from everything between them."""
    ends = (float(values.min()), float(values.max())) if values.size else ()
    rest = values[~np.isin(values, ends)]
    if rest.size < 0.05 * values.size or not rest.size or not np.ptp(rest):
        return ()
    low, high = np.quantile(rest, [_OUTLIERS, 1 - _OUTLIERS])
    return tuple(end for end in ends if abs(end - (low + high) / 2) > 3 * (high - low))


def _usable(blocks: np.ndarray) -> np.ndarray:
    """The blocks without holes; or, if those are few, others with their variance made whole."""
    finite = np.isfinite(blocks)
    share = finite.mean(2, keepdims=True)
    whole, partial = ((share >= least).all((1, 2)) for least in (1, 0.1))
    if whole.sum() >= 0.2 * partial.sum():
        return blocks[whole]
    blocks, finite, share = blocks[partial], finite[partial], share[partial]
    mean = blocks.mean(2, keepdims=True, where=finite)
    return mean + np.where(finite, blocks - mean, 0) / share**0.5


def measure(blocks: np.ndarray, dtype: np.dtype, size: Sequence[int], options: Options) -> Scale:
    """The scale of an image of `size` and `dtype`, from `noise.sample_blocks` of it.

    8-bit data keeps its 0..255. Other data is stretched between robust limits, so that multiplying
    it and adding a constant changes nothing; but never so far that its noise outgrows the networks.
    """
    markers = () if dtype == np.uint8 else _markers(blocks[np.isfinite(blocks)])
    blocks = np.where(np.isin(blocks, markers), np.nan, blocks) if markers else blocks
    finite = np.isfinite(blocks)
    values = blocks[finite] if finite.any() else np.zeros(1)
    low, high = (0, 255) if dtype == np.uint8 else np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS])
    piled = np.mean((values == low) | (values == high)) > 2 * _OUTLIERS
    if estimated := is_auto(options.sigma):
        found = noise.estimate(
            blocks if finite.all() else _usable(blocks), (low, high) if piled else None
        )
        sigma, known = np.array(found.sigma), found.white
    else:
        sigma, known = _given_sigma(options.sigma, size), True
    strongest = float(sigma.max())
    if full := options.data_range:
        slack = 0.25 * full + 4 * strongest
        offset, span = 0 if low > -slack and high < full + slack else low, full
        piled = np.mean((values == offset) | (values == offset + span)) > _OUTLIERS
    else:
        least = strongest / _STRONGEST[known or dtype == np.uint8]
        offset, span = low, max(high - low, least) or np.ptp(values) or abs(low) or 1
    return Scale(float(offset), float(span), sigma, estimated, known, bool(piled), markers)
