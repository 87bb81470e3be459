"""Restores a file's frames on a dask.distributed cluster, whose workers can read the file."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cfm_jax.files.restore import Drawer, Request, Runner, open_pipelines
from cfm_jax.inference.blocks import blocks_of
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.pipeline import Pipeline, Plan, Progress
from data_pipelines.errors import errors_naming, missing_extra

_AHEAD = 2  # Blocks for each worker.


@dataclasses.dataclass(frozen=True)
class _Task:
    denoiser: Denoiser
    request: Request
    number: int
    plan: Plan
    drawers: Sequence[Drawer]

    def __call__(self, frames: range) -> list[list[np.ndarray]]:
        with open_pipelines(self.denoiser, self.request, self.plan) as (_, pipelines):
            restored = pipelines[self.number].frames(lambda _: None, frames)
            return [[draw(frame) for draw in self.drawers] for frame in restored]


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`."""
    with missing_extra("zarr", "--scheduler"):
        import distributed
    with errors_naming(address, "no scheduler answers", OSError, ValueError):
        client = distributed.Client(address, timeout=10, set_as_default=False)
    with client:
        yield client


def runner(client: Any, denoiser: Denoiser, request: Request) -> Runner:
    """The noise is measured here, once. The scheduler gives a lost worker's block to another."""

    def run(
        number: int, pipeline: Pipeline, start: int, drawers: Sequence[Drawer], progress: Progress
    ) -> Iterator[list[np.ndarray]]:
        task = _Task(denoiser, request.absolute(), number, pipeline.plan(), drawers)
        blocks = collections.deque(blocks_of(pipeline.stack, task.plan, start))
        pending: collections.deque[Any] = collections.deque()
        while blocks or pending:
            while blocks and len(pending) < _AHEAD * max(1, len(client.nthreads())):
                pending.append(client.submit(task, blocks.popleft().frames, pure=False))
            for drawn in pending.popleft().result():
                progress(pipeline.pixels // len(pipeline.stack))
                yield drawn

    return run
