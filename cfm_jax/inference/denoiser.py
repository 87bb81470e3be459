"""The Python API: `Denoiser`. See docs/python.md."""

import copy
import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Concatenate, NamedTuple

import jax
import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from cfm_jax import checkpoints, models, runtime
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.inference import blocks, texture
from cfm_jax.inference.finished import Finished
from cfm_jax.inference.network import Model, Network, Source
from cfm_jax.inference.options import ENLARGERS, Options, is_auto
from cfm_jax.inference.pipeline import Frame, Pipeline, Plan
from cfm_jax.inference.predictor import Predictor
from cfm_jax.inference.restore import Predictors
from cfm_jax.inference.result import Result
from cfm_jax.noise import Transform
from data_pipelines.errors import InputError
from data_pipelines.stack import Assemble, ChannelAxis, Stack, from_array, from_pillow


class _Call(NamedTuple):
    """The arguments of `Denoiser.restore`."""

    image: Any
    options: Options
    channel_axis: ChannelAxis
    colour: bool | None
    deep: Any
    progress: Callable[[float], object] | None


def as_stack(image: Any, channel_axis: ChannelAxis, colour: bool | None) -> tuple[Stack, Assemble]:
    """Any array or PIL image as frames, and what turns frames back into one like it."""
    if isinstance(image, Image.Image):
        stack, assemble = from_pillow(image)
        return stack.with_colour(colour), assemble
    if isinstance(image, jax.Array):
        narrow = image.dtype == jax.numpy.bfloat16
        stack, assemble = from_array(
            np.asarray(image, "f4" if narrow else None), channel_axis, colour
        )
        return stack, lambda frames: jax.numpy.asarray(
            assemble(frames), image.dtype if narrow else None
        )
    if isinstance(image, np.ma.MaskedArray):
        return _as_masked_stack(image, channel_axis, colour)
    return from_array(np.array(image), channel_axis, colour)


def _as_masked_stack(
    image: np.ma.MaskedArray, channel_axis: ChannelAxis, colour: bool | None
) -> tuple[Stack, Assemble]:
    """Masked values do not count as picture, and come back as they were, with their mask."""
    data, mask = np.array(image.data), np.array(np.ma.getmaskarray(image))
    stack, assemble = from_array(data, channel_axis, colour)
    masks = from_array(mask.view(np.uint8), channel_axis, False)[0]

    def masked(frames: Any) -> np.ma.MaskedArray:
        return np.ma.array(assemble(frames), mask=mask.copy(), fill_value=image.fill_value)

    return dataclasses.replace(stack, mask=lambda index: masks.read(index).max(-1) > 0), masked


def _frames(pipeline: Pipeline, progress: Callable[[float], object] | None) -> Iterator[Frame]:
    """Without `progress`, large images get a bar on a terminal or in a notebook."""
    hidden = True if progress or pipeline.pixels < 2**20 else None
    lock, done = threading.Lock(), 0
    with tqdm(
        total=pipeline.pixels, leave=False, unit="px", unit_scale=True, disable=hidden
    ) as bar:

        def advance(pixels: int) -> None:
            nonlocal done
            with lock:
                done += pixels
                bar.update(pixels)
                if progress:
                    progress(min(done / pipeline.pixels, 1.0))

        yield from pipeline.frames(advance)


def _taking_keywords_of[**Keywords, Returned](
    start: Callable[Concatenate["Denoiser", Keywords], _Call],
) -> Callable[
    [Callable[[Any, _Call], Returned]], Callable[Concatenate["Denoiser", Keywords], Returned]
]:
    """Makes a method take the arguments of `start`, and be given its outcome."""

    def decorate(finish: Callable[[Any, _Call], Returned]) -> Any:
        @functools.wraps(finish)
        def method(self: "Denoiser", *args: Keywords.args, **kwargs: Keywords.kwargs) -> Returned:
            return finish(self, start(self, *args, **kwargs))

        returned = inspect.signature(finish).return_annotation
        method.__signature__ = inspect.signature(start).replace(return_annotation=returned)  # type: ignore[attr-defined]
        return method

    return decorate


