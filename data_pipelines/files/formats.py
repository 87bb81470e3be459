"""The table of file formats. Importing this module imports none of their libraries."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.errors import FileError, missing_extra


class Format(NamedTuple):
    """A kind of file.

    Attributes:
        module: Has `read(path, channel_axis, colour)`, a context manager that gives a `Picture`.
        extra: The extra of this package that installs the module's library.
        result: What is added to a result's name, if this format is lossy or is only read.
        from_others: Whether a picture from another format can be written in it.
    """

    name: str
    suffixes: tuple[str, ...]
    module: str
    extra: str = ""
    result: str = ""
    from_others: bool = False

    def library(self) -> Any:
        """The adapter's module."""
        with missing_extra(self.extra, f"reading {self.name.upper()}"):
            return importlib.import_module(f"{__package__}.{self.module}")


_RAW = "3fr arw cr2 cr3 crw dcr erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
TABLE = (
    Format("png", (".png",), "photo", from_others=True),
    Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), "photo", result=".png", from_others=True),
    Format("webp", (".webp",), "photo", from_others=True),
    Format("bmp", (".bmp",), "photo", from_others=True),
    Format("avif", (".avif",), "photo", result=".png"),
    Format("tiff", (".tif", ".tiff", ".btf"), "tiff_reading", from_others=True),
    Format("npy", (".npy",), "adapters.npy", from_others=True),
    Format("heic", (".heic", ".heif", ".hif"), "adapters.heic", "photo", ".png"),
    Format("dng", (".dng",), "adapters.raw", "photo"),
    Format("raw", tuple(f".{x}" for x in _RAW.split()), "adapters.raw", "photo", ".dng"),
    Format("czi", (".czi",), "adapters.czi", "microscopy", ".ome.tif"),
    Format("nd2", (".nd2",), "adapters.nd2", "microscopy", ".ome.tif"),
    Format("lif", (".lif",), "adapters.lif", "microscopy", ".ome.tif"),
    Format("zarr", (".zarr",), "adapters.ome_zarr", "zarr"),
    Format("fits", (".fits", ".fit", ".fts", ".fits.gz", ".fits.fz"), "adapters.fits", "fits"),
    Format("mrc", (".mrc", ".mrcs", ".map", ".rec"), "adapters.mrc", "volumes"),
    Format("nifti", (".nii", ".nii.gz"), "adapters.nifti", "volumes"),
)
FORMATS = {suffix: kind for kind in TABLE for suffix in kind.suffixes}


def suffix_of(path: Path) -> str:
    """The end of a name that says its format, in lower case, such as ".nii.gz"; or ""."""
    endings = ("".join(path.suffixes[-count:]).lower() for count in (2, 1))
    return next((ending for ending in endings if ending in FORMATS), "")


def format_of(path: Path) -> Format:
    """The format that a name stands for."""
    if not (suffix := suffix_of(path)):
        examples = " ".join(kind.suffixes[0] for kind in TABLE if kind.name != "raw")
        raise FileError(f"{path}: the name must end in one of {examples}, or as a raw file's does")
    return FORMATS[suffix]


def name_of(path: Path) -> str:
    """The name of that format, or "" if there is none."""
    return FORMATS[suffix].name if (suffix := suffix_of(path)) else ""
