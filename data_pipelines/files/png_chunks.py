"""The chunks of a PNG that libvips drops or garbles: its colour space, and its text."""

import struct
import zlib
from collections.abc import Iterator

from data_pipelines.stack import is_gray_palette

_CARRIED = {b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"tEXt", b"zTXt", b"iTXt"}
_XMP = b"XML:com.adobe.xmp\0"
_SIGNATURE_BYTES, _HEADER_END = 8, 33
_COLOUR_TYPE, _INDEXED = 25, 3  # Where the header has the colour type, and its value for a palette.


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = _SIGNATURE_BYTES
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, memoryview(data)[start : start + length + 12]
        start += length + 12


def is_animated(data: bytes) -> bool:
    """Whether this is an APNG, of which libvips would read the first frame alone."""
    return any(kind == b"acTL" for kind, _ in _chunks(data))


def has_gray_palette(data: bytes) -> bool:
    """Whether pixels are indices into a palette of grays, which libvips expands to RGB."""
    palettes = (chunk[8:-4] for kind, chunk in _chunks(data) if kind == b"PLTE")
    return data[_COLOUR_TYPE] == _INDEXED and is_gray_palette(next(palettes))


def extract(data: bytes) -> bytes:
    """Those chunks as they are stored, but for XMP, which other formats share."""
    return b"".join(
        chunk
        for kind, chunk in _chunks(data)
        if kind in _CARRIED and chunk[8:][: len(_XMP)] != _XMP
    )


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(
        f">I4s{len(content)}sI", len(content), kind, content, zlib.crc32(kind + content)
    )


def colour_code(primaries: int, transfer: int) -> bytes:
    """A chunk that names a colour space by its numbers in ITU-T H.273, where 2 is unspecified."""
    return (
        b"" if 2 in (primaries, transfer) else _chunk(b"cICP", bytes([primaries, transfer, 0, 1]))
    )


def has_resolution(data: bytes) -> bool:
    """Whether the file states one. libvips makes one up."""
    return any(kind == b"pHYs" for kind, _ in _chunks(data))


def insert(data: bytes, chunks: bytes, xmp: bytes | None, *, resolution: bool) -> bytes:
    """A PNG with `chunks` and `xmp` after its header, and with or without its resolution."""
    chunks += _chunk(b"iTXt", _XMP + bytes(4) + xmp) if xmp else b""
    _, *rest = (chunk for kind, chunk in _chunks(data) if resolution or kind != b"pHYs")
    return b"".join([data[:_HEADER_END], chunks, *rest])
