"""Splits a stack into blocks of frames that other processes can restore, with the same result."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cfm_jax.inference.options import Options
from cfm_jax.inference.pipeline import Pipeline, Plan
from data_pipelines.errors import missing_extra
from data_pipelines.stack import ChannelAxis, Stack, from_array

if TYPE_CHECKING:
    from cfm_jax.inference.denoiser import Denoiser

_VALUES_A_BLOCK = 16_000_000
_WINDOWS_A_BLOCK = 6  # Those at its ends are computed by the next block too.


class Block(NamedTuple):
    """The `frames` to restore, and those that they `need`."""

    frames: range
    need: range


def blocks_of(stack: Stack, plan: Plan, start: int = 0) -> list[Block]:
    """Covers the frames from `start` on."""
    reaches = [x.reach for channel in plan.values() for x in channel.along if x]
    reach, count = max(reaches, default=0), len(stack)
    size = max(1, _WINDOWS_A_BLOCK * reach, _VALUES_A_BLOCK // math.prod(stack.shape[-3:]))
    return [
        Block(
            range(i, min(i + size, count)), range(max(0, i - reach), min(i + size + reach, count))
        )
        for i in range(start, count, size)
    ]


def _restore_block(
    frames: np.ndarray, block: Block, shared: tuple["Denoiser", Stack, Options, Plan]
) -> np.ndarray:
    denoiser, stack, options, plan = shared
    stack = dataclasses.replace(stack, read=lambda index: frames[index - block.need.start])
    pipeline: Pipeline = denoiser.pipeline(stack, options, plan=plan)
    return np.stack([frame.fuse() for frame in pipeline.frames(lambda _: None, block.frames)])


def is_lazy(image: object) -> bool:
    """Whether this is a Dask or a Zarr array."""
    return type(image).__module__.partition(".")[0] in ("dask", "zarr")


def denoise_lazily(
    denoiser: "Denoiser",
    image: Any,
    options: Options,
    channel_axis: ChannelAxis,
    colour: bool | None,
) -> Any:
    """A Dask array of the result. Only the frames that the noise is measured on are read now."""
    with missing_extra("zarr", "a lazy array"):
        import dask
        import dask.array
    array = dask.array.asarray(image)
    stack = from_array(array, channel_axis, colour)[0]
    read: Callable[[int], Any] = stack.read
    plan = denoiser.pipeline(
        dataclasses.replace(stack, read=lambda i: read(i).compute()), options
    ).plan()
    axis = (-1 if array.ndim > 2 else None) if channel_axis == "auto" else channel_axis
    last = array[..., None] if axis is None else dask.array.moveaxis(array, axis, -1)
    flat, dtype = last.reshape(-1, *stack.shape[-3:]), np.dtype(options.dtype or stack.dtype)
    shared = denoiser, dataclasses.replace(stack, read=np.zeros), options, plan
    parts = [
        dask.array.from_delayed(
            dask.delayed(functools.partial(_restore_block, block=block, shared=shared))(
                flat[block.need.start : block.need.stop]
            ),
            (len(block.frames), *stack.shape[-3:]),
            dtype,
        )
        for block in blocks_of(stack, plan)
    ]
    result = dask.array.concatenate(parts).reshape(stack.shape)
    return result[..., 0] if axis is None else dask.array.moveaxis(result, -1, axis)
