"""EXIF in and out of TIFF files, where it lives in directories that tifffile does not write."""

import struct
from pathlib import Path
from typing import Any

import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_TEXTS = (271, 272, 306, 315, 33432)  # Make, Model, DateTime, Artist and Copyright.


def _directories(exif: Image.Exif) -> dict[int, dict[int, Any]]:
    """Without the pointer to the interoperability directory, which would dangle."""
    return {
        int(code): {k: v for k, v in exif.get_ifd(code).items() if k != ExifTags.IFD.Interop}
        for code in _DIRECTORIES
        if code in exif
    }


def _parse(blob: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    exif.load(blob or b"")
    return exif


def extract(path: Path, tiff: tifffile.TiffFile) -> bytes | None:
    """The first page's EXIF, as other formats store it."""
    page, stored, kept = tiff.pages.first, Image.Exif(), Image.Exif()
    if not any(code in page.tags for code in (*_DIRECTORIES, *_TEXTS)):
        return None
    stored.endian, stored.bigtiff = tiff.byteorder, tiff.is_bigtiff
    with path.open("rb") as file:
        stored.load_from_fp(file, page.offset)
        kept.update({code: stored[code] for code in _TEXTS if code in stored})
        kept.update(_directories(stored))
    return kept.tobytes()


def text_tags(blob: bytes | None) -> list[tuple[Any, ...]]:
    """The camera, date and credits, as tifffile's extra tags."""
    exif = _parse(blob)
    return [
        (c, "s", 0, str(exif[c]).encode("latin-1", "replace"), True) for c in _TEXTS if c in exif
    ]


def placeholders(blob: bytes | None) -> list[tuple[Any, ...]]:
    """Extra tags for `attach` to turn into pointers. A code one lower sorts into the same place."""
    return [(code - 1, "I", 1, 0, True) for code in _directories(_parse(blob))]


def attach(path: Path, blob: bytes | None) -> None:
    """Appends the directories to a TIFF that was written with `placeholders`."""
    for code, tags in _directories(_parse(blob)).items():
        with tifffile.TiffFile(path) as tiff, path.open("rb+") as file:
            header = file.read(16 if tiff.is_bigtiff else 8)
            directory = TiffImagePlugin.ImageFileDirectory_v2(header, group=code)
            directory.update(tags)
            file.write(bytes(file.seek(0, 2) % 2))
            start = file.tell()
            file.write(directory.tobytes(start))
            file.seek(tiff.pages.first.tags[code - 1].offset)
            layout, kind = ("HHQQ", 16) if tiff.is_bigtiff else ("HHII", 4)
            file.write(struct.pack(tiff.byteorder + layout, code, kind, 1, start))
