"""Opens TIFF files, ImageJ hyperstacks and OME-TIFF included, a frame at a time."""

import contextlib
import functools
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from data_pipelines.errors import InputError
from data_pipelines.files import exif, ome, tiff_writing
from data_pipelines.files.picture import Metadata, Picture
from data_pipelines.stack import Labels, Stack

_INCOMPLETE = "lacks some planes: the acquisition stopped early"
_UNITS_AN_INCH = {2: 1.0, 3: 2.54}


# tifffile logs damage and goes on with the pages that it has. `_check_whole` looks for it instead.
tifffile.logger().addHandler(logging.NullHandler())
tifffile.logger().propagate = False


def _check_whole(tiff: tifffile.TiffFile) -> None:
    """A whole file's chain of pages ends in a zero, and holds the planes that it describes."""
    file, end = tiff.filehandle, tiff.pages.next_page_offset
    with file.lock:
        file.seek(end or 0)
        closed = file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    planes = sum(series.size // series.keyframe.size for series in tiff.series)
    described = (tiff.imagej_metadata or {}).get("images", 0)
    if len(tiff.pages) == 1 and (shaped := tiff.shaped_metadata):
        described = math.prod(shaped[0].get("shape", ())) // tiff.pages.first.size
    if not closed or planes * tiff.pages.first.samplesperpixel < described:
        raise InputError("is truncated or damaged: some of its pages are missing")


def _stack(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, labels: Labels | None
) -> Stack:
    page: Any = series.keyframe
    file, lock = tiff.filehandle, tiff.filehandle.lock
    separate, depth, height, width, together = page.shaped
    colour = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    )
    plain = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE
    if not colour and page.photometric not in (*plain, PHOTOMETRIC.SEPARATED):
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"its pixels are {name}; convert them to RGB or gray")
    if depth > 1:
        raise InputError("is a tiled volume; save it with a page for each plane")
    if any(frame is None for frame in series):
        raise InputError(_INCOMPLETE)
    palette = tiff_writing.palette_of(page)

    def read(index: int) -> np.ndarray:
        if series.dataoffset is not None:  # A large ImageJ stack has only one page's header.
            with lock:
                file.seek(series.dataoffset + index * page.nbytes)
                pixels = file.read_array(tiff.byteorder + page.dtype.char, page.size)
        else:
            with lock:
                stored: Any = series[index]
            if (
                max(np.add(stored.dataoffsets, stored.databytecounts))
                > stored.parent.filehandle.size
            ):
                raise InputError("is truncated")
            with contextlib.ExitStack() as opened:
                if stored.parent is not tiff:  # A set's other files are opened a plane at a time.
                    opened.enter_context(lock)
                    stored.parent.filehandle.open()
                    opened.callback(stored.parent.filehandle.close)
                pixels = stored.asarray(lock=lock)
        pixels = np.moveaxis(pixels.reshape(separate, height, width, together), 0, -1)
        pixels = pixels.reshape(height, width, -1)
        if palette is not None:
            return palette[pixels[..., 0].astype(np.intp)]
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        elif (full := tiff_writing.packed_full_scale(page)) is not None:
            pixels = np.rint(pixels * (np.iinfo(pixels.dtype).max / full)).astype(pixels.dtype)
        return tiff_writing.to_or_from_black_at_zero(pixels, page)

    count, leading = series.size // page.size, series.shape
    while leading and math.prod(leading) > count:
        leading = leading[:-1]
    leading = leading if math.prod(leading) == count else (count,)
    axes, samples, dtype = series.axes[: len(leading)], separate * together, np.dtype(page.dtype)
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    extras = enumerate(page.extrasamples, samples - len(page.extrasamples))
    alpha = tuple(i for i, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED)
    if palette is not None:
        samples, dtype, colour, alpha = palette.shape[1], palette.dtype, palette.shape[1] == 3, ()
    axes = axes.replace("I", "Q")  # A run of pages, with nothing said of them.
    return Stack(
        (*leading, height, width, samples), dtype, read, colour, alpha, axes, labels=labels
    )


def _iptc(page: tifffile.TiffPage) -> bytes | None:
    """As a JPEG holds it: among Photoshop's resources."""
    resources, record = (
        page.tags[x].astuple()[3] if x in page.tags else b"" for x in (34377, 33723)
    )
    if record and b"8BIM\4\4" not in resources:
        resources += b"8BIM\4\4\0\0" + len(record).to_bytes(4) + record + bytes(len(record) % 2)
    return tiff_writing.PHOTOSHOP + resources if 0 < len(resources) < 65_000 else None


def _metadata(path: Path, tiff: tifffile.TiffFile) -> Metadata:
    page = tiff.pages.first
    unit = _UNITS_AN_INCH.get(page.resolutionunit) if "XResolution" in page.tags else None
    across, down = page.resolution
    return Metadata(
        icc=page.iccprofile,
        exif=exif.extract(path, tiff),
        xmp=page.tags["XMP"].astuple()[3] if "XMP" in page.tags else None,
        iptc=_iptc(page),
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        resolution=(across * unit, down * unit) if unit and across and down else None,
        orientation=int(page.tags.valueof("Orientation", 1)),
        cmyk=page.photometric == PHOTOMETRIC.SEPARATED,
    )


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each series. Thumbnails and a pyramid's smaller levels are left out."""
    with contextlib.ExitStack() as files:

        def open_tiff(**flags: Any) -> tifffile.TiffFile:
            # Only this private flag stops an OME-TIFF from making tifffile open other files.
            tiff = tifffile.TiffFile(path, _multifile=len(members) > 1, is_mmstack=False, **flags)
            tiff.filehandle.set_lock(True)
            return files.enter_context(tiff)

        members: list[Path] = []
        tiff, xml = open_tiff(), None
        if tiff.is_ome:
            xml, members = ome.resolved(path, tiff.pages.first.description)
            tiff = open_tiff(omexml=xml)
            if [s.kind for s in tiff.series] != ["ome"] * len(ome.labels_of(xml)):
                raise InputError(_INCOMPLETE)
        # A stack that was written a page at a time must still be scaled as one.
        if len(tiff.series) > 1 and all(s.kind == "shaped" and len(s) == 1 for s in tiff.series):
            tiff = open_tiff(is_shaped=False)
        _check_whole(tiff)
        series = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series
        labels = ome.labels_of(xml) if xml else []
        stacks = [_stack(tiff, s, labels[i] if labels else None) for i, s in enumerate(series)]
        metadata = _metadata(path, tiff)
        rewrite = functools.partial(tiff_writing.rewrite, series, metadata, xml)
        yield Picture("tiff", stacks, metadata, rewrite, files=members)
