"""Cameras' raw files, through LibRaw. The sensor's mosaic is denoised, and written as a DNG."""

import contextlib
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
import tifffile
from PIL import ExifTags, Image

from data_pipelines.errors import InputError
from data_pipelines.files import exif
from data_pipelines.files.picture import Frames, Metadata, Picture
from data_pipelines.stack import Stack

_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}  # LibRaw's flip, as EXIF's code.
_SRGB_FROM_XYZ = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
)
_CFA, _D65 = 32803, 21
# A DNG's own tags for its crop, colour, exposure, profile and lens corrections.
_CARRIED = (
    *(50708, *range(50718, 50733), 50778, 50779, *range(50931, 50933), *range(50936, 50942)),
    *(50964, 50965, 50981, 50982, 51009, 51022),
)


def _exif(path: Path, raw: Any) -> bytes | None:
    """Most raw files are TIFFs. The others have their camera in a preview, if anywhere."""
    with contextlib.suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        if stored := exif.extract(path, tiff):
            return stored
    tags = Image.Exif()
    with contextlib.suppress(rawpy.LibRawError, OSError, TypeError):
        tags = Image.open(io.BytesIO(raw.extract_thumb().data)).getexif()
    shot, names = raw.other, ExifTags.Base
    known = {
        names.ISOSpeedRatings: int(shot.iso_speed),
        names.ExposureTime: shot.shutter_speed,
        names.FNumber: shot.aperture,
        names.FocalLength: shot.focal_length,
        names.DateTimeOriginal: shot.timestamp.strftime("%Y:%m:%d %H:%M:%S"),
        names.LensModel: raw.lens.model,
    }
    tags[ExifTags.IFD.Exif] = {k: v for k, v in known.items() if v} | tags.get_ifd(
        ExifTags.IFD.Exif
    )
    return tags.tobytes()


def _fractions(code: int, kind: str, values: Any) -> tuple[Any, ...]:
    pairs = [n for value in np.ravel(values) for n in (round(value * 10_000), 10_000)]
    return code, kind, len(pairs) // 2, pairs, True


def _dng_tags(path: Path, raw: Any) -> list[tuple[Any, ...]]:
    places = raw.raw_colors_visible[:2, :2].ravel()
    daylight = np.array(raw.daylight_whitebalance[:3])
    matrix = raw.rgb_xyz_matrix[:3]
    if not matrix.any():
        matrix = np.linalg.pinv(raw.color_matrix[:, :3]) @ _SRGB_FROM_XYZ / daylight[:, None]
    balance = np.array(raw.camera_whitebalance[:3])
    balance = balance if balance.all() else daylight
    white = min(raw.camera_white_level_per_channel or [raw.white_level]) or raw.white_level
    tags = [
        (33421, "H", 2, (2, 2), True),  # CFARepeatPatternDim
        (33422, "B", 4, bytes("RGB".index(chr(raw.color_desc[i])) for i in places), True),
        (50706, "B", 4, bytes([1, 4, 0, 0]), True),  # DNGVersion
        (50708, "s", 0, exif.camera(_exif(path, raw)) or "Unknown camera", True),
        (50713, "H", 2, (2, 2), True),  # BlackLevelRepeatDim
        (50714, "I", 4, [raw.black_level_per_channel[i] for i in places], True),
        (50717, "I", 1, white, True),
        _fractions(50721, "2i", matrix),  # ColorMatrix1
        _fractions(50728, "2I", balance[1] / balance),  # AsShotNeutral
        (50778, "H", 1, _D65, True),
    ]
    if path.suffix.lower() == ".dng":
        with tifffile.TiffFile(path) as tiff:
            first: Any = tiff.pages.first
            pages = [first, *(x for x in first.pages or () if x.photometric == _CFA)]
            carried = (x for page in pages for x in page.tags if x.code in _CARRIED)
            tags += [(x.code, x.dtype, x.count, x.value, True) for x in carried]
    return list({tag[0]: tag for tag in tags}.values())


def _write_dng(
    source: Path, raw: Any, metadata: Metadata, stacks: Sequence[Stack], path: Path, frames: Frames
) -> None:
    if stacks[0].dtype != np.uint16:
        raise InputError("a DNG holds the sensor's own integers; leave out --dtype, or name a .tif")
    (frame,) = frames[0]
    tags = [(274, "H", 1, metadata.orientation, True), *exif.text_tags(metadata.exif)]
    tags += _dng_tags(source, raw) + exif.placeholders(metadata.exif)
    tifffile.imwrite(
        path,
        frame[..., 0],
        photometric=_CFA,
        subfiletype=0,
        metadata=None,
        extratags=tags,
        software="cfm-jax",
    )
    exif.attach(path, metadata.exif)


def _develop(raw: Any, frame: np.ndarray | None = None) -> np.ndarray:
    """16-bit sRGB with the camera's white balance, in the sensor's orientation."""
    if frame is not None:
        raw.raw_image_visible[...] = np.rint(frame[..., 0]).clip(0, 65535)
    return raw.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16, user_flip=0)


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A sensor without a 2x2 mosaic of red, green and blue, such as X-Trans, is developed first."""
    with contextlib.ExitStack() as files:
        try:
            raw: Any = files.enter_context(rawpy.imread(io.BytesIO(path.read_bytes())))
            raw.unpack()
        except rawpy.LibRawError as error:
            raise InputError("is damaged, or is from a camera that LibRaw does not know") from error
        metadata = Metadata(exif=_exif(path, raw), orientation=_ORIENTATIONS[raw.sizes.flip])
        if np.shape(raw.raw_pattern) != (2, 2) or raw.color_desc != b"RGBG":
            rgb = _develop(raw)
            yield Picture(
                "", [Stack(rgb.shape, rgb.dtype, lambda _: rgb, rgb.shape[-1] == 3)], metadata
            )
            return
        mosaic = raw.raw_image_visible[..., None].copy()
        stack = Stack(mosaic.shape, mosaic.dtype, lambda _: mosaic, mosaic=True)
        rewrite = functools.partial(_write_dng, path, raw, metadata)
        yield Picture("dng", [stack], metadata, rewrite, functools.partial(_develop, raw))
