"""Writes TIFF files a frame at a time: new ones, and ones in the layout of an open file."""

import math
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from data_pipelines.files import exif, ome
from data_pipelines.files.picture import Frames, Metadata
from data_pipelines.stack import Stack, is_gray_palette

_LOSSLESS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA"}
# Besides text: orientation, XMP, IPTC, Photoshop's resources, GeoTIFF's, and ImageJ's. Other tags
# may point into the old file.
_CARRIED = {274, 700, 33723, 34377, 33550, 33922, 34264, 34735, 34736, 50838, 50839}
_DESCRIPTION, _SOFTWARE, _COLORMAP = 270, 305, 320
PHOTOSHOP = b"Photoshop 3.0\0"
_CLASSIC_BYTES = 2**32


def to_or_from_black_at_zero(pixels: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Inverts unsigned pixels where a page stores white as zero."""
    return (
        ~pixels
        if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u"
        else pixels
    )


def packed_full_scale(page: tifffile.TiffPage) -> int | None:
    """The greatest value, if samples have a number of bits such as 4 or 12 that no type has."""
    bits = page.bitspersample
    is_packed = isinstance(bits, int) and bits != 8 * np.dtype(page.dtype).itemsize
    return 2**bits - 1 if is_packed and np.dtype(page.dtype).kind == "u" else None


def palette_of(page: tifffile.TiffPage) -> np.ndarray | None:
    """The 8-bit gray or RGB value of each index, or None if the pixels are intensities already.

    A microscope's lookup table only tints intensities, while a palette's order means nothing.
    """
    if page.photometric != PHOTOMETRIC.PALETTE or page.parent.is_imagej or page.parent.is_ome:
        return None
    table = np.asarray(page.colormap, int).T
    if (np.diff(table, axis=0) >= 0).all():
        return None
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return table[:, :1] if is_gray_palette(table) else table


def _is_large(stacks: Sequence[Stack], *, compressed: bool = True) -> bool:
    """Whether classic TIFF may not hold them. Compression can expand noise."""
    size = sum(math.prod(s.shape) * s.dtype.itemsize for s in stacks)
    return size * (2 if compressed else 1.03) > _CLASSIC_BYTES


def _write_series(
    writer: tifffile.TiffWriter, stack: Stack, frames: Iterable[np.ndarray], **options: Any
) -> None:
    *leading, height, width, samples = stack.shape
    planar = samples > 1 and options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE
    page = (samples, height, width) if planar else (height, width, samples)[: 2 + (samples > 1)]
    if samples == 1:
        options["planarconfig"] = None
    pages = ((np.moveaxis(x, -1, 0) if planar else x).reshape(page) for x in frames)
    writer.write(
        map(np.ascontiguousarray, pages), shape=(*leading, *page), dtype=stack.dtype, **options
    )


def _fits_ome(stack: Stack) -> bool:
    return set(stack.axes) <= set("TZC") and stack.dtype.itemsize <= 4


def _shape_fields(stack: Stack) -> dict[str, Any] | None:
    axes = stack.axes + "YX" + "S" * (stack.shape[-1] > 1)
    return {"axes": axes} if stack.axes else None


def _ome_fields(stack: Stack) -> dict[str, Any]:
    assert stack.labels
    steps, names = stack.labels.steps, stack.labels.channels
    fields: dict[str, Any] = {name: steps[x] for x, name in ome.STEP_NAMES.items() if steps.get(x)}
    if len(names) == (stack.shape[stack.axes.index("C")] if "C" in stack.axes else 1):
        fields["Channel"] = {"Name": list(names)}
    return fields | {"Name": stack.labels.name or "Image"} | (_shape_fields(stack) or {})


def write(path: Path, stacks: Sequence[Stack], frames: Frames, metadata: Metadata) -> None:
    """Writes a series for each stack, from another format or from no file."""
    tags = [(274, "H", 1, metadata.orientation, False), *exif.text_tags(metadata.exif)]
    tags += [(700, "B", len(metadata.xmp), metadata.xmp, True)] if metadata.xmp else []
    if resources := (metadata.iptc or b"").partition(PHOTOSHOP)[2]:  # A JPEG keeps IPTC in these.
        tags.append((34377, "B", len(resources), resources, True))
    is_ome = all(stack.labels and _fits_ome(stack) for stack in stacks)
    alpha = 1 if metadata.premultiplied else 2
    with tifffile.TiffWriter(path, bigtiff=_is_large(stacks), ome=is_ome) as writer:
        for stack, new in zip(stacks, frames, strict=True):
            kind, used = ("separated", 4) if metadata.cmyk else ("minisblack", 1)
            kind, used = ("rgb", 3) if stack.colour else (kind, used)
            _write_series(
                writer,
                stack,
                new,
                photometric=kind,
                planarconfig="contig",
                extrasamples=[alpha * (i in stack.alpha) for i in range(used, stack.shape[-1])]
                or None,
                iccprofile=metadata.icc,
                resolution=metadata.resolution,
                metadata=_ome_fields(stack) if is_ome else _shape_fields(stack),
                extratags=tags + exif.placeholders(metadata.exif),
            )
    exif.attach(path, metadata.exif)


def _description(series: tifffile.TiffPageSeries) -> bytes | None:
    page = series.keyframe
    if series.kind != "shaped" and page.shaped_description:
        return None
    return page.tags[_DESCRIPTION].astuple()[3] if _DESCRIPTION in page.tags else None


def _number_lookup_table(path: Path) -> None:
    """ImageJ tints gray pages by a ColorMap, which tifffile writes only under another number."""
    with tifffile.TiffFile(path) as tiff, path.open("rb+") as file:
        if tag := tiff.pages.first.tags.get(_COLORMAP - 1):
            file.seek(tag.offset)
            file.write(struct.pack(f"{tiff.byteorder}H", _COLORMAP))


def rewrite(
    series: Sequence[tifffile.TiffPageSeries],
    metadata: Metadata,
    xml: str | None,
    stacks: Sequence[Stack],
    path: Path,
    frames: Frames,
) -> None:
    """Writes new frames with the axes, tags and lossless compression of the open `series`."""
    tiff = series[0].keyframe.parent
    # Past 4 GiB, ImageJ's own layout is a classic TIFF with only the first page's header.
    compressed = any(x.keyframe.compression != COMPRESSION.NONE for x in series)
    large = _is_large(stacks, compressed=compressed)
    outgrown = large and tiff.is_imagej and not (compressed or tiff.is_bigtiff or xml)
    headless = len(series) == 1 and (series[0].is_truncated or outgrown)
    big = tiff.is_bigtiff or (large and not headless)
    with tifffile.TiffWriter(path, bigtiff=big, byteorder=tiff.byteorder, ome=False) as writer:
        for old, stack, new in zip(series, stacks, frames, strict=True):
            page = old.keyframe
            expanded = palette_of(page) is not None
            indexed = page.photometric == PHOTOMETRIC.PALETTE
            floated = stack.dtype.kind != np.dtype(page.dtype).kind
            plain = expanded or (floated and page.photometric != PHOTOMETRIC.SEPARATED)
            kind = "minisblack" if plain else page.photometric
            is_rgb = stack.colour or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
            lossless = getattr(page.compression, "name", "") in _LOSSLESS
            tags = [
                tag.astuple()
                for tag in page.tags
                if tag.code in _CARRIED
                or (tag.dtype == 2 and tag.count and tag.code not in (_DESCRIPTION, _SOFTWARE))
            ]
            tags += [tag.astuple() for tag in (page.tags.getall(_DESCRIPTION) or [])[1:]]
            if _COLORMAP in page.tags and not indexed and old is series[0]:
                tags.append((_COLORMAP - 1, *page.tags[_COLORMAP].astuple()[1:]))
            description = None if expanded or xml else _description(old)
            if xml and old is series[0]:
                description = ome.in_page_order(xml, stacks).encode()
            extras = [x if x in tuple(tifffile.EXTRASAMPLE) else 2 for x in page.extrasamples]
            has_resolution = "XResolution" in page.tags and all(page.resolution)
            _write_series(
                writer,
                stack,
                (to_or_from_black_at_zero(frame, page) for frame in new),
                photometric="rgb" if is_rgb else kind,
                planarconfig=page.planarconfig,
                extrasamples=None if expanded else extras or None,
                colormap=page.colormap if indexed and not plain else None,
                compression=page.compression if lossless else COMPRESSION.ADOBE_DEFLATE,
                predictor=lossless and page.predictor > 1,
                iccprofile=page.iccprofile,
                resolution=[page.tags.valueof(c, 1) for c in (282, 283)]
                if has_resolution
                else None,
                resolutionunit=page.resolutionunit if has_resolution else None,
                description=description,
                software=page.software.encode() or False,
                metadata=None,
                extratags=tags + exif.placeholders(metadata.exif if old is series[0] else None),
                truncate=headless,
            )
    _number_lookup_table(path)
    exif.attach(path, metadata.exif)
