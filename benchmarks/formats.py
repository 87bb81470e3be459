"""What each format, and each other way in, adds to the time of the denoising itself."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import dask.array
import mrcfile
import nibabel
import numpy as np
import pillow_heif
import tifffile
from astropy.io import fits

import cfm_jax
from benchmarks.growth import write_zarr
from benchmarks.timing import Tables, noisy_photo, race
from cfm_jax.files import naming
from cfm_jax.training import instrument
from data_pipelines import files


def _dng(path: Path, stack: np.ndarray) -> None:
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, b"\0\1\1\2"), (50706, "B", 4, b"\1\4\0\0")]
    tifffile.imwrite(path, np.vstack(list(stack)), photometric=32803, extratags=tags)  # type: ignore[arg-type]


def _heic(path: Path, stack: np.ndarray) -> None:
    pixels = (np.vstack(list(stack)) // 16).astype(np.uint8)[..., None].repeat(3, -1)
    pillow_heif.from_bytes("RGB", pixels.shape[1::-1], pixels.tobytes()).save(path, quality=40)


_WRITERS: dict[str, Callable[[Path, np.ndarray], object]] = {
    "ome.tif": lambda path, stack: tifffile.imwrite(path, stack, metadata={"axes": "TYX"}),
    "ome.zarr": lambda path, stack: write_zarr(path, stack.shape, stack),
    "fits": fits.writeto,
    "mrc": mrcfile.write,
    "nii.gz": lambda path, stack: nibabel.Nifti1Image(stack.T, np.eye(4)).to_filename(path),
    "heic": _heic,
    "dng": _dng,
}


def _copy(path: Path) -> None:
    """Reads a file, and writes it as `cfm denoise` would write its result."""
    with files.open_picture(path) as picture:
        output = naming.lossless(naming.marked(path, naming.MARK), picture)
        key = str(path.stat().st_mtime_ns)
        frames = [
            files.Resumable(key, lambda start, x=x: map(x.read, range(start, len(x))))  # type: ignore[misc]
            for x in picture.stacks
        ]
        files.write_picture(output, picture, frames, overwrite=True)


def _ways_in(side: int, folder: Path) -> dict[str, float]:
    denoiser, photo = cfm_jax.load(), noisy_photo(side, side)
    movie = noisy_photo(8 * side, side, 1).reshape(8, side, side)
    lazy = dask.array.from_array(movie, (1, side, side))
    for i, plane in enumerate(movie[:5]):
        clean = noisy_photo(8 * side, side, 1, sigma=0)[i * side : (i + 1) * side]
        files.write_pixels(folder / f"pairs{side}/noisy/{i}.png", plane)
        files.write_pixels(folder / f"pairs{side}/clean/{i}.png", clean)
    return race(
        {
            "a photo": functools.partial(denoiser, photo),
            "the same through wrap, around a function that does nothing": functools.partial(
                cfm_jax.wrap(lambda x, sigma: x), photo
            ),
            "8 planes": functools.partial(denoiser, movie, channel_axis=None),
            "the same through Dask": lambda: denoiser(lazy, channel_axis=None).compute(),
            "calibrating on 5 such planes": lambda: instrument.calibrate_on(
                denoiser, [folder / f"pairs{side}"], Path(tempfile.mkdtemp(dir=folder), "model")
            ),
        },
        1,
    )


def run(out: Path) -> Tables:
    """Each at two sizes. HEIC and DNG hold the planes one above the other."""
    with tempfile.TemporaryDirectory() as name:
        folder, copies = Path(name), {}
        for side in (256, 1024):
            stack = noisy_photo(4 * side, side, 1).reshape(4, side, side) * np.uint16(16)
            for suffix, write in _WRITERS.items():
                write(folder / f"{side}.{suffix}", stack)
            runners = {x: functools.partial(_copy, folder / f"{side}.{x}") for x in _WRITERS}
            copies[f"4 of {side}x{side}"] = race(runners, 3)
        ways = {f"{side}x{side}": _ways_in(side, folder) for side in (128, 512)}
    for title, columns in (("Reading and writing, seconds", copies), ("Ways in, seconds", ways)):
        works = next(iter(columns.values()))
        yield (
            title,
            [{"work": x} | {size: times[x] for size, times in columns.items()} for x in works],
        )
