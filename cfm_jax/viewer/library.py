"""The files that the page may see, and the request and the command for each under its settings."""

import contextlib
import dataclasses
import itertools
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cfm_jax
from cfm_jax.files import naming
from cfm_jax.files.restore import Request
from cfm_jax.inference.options import FILTERS, Options, is_auto
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming

# What the page sends: "file", "model", "sigma", "sigma_type", and the fields of `CONTROLS`.
Settings = dict[str, Any]
CONTROLS = "fusion", "filter", "guided", "grain", "neighbours"


def _typed(path: Path) -> str:
    """A path as a command's argument, which must not look like an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


class Entry(NamedTuple):
    """A file, and what the page calls it."""

    path: Path
    name: str
    uploaded: bool = False

    @property
    def stamp(self) -> str:
        """Changes when the file does."""
        with errors_naming(self.name, "cannot be read", OSError):
            status = self.path.stat()
        return f"{status.st_size}-{status.st_mtime_ns}"

    @contextlib.contextmanager
    def named(self) -> Iterator[None]:
        """An upload's errors speak of its own name, and not of where it is kept."""
        try:
            yield
        except InputError as error:
            raise InputError(str(error).replace(str(self.path), self.name)) from error


class Library:
    """The deep image, the reference and a map of sigma belong to the first file alone."""

    def __init__(
        self, inputs: Sequence[Path], request_for: Callable[[Path], Request], sigma_file: str | None
    ) -> None:
        self.inputs, self.sigma_file = inputs, sigma_file
        self.entries = [
            Entry(file, str(file.relative_to(path)) if file != path else file.name)
            for path in inputs or [cfm_jax.SAMPLE]
            for file in (files.find_images(path) if files.is_folder(path) else [path])
        ]
        if not self.entries:
            raise InputError(f"{inputs[0]}: holds no images")
        self.first = request_for(self.entries[0].path)

    def entry(self, settings: Settings) -> Entry:
        """The chosen file."""
        if settings["file"] not in range(len(self.entries)):
            raise InputError("there is no such file")
        return self.entries[settings["file"]]

    def _dtype(self, entry: Entry) -> str:
        first = self.first
        with (
            entry.named(),
            files.open_picture(entry.path, first.channel_axis, first.colour) as file,
        ):
            if entry.uploaded:
                file.stacks[0].read(0)
            return file.stacks[0].dtype.name

    def add(self, path: Path) -> int:
        """Takes in an uploaded file if it can be read, and gives its number."""
        names = itertools.chain([path.name], (f"{path.name} ({n})" for n in itertools.count(2)))
        taken = {entry.name for entry in self.entries}
        self._dtype(Entry(path, path.name, True))
        self.entries.append(Entry(path, next(name for name in names if name not in taken), True))
        return len(self.entries) - 1

    def request(self, settings: Settings) -> Request:
        """A sigma that was typed for one type of pixel is in other units than another type's."""
        first, entry, sigma = self.first, self.entry(settings), settings["sigma"]
        if settings.get("sigma_type") and settings["sigma_type"] != self._dtype(entry):
            sigma = "auto"
        chosen = {name: settings[name] for name in CONTROLS}
        same_filter = (chosen["filter"] or FILTERS[0]) == (first.options.filter or FILTERS[0])
        options = dataclasses.replace(
            first.options,
            **chosen,
            sigma=first.options.sigma if sigma == "map" else sigma,
            weight="auto",
            strength=first.options.strength if same_filter else None,
        )
        deep = None if settings["file"] else first.deep
        return dataclasses.replace(first, source=entry.path, options=options, deep=deep)

    def output_name(self, request: Request, picture: files.Picture) -> str:
        """What a saved result is called."""
        name = Path(request.source.name)
        name = naming.in_format(name, files.suffix_of(request.deep)) if request.deep else name
        return naming.lossless(naming.marked(name, naming.MARK), picture).name

    def command(self, request: Request, model: str, confidence: str | None, output: str) -> str:
        """The command that writes what Save does, up to its weight."""
        options, usual = request.options, Options()
        words = ["cfm", "fuse" if request.deep else "denoise", _typed(request.source)]
        words += ["-o", _typed(Path(output))]
        flags = {
            "deep": request.deep,
            "model": None if request.deep or is_auto(model) else model,
            "confidence-model": None if request.deep else confidence,
            "deep-scale": options.deep_scale if request.deep else None,
            "channel-axis": None if is_auto(request.channel_axis) else str(request.channel_axis),
            "sigma": self.sigma_file if np.ndim(options.sigma) else None,
        }
        for name in (
            "sigma",
            "fusion",
            "filter",
            "strength",
            "data_range",
            "grain",
            "neighbours",
            "dtype",
        ):
            if not np.ndim(value := getattr(options, name)) and value != getattr(usual, name):
                flags[name.replace("_", "-")] = value
        words += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        words += [f"--{name}" for name in ("despeckle", "best") if getattr(options, name)]
        words += [] if options.guided else ["--no-guided"]
        words += [] if request.colour is None else ["--colour" if request.colour else "--no-colour"]
        return shlex.join(words)
