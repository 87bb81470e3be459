"""What one `cfm view` knows: its files, the work in hand, and the deep images computed so far."""

import contextlib
import dataclasses
import functools
import itertools
import shlex
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import cfm_jax
from cfm_jax import checkpoints
from cfm_jax.confidence import overlay
from cfm_jax.files import naming
from cfm_jax.files.restore import Request, open_pipelines, write_result
from cfm_jax.inference.options import ENLARGERS, FILTERS, FUSIONS, Options, is_auto
from cfm_jax.inference.pipeline import Pipeline
from cfm_jax.viewer.cache import Cache
from cfm_jax.viewer.scene import Scene
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming


def _typed(path: Path) -> str:
    """A path as a command's argument, which must not look like an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


class Entry(NamedTuple):
    """A file that the page may see. `typed` is what a command would call it."""

    path: Path
    name: str
    typed: str


class Work(NamedTuple):
    """A scene, and what it was made from."""

    number: int
    file: int
    model: str
    request: Request
    scene: Scene


class Session:
    """Safe to use from several threads. Leaving it removes uploads and saved copies."""

    def __init__(
        self,
        inputs: Sequence[Path],
        request_for: Callable[[Path], Request],
        *,
        reference: Path | None = None,
        model: str = "auto",
        confidence: str | None = None,
        sigma_file: str | None = None,
    ) -> None:
        self.entries = [
            Entry(
                file,
                str(file.relative_to(path)) if file != path else file.name,
                _typed(file),
            )
            for path in inputs or [cfm_jax.SAMPLE]
            for file in (files.find_images(path) if path.is_dir() else [path])
        ]
        if not self.entries:
            raise InputError(f"{inputs[0]}: holds no images")
        self._first = request_for(self.entries[0].path)
        if (reference or self._first.deep) and len(self.entries) > 1:
            raise InputError("--deep and --reference go with one input")
        for path in filter(None, (*inputs, reference, self._first.deep)):
            with errors_naming(path, "cannot be read", OSError):
                path.stat()
        self._reference, self._model, self._sigma_file = reference, model, sigma_file
        self._confidence = {model: confidence}
        cache = Cache()
        self._load = functools.cache(
            lambda name: cfm_jax.load(name, confidence=self._confidence.get(name)).with_predictors(
                cache
            )
        )
        self._load(model)
        self._works: dict[int, Work] = {}
        self._numbers, self._newest, self._working = itertools.count(1), 0, threading.Lock()
        self.progress = 0.0

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="cfm-view-")
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def new_folder(self) -> Path:
        """A private folder that lasts as long as the session."""
        return Path(tempfile.mkdtemp(dir=self._scratch.name))

    def describe(self) -> dict[str, Any]:
        """The files, the choices, and where the controls start."""
        options = self._first.options
        return {
            "files": [entry.name for entry in self.entries],
            "models": list(dict.fromkeys([self._model, "auto", *checkpoints.shipped_names()])),
            "fusions": FUSIONS,
            "start": {
                "sigma": "map" if self._sigma_file else options.sigma,
                **{
                    name: getattr(options, name)
                    for name in ("weight", "fusion", "filter", "guided")
                },
            },
            "threshold": overlay.THRESHOLD,
        }

    @contextlib.contextmanager
    def _named(self, entry: Entry) -> Iterator[None]:
        """An upload's errors speak of its own name, and not of where it is kept."""
        try:
            yield
        except InputError as error:
            raise InputError(str(error).replace(str(entry.path), entry.name)) from error

    def add(self, path: Path, name: str) -> int:
        """Takes in an uploaded file if it can be read, and gives its number."""
        entry = Entry(path, name, _typed(Path(name)))
        first = self._first
        with (
            self._named(entry),
            files.open_picture(path, first.channel_axis, first.colour) as picture,
        ):
            picture.stacks[0].read(0)
        self.entries.append(entry)
        return len(self.entries) - 1

    def _request(self, file: int, settings: dict[str, Any]) -> Request:
        """The deep image, the reference and a map of sigma belong to the first file alone."""
        first, sigma = self._first, settings["sigma"]
        chosen = {name: settings[name] for name in ("fusion", "filter", "guided")}
        same_filter = (chosen["filter"] or FILTERS[0]) == (first.options.filter or FILTERS[0])
        options = dataclasses.replace(
            first.options,
            **chosen,
            sigma=first.options.sigma if sigma == "map" else sigma,
            weight="auto",
            strength=first.options.strength if same_filter else None,
        )
        deep = None if file else first.deep
        return dataclasses.replace(
            first, source=self.entries[file].path, options=options, deep=deep
        )

    def _pipelines(self, model: str, request: Request) -> Any:
        if model not in self.describe()["models"]:
            raise InputError(f"{model} is not one of this page's models")
        return open_pipelines(self._load(model), request)

    def _clean(self, place: tuple[int, int, slice], pipelines: Sequence[Pipeline]) -> np.ndarray:
        assert self._reference
        with files.open_picture(self._reference, self._first.channel_axis) as clean:
            found, wanted = (
                [(s.shape[:-1], s.dtype, s.parts()) for s in x]
                for x in (clean.stacks, [j.stack for j in pipelines])
            )
            if found != wanted:
                raise InputError("the reference must have the result's size, channels and type")
            return np.array(clean.stacks[place[0]].read(place[1])[..., place[2]])

    def open(self, file: int, plane: int, model: str, settings: dict[str, Any]) -> dict[str, Any]:
        """Restores one plane. A later call stops this one; a failure leaves earlier work usable."""
        if file not in range(len(self.entries)):
            raise InputError("there is no such file")
        number = self._newest = next(self._numbers)
        request = self._request(file, settings)
        with (
            self._working,
            self._named(self.entries[file]),
            self._pipelines(model, request) as (picture, pipelines),
        ):
            places = [
                (i, frame, part)
                for i, pipeline in enumerate(pipelines)
                for frame in range(len(pipeline.stack))
                for part in pipeline.stack.parts()
            ]
            i, index, part = place = places[plane % len(places)]
            pipeline, self.progress = pipelines[i], 0.0

            def advance(pixels: int) -> None:
                if number != self._newest:
                    raise InputError("stopped for a newer request")
                self.progress += (
                    pixels / pipeline.pixels * len(pipeline.stack) / min(2, len(pipeline.stack))
                )

            advance(0)
            reference = self._clean(place, pipelines) if self._reference and not file else None
            frame = pipeline.frame(index, advance)
        planes = [
            p
            for s, p in zip(frame.parts, frame.planes, strict=True)
            if part.start <= s.start < part.stop
        ]
        scene = Scene(planes, reference)
        # The page may still ask for the scene before, until it hears of this one.
        self._works = dict(list(self._works.items())[-1:]) | {
            number: Work(number, file, model, request, scene)
        }
        shown = max(planes, key=lambda p: p.transform.noise.sigma)
        return {
            **{name: getattr(scene, name) for name in ("width", "height", "low", "high")},
            **shown.summary(),
            "scene": number,
            "planes": len(places),
            "orientation": picture.metadata.orientation,
            "dtype": shown.source.dtype.name,
            "filters": ENLARGERS if pipeline.options.filter in ENLARGERS else FILTERS,
            "reference": reference is not None,
            "command": self._command(self._works[number], self._output(file, picture)),
        }

    def work(self, number: int) -> Work:
        """An open scene."""
        if not (work := self._works.get(number)):
            raise InputError("this picture is no longer open; another tab may have replaced it")
        return work

    def _output(self, file: int, picture: files.Picture) -> str:
        like = self._first.deep if not file and self._first.deep else self.entries[file].path
        name = Path(Path(self.entries[file].name).name)
        name = name if name.suffix.lower() == like.suffix.lower() else name.with_suffix(like.suffix)
        return naming.lossless(naming.marked(name, naming.MARK), picture).name

    def _command(self, work: Work, output: str) -> str:
        """The command that writes what `save` does, up to its weight."""
        request, options, usual = work.request, work.request.options, Options()
        words = ["cfm", "fuse" if request.deep else "denoise", self.entries[work.file].typed]
        words += ["-o", _typed(Path(output))]
        flags = {
            "deep": request.deep,
            "model": None if request.deep or is_auto(work.model) else work.model,
            "confidence-model": None if request.deep else self._confidence.get(work.model),
            "sigma": self._sigma_file
            if np.ndim(options.sigma)
            else None
            if is_auto(options.sigma)
            else options.sigma,
            "fusion": options.fusion if options.fusion != usual.fusion else None,
            "filter": options.filter,
            "strength": options.strength,
            "data-range": options.data_range,
            "grain": options.grain or None,
            "dtype": options.dtype,
            "deep-scale": options.deep_scale if request.deep else None,
            "channel-axis": None if is_auto(request.channel_axis) else str(request.channel_axis),
        }
        words += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        words += [f"--{name}" for name in ("despeckle", "best") if getattr(options, name)]
        words += [] if options.guided else ["--no-guided"]
        words += [] if request.colour is None else ["--colour" if request.colour else "--no-colour"]
        return shlex.join(words)

    def save(self, number: int, weight: float | str) -> Path:
        """Writes the whole file, with every plane, as the command does, into a `new_folder`."""
        work = self.work(number)
        options = dataclasses.replace(work.request.options, weight=weight)
        request = dataclasses.replace(work.request, options=options)

        def advance(share: float) -> None:
            self.progress += share

        with (
            self._working,
            self._named(self.entries[work.file]),
            self._pipelines(work.model, request) as (picture, pipelines),
        ):
            self.progress, output = 0.0, self.new_folder() / self._output(work.file, picture)
            write_result(picture, pipelines, output, advance)
        return output
