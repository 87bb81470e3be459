"""Training images, packed into arrays that stay on the device. A large set is swapped in parts."""

import concurrent.futures
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from data_pipelines.datasets.example import Example, Kind
from data_pipelines.errors import InputError
from data_pipelines.parallel import map_ahead

PART_BYTES = 2**31 - 1
# Small pools are padded to this one shape, so that they share what is compiled for it.
_FEWEST_PIXELS, _FEWEST_ROWS = 2**23, 64


class Pool(NamedTuple):
    """Images laid end to end, each noisy twin after its clean image. Unused rows have size zero."""

    pixels: Any  # [pixels, 3], 8 or 16 bits at full scale
    offsets: Any  # [images]
    sizes: Any  # [images, 2]
    kinds: Any  # [images], each a `Kind`


@dataclasses.dataclass(frozen=True)
class Usable:
    """An example that has been read once. Equal `checksum`s mean equal clean pixels."""

    example: Example
    size: tuple[int, ...]
    dtype: np.dtype
    checksum: bytes

    @property
    def pixels(self) -> int:
        """The room that it takes in a pool."""
        return self.size[0] * self.size[1] * (2 if self.example.noisy else 1)


class Survey(NamedTuple):
    """The usable examples, why the others are not, and a digest of all the clean pixels."""

    usable: list[Usable]
    skipped: list[str]
    digest: str


def to_integers(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An 8-bit image, or floats on a 0..1 scale, at the full scale of an unsigned type."""
    full = np.iinfo(dtype).max
    if image.dtype == np.uint8:
        return image if dtype == np.uint8 else image.astype(dtype) * (full // 255)
    return np.rint(image.clip(0, 1) * full).astype(dtype)


def _read(example: Example, min_side: int) -> list[np.ndarray] | InputError:
    try:
        images = example.images()
    except InputError as error:
        return error
    if min(images[0].shape[:2]) < min_side:
        return InputError(f"{example.name}: smaller than a patch of {min_side} pixels")
    if images[0].shape != images[-1].shape or images[0].dtype != images[-1].dtype:
        return InputError(f"{example.name}: differs from its noisy twin in size or type")
    if images[0].dtype.kind == "f" and not all(np.isfinite(x).all() for x in images):
        return InputError(f"{example.name}: has NaN or infinite pixels")
    return images


def survey(examples: Sequence[Example], min_side: int) -> Survey:
    """Reads every image once, and keeps as many in memory as one pool holds."""
    usable, skipped, digest, kept = [], [], hashlib.sha256(), 0
    outcomes = map_ahead(lambda example: _read(example, min_side), examples)
    progress = tqdm(examples, "reading", leave=False, disable=None)
    for example, images in zip(progress, outcomes, strict=True):
        if isinstance(images, InputError):
            skipped.append(str(images))
            continue
        clean = np.ascontiguousarray(images[0])
        digest.update(clean.data)
        if (kept := kept + len(images) * clean.nbytes) <= PART_BYTES:
            noisy = images[1].view if example.noisy else None
            example = dataclasses.replace(example, clean=clean.view, noisy=noisy)
        checksum = hashlib.sha256(clean[::8].tobytes()).digest()
        usable.append(Usable(example, clean.shape[:2], clean.dtype, checksum))
    return Survey(usable, skipped, digest.hexdigest())


class Pools:
    """Serves images as `Pool`s of one shape, reading the next while one is in use.

    Images are 8-bit, or floats on a 0..1 scale. `place` moves a pool to the device.
    The part in use depends on the step alone, so a resumed run sees the same data.
    """

    def __init__(
        self, images: Sequence[Usable], place: Callable[[Pool], Pool], pixels_a_step: int
    ) -> None:
        self._place = place
        self._dtype = np.dtype("u1" if all(image.dtype == np.uint8 for image in images) else "u2")
        total = sum(image.pixels for image in images)
        count = min(-(-total * 3 * self._dtype.itemsize // PART_BYTES), len(images))
        # Dealing the images out in turn gives each part some of every folder.
        self._parts = [images[i::count] for i in range(count)]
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
        capacity = max(sum(image.pixels for image in images) for images in self._parts)
        pixels = np.zeros((max(capacity, _FEWEST_PIXELS), 3), self._dtype)
        rows = max(len(self._parts[0]), _FEWEST_ROWS)
        offsets, sizes = np.zeros(rows, np.int32), np.zeros((rows, 2), np.int32)
        kinds, start = np.full(rows, Kind.PHOTO, np.int32), 0
        for row, image in enumerate(self._parts[part]):
            offsets[row], sizes[row], kinds[row] = start, image.size, image.example.kind
            for half in image.example.images():
                flat = to_integers(half, self._dtype).reshape(-1, half.shape[-1])
                pixels[start : start + len(flat)] = flat
                start += len(flat)
        return self._place(Pool(pixels, offsets, sizes, kinds))
