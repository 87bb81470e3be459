"""Formats of one frame: PNG, JPEG, WebP and AVIF through libvips, and BMP, which it lacks."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import pyvips
from PIL import BmpImagePlugin

from data_pipelines.errors import InputError
from data_pipelines.files import png_chunks
from data_pipelines.files.picture import Metadata, Picture
from data_pipelines.stack import Stack, check_size, from_pillow

Error = pyvips.Error

_MM_AN_INCH = 25.4
_BLOBS = {"icc": "icc-profile-data", "exif": "exif-data", "xmp": "xmp-data", "iptc": "iptc-data"}
_SAVING: dict[str, dict[str, object]] = {
    "png": {"compression": 3, "filter": "up"},
    "jpeg": {"Q": 95, "subsample_mode": "off"},
    "webp": {"lossless": True, "exact": True, "effort": 1},
}

pyvips.cache_set_max(0)  # It would keep decoded images alive.
logging.getLogger("pyvips").addHandler(logging.NullHandler())  # Its failures are raised as well.


def _read_with_vips(path: Path) -> Picture:
    """Reads by content, so a JPEG named .png is fine. Pixels are decoded when first asked for."""
    data = path.read_bytes()
    try:
        image = pyvips.Image.new_from_buffer(data, "", fail_on="error", access="sequential")
    except pyvips.Error as error:
        raise InputError("not an image, or its header is damaged") from error
    fields = image.get_fields()
    kind = image.get("vips-loader").partition("load")[0].replace("uhdr", "jpeg")
    if kind not in (*_SAVING, "heif"):
        raise InputError(f"holds {kind.upper()} data, not what its name says")
    if image.get_n_pages() > 1 or (kind == "png" and png_chunks.is_animated(data)):
        raise InputError("is an animation; save its frames as a TIFF stack")
    cmyk = image.interpretation == "cmyk"
    stated = png_chunks.has_resolution(data) if kind == "png" else "resolution-unit" in fields
    metadata = Metadata(
        **{name: image.get(field) for name, field in _BLOBS.items() if field in fields},
        resolution=(image.xres * _MM_AN_INCH, image.yres * _MM_AN_INCH) if stated else None,
        orientation=image.get("orientation") if "orientation" in fields else 1,
        cmyk=cmyk,
        chunks=png_chunks.extract(data) if kind == "png" else b"",
    )
    # A palette's ICC profile is an RGB one, which a gray file could not keep.
    if kind == "png" and not metadata.icc and png_chunks.has_gray_palette(data):
        image = image[2:].copy(interpretation="b-w")
    shape = image.height, image.width, image.bands
    dtype = np.dtype(np.uint16 if image.format == "ushort" else np.uint8)

    @functools.cache
    def decode(_: int) -> np.ndarray:
        try:
            return image.numpy().reshape(shape)
        except pyvips.Error as error:
            raise InputError("is truncated or damaged") from error

    alpha = (image.bands - 1,) if image.hasalpha() else ()
    return Picture(
        kind, [Stack(shape, dtype, decode, image.bands > 2 and not cmyk, alpha)], metadata
    )


def _read_bmp(path: Path) -> Picture:
    with BmpImagePlugin.BmpImageFile(path) as image:
        check_size(image.height, image.width)
        dots = image.info.get("dpi", (0, 0))
        metadata = Metadata(resolution=dots if all(dots) else None)
        return Picture("bmp", [from_pillow(image)[0]], metadata)


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """Any of these formats."""
    yield _read_bmp(path) if path.suffix.lower() == ".bmp" else _read_with_vips(path)


def narrowing(kind: str, stack: Stack, metadata: Metadata) -> tuple[float, np.dtype]:
    """The factor and the type that fit a stack's values into a format, or an error."""
    samples = stack.shape[-1] - len(stack.alpha)
    if len(stack) > 1 or not (samples in (1, 3) or (metadata.cmyk and kind == "jpeg")):
        raise InputError(f"{kind.upper()} cannot hold these planes or channels; name a .tif")
    dtype = np.dtype("u2" if kind == "png" and stack.dtype != np.uint8 else "u1")
    if stack.dtype.kind == "u" and stack.dtype.itemsize <= 2:
        return np.iinfo(dtype).max / np.iinfo(stack.dtype).max, dtype
    # Noise may stray outside 0..1, but NaN has no integer to become.
    if stack.dtype.kind == "f" and (abs(stack.read(0) - 0.5) < 2).all():
        return np.iinfo(dtype).max, dtype
    raise InputError(f"{kind.upper()} cannot hold these {stack.dtype} values; name a .tif")


def write(path: Path, kind: str, frame: np.ndarray, stack: Stack, metadata: Metadata) -> None:
    """Writes a new frame of `stack`. Only JPEG is lossy, and only it drops alpha."""
    factor, dtype = narrowing(kind, stack, metadata)
    if metadata.premultiplied and stack.alpha:
        opacity = frame[..., stack.alpha[:1]] * np.float32(factor / np.iinfo(dtype).max)
        frame = frame.astype(np.float32)
        frame[..., : stack.alpha[0]] /= np.where(opacity > 0, opacity, 1)
    if frame.dtype != dtype:
        frame = np.rint(frame * np.float32(factor)).clip(0, np.iinfo(dtype).max).astype(dtype)
    if kind == "jpeg":
        frame = np.delete(frame, stack.alpha, -1)
    dots = metadata.resolution
    if kind == "bmp":
        frame = metadata.upright(frame[..., [0, 0, 0, 1]] if frame.shape[-1] == 2 else frame)
        frame = np.ascontiguousarray(frame[..., 0] if frame.shape[-1] == 1 else frame)
        per_metre = round(dots[0] * 1000 / _MM_AN_INCH) if dots else None
        path.write_bytes(imagecodecs.bmp_encode(frame, ppm=per_metre))
        return
    spaces = ("b-w", "srgb") if dtype == np.uint8 else ("grey16", "rgb16")
    space = "cmyk" if metadata.cmyk else spaces[frame.shape[-1] > 2]
    image = pyvips.Image.new_from_array(frame, interpretation=space).copy()
    for name, field in _BLOBS.items():
        if (blob := getattr(metadata, name)) and (kind, name) != ("png", "xmp"):
            image.set_type(pyvips.GValue.blob_type, field, blob)
    image.set_type(pyvips.GValue.gint_type, "orientation", metadata.orientation)
    across, down = dots or (72, 72)
    image = image.copy(xres=across / _MM_AN_INCH, yres=down / _MM_AN_INCH)
    options = _SAVING[kind]
    if not (dots or metadata.exif or metadata.orientation > 1):  # libvips would make EXIF up.
        options = options | {"keep": pyvips.ForeignKeep.ALL & ~pyvips.ForeignKeep.EXIF}
    data = image.write_to_buffer(f".{kind}", **options)
    if kind == "png":
        data = png_chunks.insert(data, metadata.chunks, metadata.xmp, resolution=bool(dots))
    elif kind == "jpeg" and not dots and data[6:11] == b"JFIF\0":  # No unit, and square pixels.
        data = data[:13] + bytes([0, 0, 1, 0, 1]) + data[18:]
    path.write_bytes(data)
