"""Measures the noise of one channel of a stack, on a sample of its frames."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cfm_jax import noise
from cfm_jax.inference import mosaic
from cfm_jax.inference.options import Options, is_auto
from data_pipelines.errors import InputError
from data_pipelines.stack import Stack

_FRAMES_SAMPLED, _BLOCKS_SAMPLED = 12, 6000
_MOST_SIGMA = 1e4  # Times the picture's range.
_ALIKE = 1.35  # The ratio of sigmas within which frames are measured as one.
_NEARLY_WHITE = 0.3  # The correlation between neighbours, above which texture may have raised it.


class Part(NamedTuple):
    """Samples that are denoised together, and what was measured of them.

    Attributes:
        typical: The frames that `transform`'s noise was measured on.
    """

    samples: slice
    transform: noise.Transform
    is_mosaic: bool
    typical: list[int]


def read_frame(stack: Stack, index: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A frame, and which of its pixels are masked or wholly transparent, if some are."""
    frame = stack.read(index)
    if stack.mask:
        return frame, stack.mask(index)
    hidden = frame[..., stack.alpha[0]] == 0 if stack.alpha else np.array(False)
    # An alpha that is zero everywhere is unused.
    return frame, hidden if hidden.any() and not hidden.all() else None


def _read_part(stack: Stack, index: int, samples: slice) -> tuple[np.ndarray, np.ndarray | None]:
    frame, hidden = read_frame(stack, index)
    return frame[..., samples], hidden


def _given_sigma(sigma: Any, size: tuple[int, ...]) -> np.ndarray | None:
    if is_auto(sigma):
        return None
    array = np.asarray(sigma, np.float64)
    if array.ndim and array.shape not in (size, (*size, 1)):
        raise InputError(f"the sigma map has shape {array.shape}, but the image has {size}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError("the sigma map has negative, NaN or infinite values")
    return array.reshape(size) if array.ndim else array


def _typical(blocks: Sequence[np.ndarray]) -> list[int]:
    """Which frames have about the median noise. A mixture of levels would fit no model."""
    sigmas = np.array([noise.fine_noise(x) for x in blocks])
    median = np.quantile(sigmas[sigmas > 0], 0.5, method="higher") if sigmas.any() else 0
    return np.flatnonzero((sigmas <= _ALIKE * median) & (median <= _ALIKE * sigmas)).tolist()


def measure_channel(
    stack: Stack,
    members: list[int],
    options: Options,
    *,
    own_result: bool,
    joint: bool,
    remove: noise.Remove | None = None,
) -> list[Part]:
    """Measures each part of the channel whose frames are `members`.

    Args:
        joint: Whether each frame will get a noise level of its own.
        remove: Without it, the noise's spectrum is not measured.
    """
    count = min(len(members), _FRAMES_SAMPLED)
    sampled = [members[(2 * i + 1) * len(members) // (2 * count)] for i in range(count)]
    sample = functools.partial(noise.sample_blocks, count=_BLOCKS_SAMPLED // count)
    each = [sample(x, hidden=mask) for x, mask in (read_frame(stack, i) for i in sampled)]
    blocks, sigma = np.concatenate(each), _given_sigma(options.sigma, stack.shape[-3:-1])

    def measure_part(samples: slice) -> Part:
        measured, typical = blocks[:, samples], sampled
        found, levels = noise.measure(measured)
        if joint and len(chosen := _typical([x[:, samples] for x in each])) < count:
            measured = np.concatenate([each[i][:, samples] for i in chosen])
            found, typical = noise.measure(measured)[0], [sampled[i] for i in chosen]
        frames = (stack.read(i)[..., samples] for i in typical)
        is_mosaic = (
            (found.mosaic or stack.mosaic) and own_result and (sigma is None or not sigma.ndim)
        )
        if is_mosaic:
            images = (x for frame in frames for x in mosaic.phases(frame))
            found, levels = noise.measure(
                np.concatenate([sample(x) for x in images]), from_sensor=True
            )
            found = dataclasses.replace(found, mosaic=True)
        elif sigma is None and own_result and (found.row_noise or found.column_noise):
            level = (x - noise.line_offsets(x, found) for x in frames)
            rest, levels = noise.measure(np.concatenate([sample(x) for x in level]))
            bands = {"row_noise": found.row_noise, "column_noise": found.column_noise}
            found = dataclasses.replace(rest, **bands)  # type: ignore[arg-type]
        if sigma is not None and sigma.max() > _MOST_SIGMA * ((levels.high - levels.low) or 1e27):
            raise InputError(f"sigma {sigma.max():g} is far more than this image's whole range")
        even = joint and found.correlation < _NEARLY_WHITE  # Frames compare best under even noise.
        transform = noise.choose_transform(found, levels, sigma, options.data_range, stabilise=even)
        if remove and own_result and sigma is None and not options.data_range:
            frame = functools.partial(_read_part, stack, typical[len(typical) // 2], samples)
            transform = noise.with_spectrum(transform, measured, frame, remove)
        return Part(samples, transform, is_mosaic, typical)

    # RGB with an empty channel is fluorescence, and the empty one must stay empty.
    empty = (blocks[:, :3] == blocks[:1, :3, :1]).all((0, 2))
    colour = False if empty.any() and not empty.all() else None
    return list(map(measure_part, stack.with_colour(colour).parts()))


def measure_frame(stack: Stack, index: int, samples: slice, options: Options) -> Part:
    """One part of one frame, as if it were an image of its own."""
    pixels = stack.read(index)[..., samples]
    mask = stack.mask and (lambda _: read_frame(stack, index)[1])
    alone = Stack(pixels.shape, stack.dtype, lambda _: pixels, pixels.shape[-1] == 3, mask=mask)
    part = measure_channel(alone, [0], options, own_result=True, joint=False)[0]
    return part._replace(samples=samples)
