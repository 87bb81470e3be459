"""HEIC, through pillow-heif."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pillow_heif

from data_pipelines.files import png_chunks
from data_pipelines.files.picture import Metadata, Picture
from data_pipelines.stack import Stack, check_size


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """The primary image, upright. Ten and twelve bits are scaled to sixteen."""
    file = pillow_heif.open_heif(path.read_bytes(), convert_hdr_to_8bit=False)
    check_size(*file.size[::-1])
    pillow_heif.set_orientation(file.info)  # The decoder turns the pixels, so the tags must not.
    pixels, info = np.atleast_3d(np.array(file)), file.info
    chunks = b""
    if not info.get("icc_profile") and (nclx := info.get("nclx_profile")):
        chunks = png_chunks.colour_code(nclx["color_primaries"], nclx["transfer_characteristics"])
    samples = pixels.shape[-1]
    stack = Stack(
        pixels.shape, pixels.dtype, lambda _: pixels, samples > 2, (samples - 1,) * file.has_alpha
    )
    metadata = Metadata(
        info.get("icc_profile"),
        info.get("exif"),
        info.get("xmp"),
        chunks=chunks,
        premultiplied=file.premultiplied_alpha,
    )
    yield Picture("heic", [stack], metadata)
