"""From an image file to its denoised file and its maps, for the command line and the viewer."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cfm_jax import runtime
from cfm_jax.confidence.overlay import overlay
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.options import Options
from cfm_jax.inference.pipeline import Frame, Pipeline
from cfm_jax.inference.tiling import LARGE_IMAGE
from cfm_jax.models.confidence import BLOCK
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming
from data_pipelines.files import Metadata, Picture
from data_pipelines.stack import ChannelAxis, Stack, from_array

_ONE_LARGE_FILE = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Request:
    """What to read. `deep` is another tool's result for `source`."""

    source: Path
    options: Options
    deep: Path | None = None
    channel_axis: ChannelAxis = "auto"
    colour: bool | None = None


@contextlib.contextmanager
def open_pipelines(
    denoiser: Denoiser, request: Request
) -> Iterator[tuple[Picture, list[Pipeline]]]:
    """The picture that the output will be like, and a pipeline for each of its stacks."""
    with contextlib.ExitStack() as opened, errors_naming(request.source):
        picture, deep = (
            path
            and opened.enter_context(files.open_picture(path, request.channel_axis, request.colour))
            for path in (request.source, request.deep)
        )
        assert picture
        if deep and len(deep.stacks) != len(picture.stacks):
            raise InputError("the deep image has other series than the input")
        if deep and deep.metadata.orientation != picture.metadata.orientation:
            deep = deep.stored_as(picture.metadata)
        pipelines = [
            denoiser.pipeline(stack, request.options, deep.stacks[i] if deep else None)
            for i, stack in enumerate(picture.stacks)
        ]
        like = deep if deep and pipelines[0].stack is not picture.stacks[0] else picture
        yield (
            (like.as_type(np.dtype(dtype)) if (dtype := request.options.dtype) else like),
            pipelines,
        )


def _check_map(path: Path, picture: Picture, formats: Sequence[str], overwrite: bool) -> None:
    if files.FORMATS.get(path.suffix.lower()) not in formats:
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
    least = frame.confidence().min(-1).repeat(BLOCK, 0).repeat(BLOCK, 1)[:height, :width]
    return overlay(np.mean([plane.deep.mean(0) for plane in frame.planes], 0)[..., None], least)


def write_result(
    picture: Picture,
    pipelines: Sequence[Pipeline],
    output: Path,
    progress: Callable[[float], object],
    *,
    confidence_map: Path | None = None,
    error_bound: Path | None = None,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Writes `output`, telling `progress` each further share done. Gives a summary."""
    drawers: dict[Path, Callable[[Frame], np.ndarray]] = {}
    if confidence_map:
        _check_map(confidence_map, picture, ("tiff", "png"), overwrite)
        as_png = confidence_map.suffix.lower() == ".png"
        drawers[confidence_map] = _overlaid if as_png else Frame.confidence
    if error_bound:
        _check_map(error_bound, picture, ("tiff",), overwrite)
        drawers[error_bound] = lambda frame: frame.error_bound().astype(np.float32)
    maps: dict[Path, list[list[np.ndarray]]] = {path: [[] for _ in pipelines] for path in drawers}
    total = sum(pipeline.pixels for pipeline in pipelines)

    def frames(number: int) -> Iterator[np.ndarray]:
        for frame in pipelines[number].frames(lambda pixels: progress(pixels / total)):
            for path, draw in drawers.items():
                maps[path][number].append(draw(frame))
            yield frame.fuse()

    with contextlib.ExitStack() as held:
        if total > LARGE_IMAGE:
            held.enter_context(_ONE_LARGE_FILE)
        if any(pipeline.pixels > LARGE_IMAGE * len(pipeline.stack) for pipeline in pipelines):
            held.enter_context(runtime.returning_large_blocks())
        files.write_picture(
            output, picture, list(map(frames, range(len(pipelines)))), overwrite=overwrite
        )
    for path, drawn in maps.items():
        _write_map(path, picture, drawn, overwrite)
    return [plane.summary() for pipeline in pipelines for plane in pipeline.middle_planes()]
