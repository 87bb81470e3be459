"""EXIF in and out of TIFF files, where it lives in directories that tifffile does not write."""

import contextlib
import struct
from pathlib import Path
from typing import Any

import tifffile
from PIL import ExifTags, Image, TiffImagePlugin

_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_CAPTION = 270
_TEXTS = (271, 272, 306, 315, 33432)  # Make, Model, DateTime, Artist and Copyright.


def _as_stored(value: Any) -> Any:
    """Pillow reads text as Latin-1, but would write it as ASCII."""
    return (
        value.encode("latin-1", "replace")
        if isinstance(value, str) and not value.isascii()
        else value
    )


def _directories(exif: Image.Exif) -> dict[int, dict[int, Any]]:
    """Without tags of a type that the standard forbids, or a pointer that would dangle."""
    directories: dict[int, dict[int, Any]] = {}
    for code in filter(exif.__contains__, _DIRECTORIES):
        for tag, value in exif.get_ifd(code).items():
            with contextlib.suppress(struct.error, TypeError, ValueError, AttributeError):
                trial = TiffImagePlugin.ImageFileDirectory_v2(group=code)
                trial[tag] = _as_stored(value)
                if trial.tobytes() and tag != ExifTags.IFD.Interop:
                    directories.setdefault(int(code), {})[tag] = _as_stored(value)
    return directories


def _parse(blob: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    try:
        exif.load(blob or b"")
    except (SyntaxError, struct.error):  # Not EXIF at all.
        return Image.Exif()
    return exif


def extract(path: Path, tiff: tifffile.TiffFile) -> bytes | None:
    """The first page's EXIF, as other formats store it."""
    page, stored, kept = tiff.pages.first, Image.Exif(), Image.Exif()
    describes_layout = page.is_ome or page.is_imagej or page.is_shaped
    texts = [
        code for code in (*_TEXTS, *([] if describes_layout else [_CAPTION])) if code in page.tags
    ]
    if not texts and not any(code in page.tags for code in _DIRECTORIES):
        return None
    stored.endian, stored.bigtiff = tiff.byteorder, tiff.is_bigtiff
    with path.open("rb") as file:
        stored.load_from_fp(file, page.offset)
        kept.update({code: _as_stored(stored[code]) for code in texts if code in stored})
        kept.update(_directories(stored))
    return kept.tobytes()


def text_tags(blob: bytes | None) -> list[tuple[Any, ...]]:
    """The caption, camera, date and credits, as tifffile's extra tags."""
    exif = _parse(blob)
    texts = {code: exif.get(code) for code in (_CAPTION, *_TEXTS)}
    return [
        (code, "s", 0, _as_stored(text), True)
        for code, text in texts.items()
        if isinstance(text, str)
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


def camera(blob: bytes | None) -> str:
    """The camera's model, or "" if it is not given."""
    return str(_parse(blob).get(ExifTags.Base.Model, ""))
