"""FITS, through Astropy. Every HDU and card is kept, and integers keep their scaling."""

import contextlib
import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from astropy.io import fits

from data_pipelines.errors import InputError
from data_pipelines.files.adapters.scaling import Scaling
from data_pipelines.files.picture import Frames, Picture, gathered
from data_pipelines.stack import Stack, from_array

# Extensions that describe a science image's errors and flags, and so must stay as they are.
_NOT_PICTURES = re.compile(
    r"(ERR(OR)?|(I|INV)?VAR(IANCE)?|UNCERT[A-Z]*|SIGMA|STDDEV|RMS|NOISE|STAT"
    r"|WEIGHT|WHT|MASK|FLAG|DQ|QUAL(ITY)?|BPM|BADPIX|CON|CTX)(S|MAP)?"
)


def _open(path: Path) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "File may have been truncated")
        return fits.open(path, lazy_load_hdus=False, do_not_scale_image_data=True, uint=False)


def _is_picture(hdu: Any) -> bool:
    named = re.findall("[A-Z]+", hdu.name.upper())
    return (
        hdu.is_image
        and len(hdu.shape) > 1
        and 0 not in hdu.shape
        and not any(map(_NOT_PICTURES.fullmatch, named))
    )


def _scaling(hdu: Any) -> Scaling:
    header = hdu.header
    return Scaling(
        hdu.data.dtype, header.get("BSCALE", 1), header.get("BZERO", 0), header.get("BLANK")
    )


def _stack(hdu: Any) -> Stack:
    """An axis with a named kind other than time, such as wavelength, counts as channels do."""
    kinds = [str(hdu.header.get(f"CTYPE{n}", "")).strip() for n in range(len(hdu.shape), 2, -1)]
    axes = "".join(
        "T" if kind.startswith(("TIME", "UTC")) else "E" if kind else "Q" for kind in kinds
    )
    axes = "C" if axes == "Q" and hdu.shape[0] <= 4 else axes
    return _scaling(hdu).applied(
        from_array(hdu.data, None)[0], axes, mosaic="BAYERPAT" in hdu.header
    )


def _rewrite(source: Path, stacks: Sequence[Stack], path: Path, frames: Frames) -> None:
    with _open(source) as hdus:
        for hdu, stack, new in zip(filter(_is_picture, hdus), stacks, frames, strict=True):
            scaling, header = _scaling(hdu), hdu.header.copy()
            data = gathered(stack, new).reshape(hdu.shape)
            stays_integer = scaling.stored.kind != "f" and stack.dtype == scaling.dtype
            hdu.header.remove("BLANK", ignore_missing=True)
            hdu.data = scaling.undone(data, hdu.data) if stays_integer else data
            for name in ("BSCALE", "BZERO", "BLANK"):  # Astropy drops some as the data changes.
                hdu.header.remove(name, ignore_missing=True)
                if stays_integer and name in header:
                    hdu.header.insert(header.index(name), header.cards[name])
            hdu.header.add_history("Denoised by cfm-jax")
        hdus.writeto(path, "silentfix+ignore", checksum="CHECKSUM" in hdus[0].header or "remove")


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """A stack for each image HDU, in physical values."""
    with _open(path) as hdus:
        if not (pictures := list(filter(_is_picture, hdus))):
            raise InputError("holds no image, only tables or spectra")
        yield Picture(
            "fits", list(map(_stack, pictures)), rewrite=functools.partial(_rewrite, path)
        )