class Denoiser:
    """Denoises, rates and fuses images. Make one with `cfm_jax.load` or `cfm_jax.wrap`."""

    def __init__(
        self,
        model: Source = "auto",
        *,
        confidence: Source | None = None,
        tuned: bool = True,
        other: Predictor | None = None,
    ) -> None:
        compute = models.Compute.tuned(jax.devices()[0]) if tuned else models.Compute()
        self._source, self._other, self._loading = model, other, threading.Lock()
        self._load: Callable[[Any], Model] = functools.cache(
            lambda source: Model(source, confidence, compute)
        )
        self._arguments = model, confidence, tuned, other
        self._decorate: Callable[[Predictor], Predictor] = lambda predictor: predictor
        self._find_texture: texture.Finder = texture.share_to_put_back
        if not is_auto(model):
            self.network()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the same weights, once."""
        model, confidence, *rest = self._arguments
        return _loaded, (checkpoints.portable(model), checkpoints.portable(confidence), *rest)

    def network(self, known: bool = True) -> Network:
        """The network for noise whose sigma is known, or for any other noise."""
        default = is_auto(self._source)
        source = checkpoints.DEFAULT if default else self._source
        with self._loading:
            model = self._load(source if known else checkpoints.blind_for(source, default))
        blind = model.checkpoint.blind or (not known and model.checkpoint.blind_sigma is not None)
        return Network(model, blind=blind)

    def _removed_blindly(self, planes: np.ndarray) -> np.ndarray:
        """What the blind network takes for noise, to measure a spectrum that can be whitened.

        Whitening takes a network of each kind. Without both, this is zero.
        """
        blind = self.network(False)
        if not (blind.blind and self.network().uses_sigma):
            return np.zeros_like(planes)
        return planes - blind.predict_planes(planes, 0.0)

    def save(
        self, folder: Path, replaced: Mapping[str, tuple[Checkpoint, Checkpoint]] | None = None
    ) -> None:
        """Writes a model folder, with some networks `replaced`, each with its confidence."""
        networks = {x.name: x for x in (self.network(True), self.network(False))}
        pairs = [
            (replaced or {}).get(name, (network.checkpoint, network.model.confidence.checkpoint))
            for name, network in networks.items()
        ]
        checkpoints.save_model(folder, pairs)

    def with_predictors(self, decorate: Callable[[Predictor], Predictor]) -> "Denoiser":
        """A copy that calls `decorate(network)` in place of its network, such as a cache."""
        other = copy.copy(self)
        other._decorate = decorate
        return other

    def with_texture_finder(self, find: texture.Finder) -> "Denoiser":
        """A copy that calls `find` in place of `texture.share_to_put_back`."""
        other = copy.copy(self)
        other._find_texture = find
        return other

    def pipeline(
        self, stack: Stack, options: Options, deep: Stack | None = None, plan: Plan | None = None
    ) -> Pipeline:
        """Restores the frames of a `Stack` as they are asked for, such as those of a file."""
        finished = None if deep is None else Finished(stack, deep, options.deep_scale)
        other, guess = finished or self._other, None
        if finished and finished.factor > 1:
            stack, guess = finished.enlarged(options.filter), finished.back_projected()
            options = dataclasses.replace(options, filter=options.filter or ENLARGERS[0])
        elif options.filter in ENLARGERS:
            raise InputError(f"{options.filter} is for a deep image that is larger than the input")

        def predictors_for(transform: Transform) -> Predictors:
            network, spectrum = self.network(transform.white), transform.spectrum
            used = network if spectrum is None else self.network()
            own = used.predictor(best=options.best, spectrum=spectrum)
            estimate = guess or self._decorate(own)
            return Predictors(network, estimate, used.name, self._find_texture, other)

        remove = self._removed_blindly
        return Pipeline(stack, options, predictors_for, remove, own_result=other is None, plan=plan)

    def _start(
        self,
        image: Any,
        *,
        sigma: Any = "auto",
        weight: float | str = "auto",
        fusion: str = "dct",
        filter: str | None = None,
        strength: float | None = None,
        guided: bool = True,
        data_range: float | None = None,
        grain: float = 0.0,
        despeckle: bool = False,
        best: bool = False,
        neighbours: int | str = "auto",
        dtype: Any = None,
        colour: bool | None = None,
        channel_axis: ChannelAxis = "auto",
        deep: Any = None,
        deep_scale: float | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> _Call:
        given = locals()
        options = Options(
            **{field.name: given[field.name] for field in dataclasses.fields(Options)}
        )
        return _Call(image, options, channel_axis, colour, deep, progress)

    def _run(self, call: _Call) -> tuple[Pipeline, Iterator[Frame], Assemble]:
        image, options, channel_axis, colour, deep, progress = call
        stack, assemble = as_stack(image, channel_axis, colour)
        other, assemble_other = (
            (None, assemble) if deep is None else as_stack(deep, channel_axis, colour)
        )
        pipeline = self.pipeline(stack, options, other)
        assemble = assemble if pipeline.stack is stack else assemble_other
        return pipeline, _frames(pipeline, progress), assemble

    @_taking_keywords_of(_start)
    def restore(self, call: _Call) -> Result:
        """Denoises a NumPy array, a JAX array or a PIL image, and keeps every part of the work.

        Args:
            image: Gray, RGB or RGBA of any size, or a stack of them; integers or floats.
            colour: False denoises three channels apart.
            channel_axis: As in scikit-image. None means a stack of gray planes.
            deep: Another tool's result, to rate and fuse in place of the network's.
            progress: Is called with the share of the work that is done, from a worker thread.
                An exception that it raises cancels the work, and reaches the caller.

        `Options` describes the other keywords.
        """
        pipeline, frames, assemble = self._run(call)
        return Result(pipeline, list(frames), assemble)

    @_taking_keywords_of(_start)
    def __call__(self, call: _Call) -> Any:
        """`restore(image, ...).image`, with only a few frames' work in memory.

        A Dask or a Zarr array gives a lazy Dask array.
        """
        if blocks.is_lazy(call.image) and call.deep is None:
            return blocks.denoise_lazily(self, *call[:4])
        _, frames, assemble = self._run(call)
        return assemble(frame.fuse() for frame in frames)


@functools.lru_cache(4)
def _loaded(model: Source, confidence: Source | None, tuned: bool, other: Any) -> Denoiser:
    runtime.use_compilation_cache()
    return Denoiser(model, confidence=confidence, tuned=tuned, other=other)
