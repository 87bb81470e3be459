"""What one `cfm view` knows: its files, and each browser tab's own work."""

import dataclasses
import functools
import itertools
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import cachetools
import numpy as np

import cfm_jax
from cfm_jax import checkpoints
from cfm_jax.confidence import overlay
from cfm_jax.files import naming
from cfm_jax.files.restore import Request, open_pipelines, write_result
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.neighbours import candidate_axes
from cfm_jax.inference.options import ENLARGERS, FILTERS, FUSIONS, Options, is_auto
from cfm_jax.viewer.cache import Cache
from cfm_jax.viewer.document import Document
from cfm_jax.viewer.library import CONTROLS, Library, Settings
from cfm_jax.viewer.scene import Preview, Scene, preview_box
from data_pipelines.errors import InputError, errors_naming

_MOST_TABS = 6


class Expired(InputError):
    """What the page shows is no longer at hand, or no longer true. It should open it again."""


class Shown(NamedTuple):
    """A scene, and what it was made from."""

    scene: Scene
    document: Document
    settings: Settings
    position: list[int]


@dataclasses.dataclass
class Tab:
    """One page's work, which no other page can disturb."""

    newest: int = 0
    progress: float = 0.0
    opened: tuple[object, Document] | None = None
    shown: dict[int, Shown] = dataclasses.field(default_factory=dict)

    def showing(self, number: int) -> Shown:
        """An open scene."""
        if number not in (shown := self.shown):
            raise Expired("this picture is no longer open")
        return shown[number]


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
        self.library = library = Library(inputs, request_for, sigma_file)
        if (reference or library.first.deep) and len(library.entries) > 1:
            raise InputError("--deep and --reference go with one input")
        for path in filter(None, (*inputs, reference, library.first.deep)):
            with errors_naming(path, "cannot be read", OSError):
                path.stat()
        self._reference, self._confidence, cache = reference, {model: confidence}, Cache()
        self._models = list(dict.fromkeys([model, "auto", *checkpoints.shipped_names()]))
        self._load = functools.cache(
            lambda name: cfm_jax.load(name, confidence=self._confidence.get(name)).with_predictors(
                cache
            )
        )
        self._load(model)
        self._tabs = cachetools.LRUCache[str, Tab](_MOST_TABS)
        self._numbers, self._lock = itertools.count(1), threading.Lock()

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="cfm-view-")
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def new_folder(self) -> Path:
        """A private folder that lasts as long as the viewer runs."""
        return Path(tempfile.mkdtemp(dir=self._scratch.name))

    def tab(self, name: str) -> Tab:
        """The work of the page that calls itself `name`."""
        with self._lock:
            return self._tabs.setdefault(name, Tab())

    def close(self, name: str) -> None:
        """Stops and forgets a page's work."""
        with self._lock:
            self._tabs.pop(name, Tab()).newest = 0

    def describe(self) -> dict[str, Any]:
        """The files, the choices, and where the controls start."""
        library, options = self.library, self.library.first.options
        start = {name: getattr(options, name) for name in ("weight", "sigma", *CONTROLS)}
        start |= {"model": self._models[0], "threshold": overlay.THRESHOLD}
        return {
            "files": [entry.name for entry in library.entries],
            "on_disk": sum(not entry.uploaded for entry in library.entries) * bool(library.inputs),
            "models": self._models,
            "fusions": FUSIONS,
            "start": start | ({"sigma": "map"} if library.sigma_file else {}),
        }

    def _denoiser(self, settings: Settings) -> Denoiser:
        if settings["model"] not in self._models:
            raise InputError(f"{settings['model']} is not one of this page's models")
        return self._load(settings["model"])

    def _document(self, tab: Tab, settings: Settings) -> Document:
        stamp = self.library.entry(settings).stamp
        key = stamp, [settings.get(x) for x in ("file", "model", "sigma", "sigma_type", *CONTROLS)]
        if not ((opened := tab.opened) and opened[0] == key):
            request = self.library.request(settings)
            tab.opened = opened = key, Document(self._denoiser(settings), request, stamp)
        return opened[1]

    def open(self, tab: Tab, settings: Settings) -> dict[str, Any]:
        """Restores what is at the settings' "position". The same tab's next call stops this one.

        With "centre", a large picture is restored only around that share of its width and height.
        """
        number = tab.newest = next(self._numbers)
        tab.progress = 0.0
        with self.library.entry(settings).named():
            document = self._document(tab, settings)
            position = document.clamped(settings["position"])
            place, stack = document.place(position), document.pipelines[position[0]].stack
            places = (settings.get("composite") and document.channels(position)) or [place]
            expected = np.prod(stack.shape[-3:-1]) * len(places) * min(2, len(stack))

            def advance(pixels: int) -> None:
                if number != tab.newest:
                    raise InputError("stopped for a newer request")
                tab.progress += pixels / expected

            has_reference = self._reference and not settings["file"]
            reference = document.reference(self._reference, places) if has_reference else None  # type: ignore[arg-type]
            icc, request = document.picture.metadata.icc, document.request
            box = preview_box(stack.shape[-3:-1], settings.get("centre"))
            if (
                box
                and len(stack) == len(places) == 1
                and not (request.deep or np.ndim(request.options.sigma))
            ):
                scene: Scene = Preview(*document.preview(place, box), box, icc)
            else:
                planes = [plane for each in places for plane in document.planes(each, advance)]
                scene = Scene(planes, reference, icc, composite=len(places) > 1)
        # The page may still ask for the scene before, until it hears of this one.
        shown = Shown(scene, document, settings, position)
        tab.shown = dict(list(tab.shown.items())[-1:]) | {number: shown}
        return {"scene": number, **self._account(shown)}

    def _account(self, shown: Shown) -> dict[str, Any]:
        (scene, document, settings, position), request = shown, shown.document.request
        pipeline, model = document.pipelines[position[0]], settings["model"]
        plane = max(scene.planes, key=lambda plane: plane.transform.noise.sigma)
        output = self.library.output_name(request, document.picture)
        inactive = {}
        if request.deep:
            inactive = dict.fromkeys(
                ("model", "sigma", "neighbours"), "Another tool made the result."
            )
        elif self._denoiser(settings).network().blind:
            inactive["sigma"] = "This model finds the noise by itself."
        if not candidate_axes(pipeline.stack, Options(neighbours=1)):
            inactive.setdefault("neighbours", "Only a stack has neighbouring planes.")
        return {
            **plane.summary(),
            **scene.describe(),
            "position": position,
            "axes": document.axes(position),
            "can_compose": bool(document.channels(position)),
            "orientation": document.picture.metadata.orientation,
            "dtype": plane.source.dtype.name,
            "sigma_given": not is_auto(request.options.sigma),
            "filters": ENLARGERS if pipeline.options.filter in ENLARGERS else FILTERS,
            "inactive": inactive,
            "uploaded": self.library.entry(settings).uploaded,
            "command": self.library.command(request, model, self._confidence.get(model), output),
        }

    def trace(self, tab: Tab, number: int, x: int, y: int, weight: float) -> dict[str, Any] | None:
        """`Document.trace`, which the tab's next `open` stops."""
        shown, newest = tab.showing(number), tab.newest

        def check(_: int) -> None:
            if newest != tab.newest:
                raise InputError("stopped for a newer request")

        return shown.document.trace(shown.position, x, y, weight, check)

    def _write(
        self,
        settings: Settings,
        weight: float | str,
        output: Callable[[Request, Any], Path],
        advance: Callable[[float], None],
    ) -> Path:
        request = self.library.request(settings)
        request = dataclasses.replace(
            request, options=dataclasses.replace(request.options, weight=weight)
        )
        with (
            self.library.entry(settings).named(),
            open_pipelines(self._denoiser(settings), request) as (picture, pipelines),
        ):
            write_result(picture, pipelines, path := output(request, picture), advance)
        return path

    def save(self, tab: Tab, number: int, weight: float | str) -> Path:
        """Writes the whole file, with every plane, as the command does, into a `new_folder`."""
        shown, tab.progress = tab.showing(number), 0.0

        def advance(share: float) -> None:
            tab.progress += share

        def output(request: Request, picture: Any) -> Path:
            return self.new_folder() / self.library.output_name(request, picture)

        if (entry := self.library.entry(shown.settings)).stamp != shown.document.stamp:
            raise Expired(f"{entry.name} has changed on disk, and was not saved. This is it now.")
        path = self._write(shown.settings, weight, output, advance)
        if path.is_dir():  # A browser downloads only files.
            return Path(shutil.make_archive(str(path), "zip", path.parent, path.name))
        return path

    def apply(self, tab: Tab, number: int, weight: float | str) -> dict[str, Any]:
        """Writes every file on disk where `cfm denoise` would, and replaces none."""
        settings, tab.progress = tab.showing(number).settings, 0.0
        outputs, written, errors = naming.batch(self.library.inputs, None), [], []
        included: set[Path] = set()

        def advance(share: float) -> None:
            tab.progress += share / len(outputs)

        def output(request: Request, picture: Any) -> Path:
            included.update(picture.files)
            return naming.lossless(
                outputs[naming.leader(request.source, picture, outputs)], picture
            )

        for file, entry in enumerate(self.library.entries):
            try:
                if entry.path in outputs and entry.path not in included:
                    written.append(
                        str(self._write(settings | {"file": file}, weight, output, advance))
                    )
            except InputError as error:
                errors.append(str(error).partition("; pass --overwrite")[0])
        return {"written": written, "errors": errors}
