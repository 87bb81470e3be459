"""Where each input's output goes. No two inputs share one, whatever else is in their folder."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path

from data_pipelines import files
from data_pipelines.errors import InputError

MARK = "-denoised"
MAP_MARKS = {"confidence_map": "-confidence", "error_bound": "-error-bound"}


def marked(path: Path, mark: str) -> Path:
    """`path` with `mark` before its suffixes, so that a.ome.tif stays an OME-TIFF by name."""
    known = "|".join(map(re.escape, (".ome", *files.FORMATS)))
    return path.with_name(re.sub(rf"(?i)(({known})*\.\w+)$", rf"{mark}\1", path.name, count=1))


def lossless(path: Path, like: files.Picture | None = None) -> Path:
    """A name with a suffix added if its format is not written, or would lose some of the result.

    The old suffix stays, so that the outputs of a.jpg and a.png cannot clash.
    """
    if not files.suffix_of(path):
        return path
    kind = files.format_of(path)
    added = kind.result
    if like and kind.module in ("photo", "adapters.heic", "adapters.raw"):
        developed = kind.module == "adapters.raw" and not like.develop
        if developed or like.metadata.cmyk or like.stacks[0].dtype.kind == "f":
            added = ".tif"
    return path.with_name(path.name + added)


def in_format(path: Path, suffix: str) -> Path:
    """A name in the format that `suffix` stands for."""
    if files.name_of(path) == files.FORMATS[suffix].name:
        return path
    return path.with_name(path.name[: len(path.name) - len(files.suffix_of(path))] + suffix)


@functools.cache
def _ignores_case(folder: Path) -> bool:
    """Asks the file system, in the nearest folder that exists."""
    existing = next(x for x in (folder, *folder.parents) if x.is_dir())
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(prefix=".cfm-", dir=existing) as probe,
    ):
        return Path(probe.name).with_name(Path(probe.name).name.upper()).exists()
    return False


def _key(path: Path) -> str:
    folder = path.parent.resolve()
    return str(folder / path.name).casefold() if _ignores_case(folder) else str(folder / path.name)


def leader(source: Path, picture: files.Picture, inputs: Container[Path]) -> Path:
    """The input that names the one result of an OME set of several files; as a rule, `source`."""
    return next((x for x in picture.files if x in inputs), source)


def left_out(inputs: Sequence[Path]) -> list[Path]:
    """The files in these folders that are not named as images, and folders that cannot be read."""
    found = (file for path in inputs if files.is_folder(path) for file in files.find_files(path))
    return [file for file in found if not files.suffix_of(file) and file.suffix.lower() != ".ome"]


def batch(
    inputs: Sequence[Path], folder: Path | None, suffix: str | None = None
) -> dict[Path, Path]:
    """Each input file's output, before `lossless`: in `folder`, or else beside the input.

    With a `suffix`, all are in that format.
    """
    outputs: dict[Path, Path] = {}
    for path in inputs:
        if not files.is_folder(path):
            outputs[path] = folder / path.name if folder else marked(path, MARK)
            continue
        root = folder or Path(f"{path.resolve()}{MARK}")
        root = root / path.resolve().name if folder and len(inputs) > 1 else root
        if root.resolve() == path.resolve():
            raise InputError(f"{path}: its results need another folder, or they would replace it")
        nested = root.resolve().is_relative_to(path.resolve())
        found = [
            f
            for f in files.find_images(path)
            if not (nested and root.resolve() in f.resolve().parents)
        ]
        if not found:
            raise InputError(f"{path}: holds no images")
        outputs |= {file: root / file.relative_to(path) for file in found}
    outputs = {source: in_format(x, suffix) if suffix else x for source, x in outputs.items()}
    # A file may be named twice, but a link to it is a file of its own.
    sources = {source.parent.resolve() / source.name: source for source in outputs}
    originals = {source.resolve() for source in outputs}
    owners: dict[str, Path] = {}
    for source in sources.values():
        output = outputs[source] if suffix else lossless(outputs[source])
        if (other := owners.setdefault(_key(output), source)) != source:
            raise InputError(f"{other} and {source} would both be written to {output}")
        if folder and output.resolve() in originals:
            raise InputError(f"{output}: is an input; name another folder for the results")
    # On a second run, `*.png` also names the first run's results.
    maps = re.compile(rf"({'|'.join(MAP_MARKS.values())})\.\w+$")
    return {s: outputs[s] for s in sources.values() if maps.sub("", _key(s)) not in owners}
