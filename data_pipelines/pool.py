"""Training images, packed into arrays that stay on the device. A large set is swapped in parts."""

import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from data_pipelines.datasets import Example
from data_pipelines.errors import InputError

PART_BYTES = 2**30


class Pool(NamedTuple):
    """Images laid end to end. Rows of `sizes` that are zero stand for no image."""

    pixels: Any  # [pixels, 3], 8 or 16 bits at full scale
    offsets: Any  # [images]
    sizes: Any  # [images, 2]


@dataclasses.dataclass
class Survey:
    """The usable examples and their sizes, why the others are not, and a digest of the pixels."""

    examples: list[Example]
    sizes: list[tuple[int, int]]
    skipped: list[str]
    dtype: np.dtype
    digest: str


def _as_integers(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Deeper data rarely fills its type, so each such image is stretched to full scale."""
    if image.dtype == np.uint8:
        return image.astype(dtype) * dtype.type(np.iinfo(dtype).max // 255)
    image = image.astype(np.float64) - image.min()
    return np.rint(image * (np.iinfo(dtype).max / (image.max() or 1))).astype(dtype)


def survey(examples: Sequence[Example], min_side: int) -> Survey:
    """Reads every image once."""
    found, digest = Survey([], [], [], np.dtype(np.uint8), ""), hashlib.sha256()
    for example in tqdm(examples, "reading", leave=False, disable=None):
        try:
            image = example.clean()
            if min(image.shape[:2]) < min_side:
                raise InputError(f"{example.name}: smaller than a patch of {min_side} pixels")
            if image.dtype.kind == "f" and not np.isfinite(image).all():
                raise InputError(f"{example.name}: has NaN or infinite pixels")
        except InputError as error:
            found.skipped.append(str(error))
            continue
        found.examples.append(example)
        found.sizes.append(image.shape[:2])
        if image.dtype != np.uint8:
            found.dtype = np.dtype(np.uint16)
        digest.update(image.tobytes())
    found.digest = digest.hexdigest()
    return found


class Pools:
    """Serves a survey as `Pool`s of one shape, reading the next while one is in use.

    `place` moves a pool to the device. The part in use depends on the step alone, so a resumed
    run sees the same data.
    """

    def __init__(self, found: Survey, place: Callable[[Pool], Pool], pixels_a_step: int) -> None:
        self._found, self._place = found, place
        self._areas = np.prod(found.sizes, axis=1)
        total = int(self._areas.sum())
        count = min(-(-total * 3 * found.dtype.itemsize // PART_BYTES), len(self._areas))
        # Dealing the images out in turn gives each part some of every folder.
        self._parts = [np.arange(i, len(self._areas), count) for i in range(count)]
        # A part stays until its pixels have been drawn about four times each.
        self._steps_a_part = max(1, 4 * total // count // pixels_a_step)
        self._reader = concurrent.futures.ThreadPoolExecutor(1)
        self._loading: dict[int, concurrent.futures.Future[Pool]] = {}

    def at(self, step: int) -> Pool:
        """The pool for a training step."""
        turn = step // self._steps_a_part
        now, later = turn % len(self._parts), (turn + 1) % len(self._parts)
        self._loading = {
            part: self._loading.get(part) or self._reader.submit(self._pack, part)
            for part in dict.fromkeys([now, later])
        }
        return self._loading[now].result()

    def _pack(self, part: int) -> Pool:
        capacity = max(self._areas[indices].sum() for indices in self._parts)
        pixels = np.zeros((capacity, 3), self._found.dtype)
        offsets = np.zeros(len(self._parts[0]), np.int32)
        sizes, start = np.zeros((len(offsets), 2), np.int32), 0
        for row, index in enumerate(self._parts[part]):
            image = _as_integers(self._found.examples[index].clean(), pixels.dtype)
            offsets[row], sizes[row] = start, image.shape[:2]
            pixels[start : start + self._areas[index]] = image.reshape(-1, image.shape[-1])
            start += self._areas[index]
        return self._place(Pool(pixels, offsets, sizes))
