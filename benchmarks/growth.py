"""How time and memory grow with ten times the work, through the command with the `tiny` preset."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tifffile
import zarr

from benchmarks.timing import Tables, command, noisy_photo, untrained
from cfm_jax import checkpoints
from data_pipelines.files import write_pixels


def _movie(count: int, side: int) -> Iterator[np.ndarray]:
    still, rng = 8.0 * noisy_photo(side, side, 1, sigma=0)[..., 0], np.random.default_rng(0)
    return (rng.normal(still + 1000, 200).astype(np.uint16) for _ in range(count))


def _photo(path: Path, times: int) -> None:
    write_pixels(path, noisy_photo(round(3000 * times**0.5), round(4000 * times**0.5), 1))


def _tiff(path: Path, times: int) -> None:
    shape = 240 * times, 128, 128
    tifffile.imwrite(path, _movie(*shape[:2]), shape=shape, dtype="u2", metadata={"axes": "TYX"})


def write_zarr(path: Path, shape: tuple[int, ...], frames: Iterable[np.ndarray]) -> None:
    """A movie as OME-Zarr, with a chunk for each frame."""
    axes = [{"name": name, "type": "time" if name == "t" else "space"} for name in "tyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    group = zarr.create_group(str(path), attributes={"ome": ome})  # type: ignore[dict-item]
    array = group.create_array("0", shape=shape, dtype="u2", chunks=(1, *shape[1:]))
    for index, frame in enumerate(frames):
        array[index] = frame


def _zarr(path: Path, times: int) -> None:
    write_zarr(path, (50 * times, 256, 256), _movie(50 * times, 256))


_WORKS: dict[str, tuple[str, Callable[[Path, int], None]]] = {
    "a gray photo of 12 megapixels": (".tif", _photo),
    "240 planes of 128x128 as TIFF": (".tif", _tiff),
    "50 planes of 256x256 as Zarr": (".zarr", _zarr),
}


def run(out: Path) -> Tables:
    """The first run of each only fills the compilation cache."""
    rows = []
    for work, (suffix, write) in _WORKS.items():
        with tempfile.TemporaryDirectory() as name:
            checkpoints.save(model := Path(name, "tiny"), untrained("tiny"))
            for times in (1, 10):
                write(path := Path(name, f"{times}{suffix}"), times)
                for _ in range(2 if times == 1 else 1):
                    seconds, memory = command("denoise", path, "--model", model, "--overwrite")
                rows.append({"work": work, "times": times, "seconds": seconds, "gigabytes": memory})
    yield "Growth", rows
