"""From an image file to its denoised file and its maps, for the command line and the viewer."""

import contextlib
import dataclasses
import functools
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cfm_jax import runtime
from cfm_jax.confidence.overlay import THRESHOLD, overlay
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.options import Options
from cfm_jax.inference.pipeline import Frame, Pipeline, Plan, Progress
from cfm_jax.inference.tiling import LARGE_IMAGE
from cfm_jax.models.confidence import BLOCK
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming
from data_pipelines.files import Metadata, Picture
from data_pipelines.stack import ChannelAxis, Stack, from_array

_ONE_LARGE_FILE = threading.Lock()

Drawer = Callable[[Frame], np.ndarray]
# From a stack's number, its pipeline and its first frame: what each drawer makes of each frame.
Runner = Callable[[int, Pipeline, int, Sequence[Drawer], Progress], Iterator[list[np.ndarray]]]


@dataclasses.dataclass(frozen=True)
class Request:
    """What to read.

    Attributes:
        deep: Another tool's result for `source`.
        series: Files of one frame each, to read as one stack in place of `source`.
    """

    source: Path
    options: Options
    deep: Path | None = None
    channel_axis: ChannelAxis = "auto"
    colour: bool | None = None
    series: tuple[Path, ...] = ()

    def absolute(self) -> "Request":
        """The same, for a process in another working folder."""
        source, deep = self.source.absolute(), self.deep and self.deep.absolute()
        return dataclasses.replace(
            self, source=source, deep=deep, series=tuple(x.absolute() for x in self.series)
        )


@contextlib.contextmanager
def open_pipelines(
    denoiser: Denoiser, request: Request, plan: Plan | None = None
) -> Iterator[tuple[Picture, list[Pipeline]]]:
    """The picture that the output will be like, and a pipeline for each of its stacks."""
    with contextlib.ExitStack() as opened, errors_naming(request.source):

        def open_file(path: Path) -> Picture:
            return opened.enter_context(
                files.open_picture(path, request.channel_axis, request.colour)
            )

        if request.series:
            picture = opened.enter_context(files.open_series(request.series, request.colour))
        else:
            picture = open_file(request.source)
        deep = open_file(request.deep) if request.deep else None
        if deep and len(deep.stacks) != len(picture.stacks):
            raise InputError("the deep image has other series than the input")
        if deep and deep.metadata.orientation != picture.metadata.orientation:
            deep = deep.stored_as(picture.metadata)
        pipelines = [
            denoiser.pipeline(stack, request.options, deep.stacks[i] if deep else None, plan)
            for i, stack in enumerate(picture.stacks)
        ]
        like = deep if deep and pipelines[0].stack is not picture.stacks[0] else picture
        yield (
            (like.as_type(np.dtype(dtype)) if (dtype := request.options.dtype) else like),
            pipelines,
        )


def _check_map(path: Path, picture: Picture, formats: Sequence[str], overwrite: bool) -> None:
    if files.name_of(path) not in formats:
        raise InputError(f"{path.name} must be named as one of: {', '.join(formats)}")
    stacks = [
        dataclasses.replace(s, shape=(*s.shape[:-1], 1), dtype=np.dtype("u1"), alpha=())
        for s in picture.stacks
    ]
    files.check_writable(path, Picture("", stacks), overwrite=overwrite)


def _write_map(path: Path, picture: Picture, maps: list[list[np.ndarray]], overwrite: bool) -> None:
    stacks: list[Stack] = [
        from_array(
            np.reshape(frames, (*stack.shape[:-3], *frames[0].shape)),
            -1,
            frames[0].dtype == np.uint8,
        )[0]
        for stack, frames in zip(picture.stacks, maps, strict=True)
    ]
    like = Picture("", stacks, Metadata(orientation=picture.metadata.orientation))
    files.write_picture(path, like, maps, overwrite=overwrite)


def _overlaid(frame: Frame) -> np.ndarray:
    height, width = frame.source.shape[:2]
    most = frame.doubt().max(-1).repeat(BLOCK, 0).repeat(BLOCK, 1)[:height, :width]
    return overlay(np.mean([plane.deep.mean(0) for plane in frame.planes], 0)[..., None], most)


def _bounds(frame: Frame) -> np.ndarray:
    return frame.error_bound().astype(np.float32)


def _doubtful(frame: Frame) -> np.ndarray:
    return np.asarray(np.mean(frame.doubt() > THRESHOLD))


def _run_here(
    _: int, pipeline: Pipeline, start: int, drawers: Sequence[Drawer], progress: Progress
) -> Iterator[list[np.ndarray]]:
    for frame in pipeline.frames(progress, range(start, len(pipeline.stack))):
        yield [draw(frame) for draw in drawers]


def write_result(
    picture: Picture,
    pipelines: Sequence[Pipeline],
    output: Path | dict[Path, Path],
    progress: Callable[[float], object],
    *,
    confidence_map: Path | None = None,
    error_bound: Path | None = None,
    overwrite: bool = False,
    key: str = "",
    run: Runner = _run_here,
) -> dict[str, Any]:
    """Writes `output`, telling `progress` each further share done. Gives a summary.

    Args:
        output: A file, or for a series the file of each source.
        key: Names this very work, so that a format that can resume does so.
    """
    drawers: dict[Path, Drawer] = {}
    if confidence_map:
        _check_map(confidence_map, picture, ("tiff", "png"), overwrite)
        as_png = confidence_map.suffix.lower() == ".png"
        drawers[confidence_map] = _overlaid if as_png else Frame.confidence
    if error_bound:
        _check_map(error_bound, picture, ("tiff",), overwrite)
        drawers[error_bound] = _bounds
    maps: dict[Path, list[list[np.ndarray]]] = {path: [[] for _ in pipelines] for path in drawers}
    total, doubtful = sum(pipeline.pixels for pipeline in pipelines), []

    def frames(number: int, start: int) -> Iterator[np.ndarray]:
        pipeline = pipelines[number]
        all_drawers: list[Drawer] = [Frame.fuse, _doubtful, *drawers.values()]
        progress(start * pipeline.pixels / len(pipeline.stack) / total)
        for fused, share, *drawn in run(
            number, pipeline, start, all_drawers, lambda n: progress(n / total)
        ):
            doubtful.append(share)
            for path, part in zip(drawers, drawn, strict=True):
                maps[path][number].append(part)
            yield fused

    key = key if key and not drawers else secrets.token_hex()  # Maps need every frame.
    new = [files.Resumable(key, functools.partial(frames, i)) for i in range(len(pipelines))]
    with contextlib.ExitStack() as held:
        if total > LARGE_IMAGE:
            held.enter_context(_ONE_LARGE_FILE)
        if any(pipeline.pixels > LARGE_IMAGE * len(pipeline.stack) for pipeline in pipelines):
            held.enter_context(runtime.returning_large_blocks())
        if isinstance(output, Path):
            files.write_picture(output, picture, new, overwrite=overwrite)
        else:
            files.write_series(output, new[0], overwrite=overwrite)
    for path, drawn in maps.items():
        _write_map(path, picture, drawn, overwrite)
    channels = [plane.summary() for pipeline in pipelines for plane in pipeline.middle_planes()]
    return {"channels": channels, "doubtful": round(float(np.mean(doubtful or 0)), 4)}
