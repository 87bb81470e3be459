"""The Python API: `Denoiser` and its `Result`. See docs/python.md."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from cfm_jax import checkpoints, models
from cfm_jax.inference.job import Frame, Job
from cfm_jax.inference.network import Network, Source
from cfm_jax.inference.options import Options, is_auto
from data_pipelines.stack import Assemble, ChannelAxis, Stack, from_array, from_pillow


def _as_stack(image: Any, channel_axis: ChannelAxis, colour: bool | None) -> tuple[Stack, Assemble]:
    if isinstance(image, Image.Image):
        stack, assemble = from_pillow(image)
        return stack.with_colour(colour), assemble
    if isinstance(image, jax.Array):
        wide = np.asarray(image, np.float32 if image.dtype == jax.numpy.bfloat16 else None)
        stack, assemble = from_array(wide, channel_axis, colour)
        return stack, lambda frames: jax.numpy.asarray(assemble(frames), image.dtype)
    return from_array(np.array(image), channel_axis, colour)


def _frames(job: Job) -> Iterator[Frame]:
    """With a bar that shows only on a terminal or in a notebook, and only for large images."""
    hidden = True if job.pixels < 2**20 else None
    with tqdm(total=job.pixels, leave=False, unit="px", unit_scale=True, disable=hidden) as bar:
        yield from job.frames(bar.update)


class Result:
    """A restored image. Images come back with the input's kind, shape, type and units.

    `weight`, `sigma` and `model` are tuples if channels were denoised apart and differ in them.
    """

    def __init__(self, job: Job, assemble: Assemble) -> None:
        self._frames, self._assemble = list(_frames(job)), assemble
        self._leading, self._summary = job.stack.shape[:-3], job.summary()

    def _each_channel(self, name: str) -> Any:
        values = tuple(channel[name] for channel in self._summary)
        return values[0] if len(set(values)) == 1 else values

    def _blocks(self, name: str) -> np.ndarray:
        maps = np.stack([frame.blocks(name) for frame in self._frames])
        maps = maps.reshape(*self._leading, *maps.shape[1:])
        return maps[..., 0] if maps.shape[-1] == 1 else maps

    def fuse(self, weight: float | str = "auto") -> Any:
        """The image at another weight, with no second pass through the networks."""
        checked = Options(weight=weight).weight
        return self._assemble(frame.fuse(checked) for frame in self._frames)

    @functools.cached_property
    def image(self) -> Any:
        """The result: `deep` and `reliable`, fused at `weight`."""
        return self._assemble(frame.fuse() for frame in self._frames)

    @functools.cached_property
    def deep(self) -> Any:
        """The network's image."""
        return self.fuse(1)

    @functools.cached_property
    def reliable(self) -> Any:
        """The plain filter's image."""
        return self.fuse(0)

    @functools.cached_property
    def confidence(self) -> np.ndarray:
        """From 0 to 1 for each 8x8 block, with a last axis if channels were denoised apart."""
        return self._blocks("confidence")

    @functools.cached_property
    def error_bound(self) -> np.ndarray | None:
        """What `deep`'s mean absolute error stays under in nine blocks of ten, in its units.

        None if the confidence network was not calibrated on this denoiser.
        """
        calibrated = self._each_channel("calibrated") is True
        return self._blocks("error_bound") if calibrated else None

    @property
    def weight(self) -> Any:
        """The weight that was given or chosen."""
        return self._each_channel("weight")

    @property
    def sigma(self) -> Any:
        """The noise's mean deviation, given or estimated, in the image's units."""
        return self._each_channel("sigma")

    @property
    def model(self) -> Any:
        """The name of the network that ran."""
        return self._each_channel("model")


class Denoiser:
    """Denoises with one network, or with whichever shipped one suits the noise."""

    def __init__(
        self, model: Source = "auto", *, confidence: Source | None = None, tuned: bool = True
    ) -> None:
        compute = models.Compute.tuned(jax.devices()[0]) if tuned else models.Compute()
        network = functools.partial(Network, confidence=confidence, compute=compute)
        self._load: Any = functools.cache(network)
        self._model, self._loading = model, threading.Lock()
        if not is_auto(model):
            self.network()

    def network(self, known: bool = True) -> Network:
        """The network for noise whose level is known, or for any other noise."""
        with self._loading:
            return self._load(
                checkpoints.DEFAULTS[not known] if is_auto(self._model) else self._model
            )

    def _job(
        self,
        image: Any,
        deep: Any = None,
        channel_axis: ChannelAxis = "auto",
        colour: bool | None = None,
        **options: Any,
    ) -> tuple[Job, Assemble]:
        stack, assemble = _as_stack(image, channel_axis, colour)
        if deep is None:
            return Job(self.network, stack, Options(**options)), assemble
        other, assemble_other = _as_stack(deep, channel_axis, colour)
        job = Job(self.network, stack, Options(**options), other)
        return job, assemble if job.stack is stack else assemble_other

    def restore(self, image: Any, **options: Any) -> Result:
        """Denoises a NumPy array, a JAX array or a PIL image, and keeps every part of the work.

        Args:
            image: Gray, RGB or RGBA of any size, or a stack of them; integers or floats.
            **options: The fields of `Options`, and these. `channel_axis` is scikit-image's.
                `colour=False` denoises three channels apart. `deep` is another tool's result, to
                rate and fuse in place of the network's.
        """
        return Result(*self._job(image, **options))

    def __call__(self, image: Any, **options: Any) -> Any:
        """`restore(image, **options).image`, with only a few frames' work in memory."""
        job, assemble = self._job(image, **options)
        return assemble(frame.fuse() for frame in _frames(job))
