"""A folder or a TFDS name, as a list of images that load when they are asked for."""

import contextlib
import dataclasses
import functools
import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.errors import InputError, one_line
from data_pipelines.files import find_images, read_pixels

TEST_SETS = (
    *("set12", "bsd68", "cbsd68", "kodak24", "mcmaster", "urban100", "urban100_gray"),
    *("cc15", "fmd"),
)
# The names of a pair's halves, as folders or as the end of a file's name.
_PAIRS = (("noisy", "clean"), ("noisy", "gt"), ("real", "mean"))


@dataclasses.dataclass(frozen=True)
class Example:
    """A clean image and, in a set of real noise, its noisy twin. Each loads as [H, W, 1 or 3]."""

    name: str
    clean: Callable[[], np.ndarray]
    noisy: Callable[[], np.ndarray] | None = None


def open_dataset(spec: str, data_dir: Path | None = None) -> list[Example]:
    """The examples of "kodak24", "bsds500/val", a folder, or any other TFDS "name:split"."""
    name, _, split = spec.replace("bsds500/", "bsds500:").partition(":")
    if name in (*TEST_SETS, "bsds500"):
        return _from_tfds(name, split or ("test" if name in TEST_SETS else "train+test"), data_dir)
    if Path(spec).is_dir():
        return _from_folder(Path(spec))
    return _from_tfds(name, split or "train", data_dir)


def _from_folder(folder: Path) -> list[Example]:
    files = {path.relative_to(folder).as_posix(): path for path in find_images(folder)}
    if not files:
        raise InputError(f"{folder}: holds no images")
    load = {name: functools.partial(read_pixels, path) for name, path in files.items()}
    for noisy, clean in _PAIRS:
        for form in ("{}/", "_{}."):
            marks = form.format(clean), form.format(noisy)
            twins = {name: name.replace(*marks) for name in files if marks[0] in name}
            if not twins.keys() or not files.keys() & twins.values():
                continue
            if odd := sorted(files.keys() ^ {*twins, *twins.values()}):
                raise InputError(f"{folder}: holds noisy and clean pairs, but {odd[0]} is unpaired")
            return [Example(name, load[name], load[twin]) for name, twin in twins.items()]
    return [Example(name, load[name]) for name in files]


def _from_tfds(name: str, split: str, data_dir: Path | None) -> list[Example]:
    import tensorflow_datasets as tfds

    from data_pipelines.builders import BUILDERS

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # TFDS has no public switch for this.
    tfds.disable_progress_bar()
    logging.getLogger("absl").setLevel(logging.ERROR)  # It would ask for OpenCV, and not need it.
    try:
        if name in BUILDERS:
            builder = BUILDERS[name](local_dir=data_dir)
        else:
            builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS reports there, amid our results.
            builder.download_and_prepare(download_config=config)
        records = builder.as_data_source(split)
    except InputError:
        raise
    except (tfds.core.DatasetNotFoundError, ValueError, ImportError, OSError) as error:
        known = ", ".join(BUILDERS)
        cause = one_line(error)[:120]
        raise InputError(f"{name}: not a folder, nor one of {known}; TFDS says: {cause}") from error
    features = set(builder.info.features.keys())
    if "image" not in features:
        raise InputError(f"{name}: this data set has no `image` feature")

    def loader(index: int, key: str) -> Callable[[], Any]:
        return lambda: records[index][key]

    # Preparing shuffles the examples; the names put them back in order.
    named = name in BUILDERS
    examples = [
        Example(
            records[i]["name"].decode() if named else f"{name}[{i}]",
            loader(i, "image"),
            loader(i, "noisy") if "noisy" in features else None,
        )
        for i in range(len(records))
    ]
    return sorted(examples, key=lambda example: example.name)
