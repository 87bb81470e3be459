"""Where each input's output goes. No two inputs share one, whatever else is in their folder."""

import re
from collections.abc import Sequence
from pathlib import Path

from data_pipelines import files
from data_pipelines.errors import InputError

MARK = "-denoised"
MAP_MARKS = {"confidence_map": "-confidence", "error_bound": "-error-bound"}


def marked(path: Path, mark: str) -> Path:
    """`path` with `mark` before its suffixes, so that a.ome.tif stays an OME-TIFF by name."""
    return path.with_name(re.sub(r"(?i)((\.ome|\.jpe?g)?\.\w+)$", rf"{mark}\1", path.name, count=1))


def lossless(path: Path, like: files.Picture | None = None) -> Path:
    """A name with a suffix added if its format would lose some of the result.

    The old suffix stays, so that the outputs of a.jpg and a.png cannot clash.
    """
    kind = files.FORMATS.get(path.suffix.lower())
    needs_tiff = like is not None and (like.metadata.cmyk or like.stacks[0].dtype.kind == "f")
    if needs_tiff and kind not in ("tiff", "npy"):
        return path.with_name(f"{path.name}.tif")
    return path.with_name(f"{path.name}.png") if kind == "jpeg" else path


def _key(path: Path) -> str:
    return str(path.parent.resolve() / path.name).casefold()  # Many file systems ignore case.


def batch(inputs: Sequence[Path], folder: Path | None) -> dict[Path, Path]:
    """Each input file's output, before `lossless`: in `folder`, or else beside the input."""
    outputs: dict[Path, Path] = {}
    for path in inputs:
        if not path.is_dir():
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
    # A file may be named twice, but a link to it is a file of its own.
    sources = {source.parent.resolve() / source.name: source for source in outputs}
    originals = {source.resolve() for source in outputs}
    owners: dict[str, Path] = {}
    for source in sources.values():
        output = lossless(outputs[source])
        if (other := owners.setdefault(_key(output), source)) != source:
            raise InputError(f"{other} and {source} would both be written to {output}")
        if folder and output.resolve() in originals:
            raise InputError(f"{output}: is an input; name another folder for the results")
    # On a second run, `*.png` also names the first run's results.
    maps = re.compile(rf"({'|'.join(MAP_MARKS.values())})\.\w+$")
    return {s: outputs[s] for s in sources.values() if maps.sub("", _key(s)) not in owners}
