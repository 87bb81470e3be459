"""A folder or a TFDS name, as a list of images that load when they are asked for."""

import contextlib
import functools
import importlib.util
import io
import logging
from pathlib import Path

from data_pipelines.datasets.example import Example, Kind
from data_pipelines.errors import InputError, one_line

__all__ = ["TEST_SETS", "Example", "Kind", "open_dataset"]

TEST_SETS = (
    *("set12", "bsd68", "cbsd68", "kodak24", "mcmaster", "urban100", "urban100_gray"),
    *("cc15", "fmd"),
)
# The names of a pair's halves, as folders or as the end of a file's name.
_PAIRS = (("noisy", "clean"), ("noisy", "gt"), ("real", "mean"))


def open_dataset(spec: str, data_dir: Path | None = None) -> list[Example]:
    """The examples of "kodak24", "bsds500/val", a folder, or any other TFDS "name:split"."""
    name, _, split = spec.replace("bsds500/", "bsds500:").partition(":")
    if name in (*TEST_SETS, "bsds500"):
        return _from_tfds(name, split or ("test" if name in TEST_SETS else "train+test"), data_dir)
    if Path(spec).is_dir():
        return _from_folder(Path(spec))
    return _from_tfds(name, split or "train", data_dir)


def _from_folder(folder: Path) -> list[Example]:
    from data_pipelines.files import find_images, read_pixels

    files = {path.relative_to(folder).as_posix(): path for path in find_images(folder)}
    if not files:
        raise InputError(f"{folder}: holds no images")

    def example(*names: str) -> Example:
        paths = [files[name] for name in names]
        clean, *noisy = (functools.partial(read_pixels, path) for path in paths)
        return Example(names[0], clean, *noisy, encoded=lambda: [p.read_bytes() for p in paths])

    for noisy, clean in _PAIRS:
        for form in ("{}/", "_{}."):
            marks = form.format(clean), form.format(noisy)
            twins = {name: name.replace(*marks) for name in files if marks[0] in name}
            if not twins.keys() or not files.keys() & twins.values():
                continue
            if odd := sorted(files.keys() ^ {*twins, *twins.values()}):
                raise InputError(f"{folder}: holds noisy and clean pairs, but {odd[0]} is unpaired")
            return [example(name, twin) for name, twin in twins.items()]
    return [example(name) for name in files]


def _from_tfds(name: str, split: str, data_dir: Path | None) -> list[Example]:
    import tensorflow_datasets as tfds

    from data_pipelines.datasets.builders import BUILDERS

    tfds.disable_progress_bar()
    logging.getLogger("absl").setLevel(logging.ERROR)  # It would ask for OpenCV, and not need it.
    if not importlib.util.find_spec("array_record"):
        if name not in BUILDERS:
            raise InputError(
                f"{name}: not a folder; TFDS sets need array-record, which Windows lacks"
            )
        return BUILDERS[name](local_dir=data_dir).read_directly(split)
    try:
        if name in BUILDERS:
            builder = BUILDERS[name](local_dir=data_dir)
        else:
            builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS reports there, amid our results.
            builder.download_and_prepare(download_config=config)
        features = set(builder.info.features.keys())
        if "image" not in features:
            raise InputError(f"{name}: this data set has no `image` feature")
        keys = [key for key in ("image", "noisy") if key in features]
        records = builder.as_data_source(split)
        undecoded = builder.as_data_source(
            split, decoders=dict.fromkeys(keys, tfds.decode.SkipDecoding())
        )
    except InputError:
        raise
    except (tfds.core.DatasetNotFoundError, ValueError, ImportError, OSError) as error:
        known = ", ".join(BUILDERS)
        cause = one_line(error)[:120]
        raise InputError(f"{name}: not a folder, nor one of {known}; TFDS says: {cause}") from error

    def example(index: int) -> Example:
        clean, *noisy = (functools.partial(lambda key: records[index][key], key) for key in keys)
        label = undecoded[index]["name"].decode() if name in BUILDERS else f"{name}[{index}]"
        return Example(label, clean, *noisy, encoded=lambda: [undecoded[index][k] for k in keys])

    # Preparing shuffles the examples; the names put them back in order.
    return sorted(map(example, range(len(records))), key=lambda example: example.name)
