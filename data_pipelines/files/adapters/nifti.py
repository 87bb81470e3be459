"""NIfTI, through NiBabel."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from data_pipelines.files.adapters.scaling import Scaling
from data_pipelines.files.picture import Frames, Picture, gathered
from data_pipelines.stack import Stack, from_array


@contextlib.contextmanager
def read(path: Path, *_: object) -> Iterator[Picture]:
    """Slices are the first two axes. A fourth is time only if the header gives it such a unit."""
    image: Any = nibabel.load(path)
    stored = np.asanyarray(image.dataobj.get_unscaled()).T
    scaling = Scaling(stored.dtype, image.dataobj.slope, image.dataobj.inter)
    fourth = "T" if image.header.get_xyzt_units()[1] in ("sec", "msec", "usec") else "E"
    axes = f"Z{fourth}EEE"[: max(0, stored.ndim - 2)][::-1]

    def rewrite(stacks: Sequence[Stack], out: Path, frames: Frames) -> None:
        data = gathered(stacks[0], frames[0]).reshape(stored.shape)
        stays_integer = stored.dtype.kind != "f" and stacks[0].dtype == scaling.dtype
        data = scaling.undone(data, stored) if stays_integer else data
        new = type(image)(data.T, None, image.header, dtype=data.dtype)
        new.header.set_slope_inter(*(scaling.step, scaling.zero) if stays_integer else (1, 0))
        new.to_filename(out)

    yield Picture("nifti", [scaling.applied(from_array(stored, None)[0], axes)], rewrite=rewrite)
