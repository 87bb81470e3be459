"""Held-out pairs with camera noise that our own simulator did not make.

A blind network can fit its training noise better while it gets worse on other cameras. So the
validation photos are exposed here as raw files, and developed by LibRaw, scikit-image and Pillow.

`python -m benchmarks.camera_pairs FOLDER` writes them, for `evaluate.py --dataset FOLDER`.
"""

import argparse
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
import tifffile
from PIL import Image, ImageFilter
from scipy import ndimage
from skimage import restoration

from data_pipelines.datasets import open_dataset

_SIDE, _FRAMES, _PAIRS_A_FILTER = 256, 40, 16
_BLACK, _WHITE, _READ_NOISE = 1024, 16383, 2.2
_RGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
# From XYZ to three typical sensors' colours, in ten-thousandths.
_SENSORS = (
    (6097, -1013, -631, -4614, 12452, 2409, -948, 2117, 6236),
    (8139, -2171, -663, -8747, 16541, 2295, -1925, 2008, 8093),
    (5271, -712, -347, -6153, 13653, 2763, -1601, 2366, 7242),
)
_DEMOSAICS = ("AHD", "PPG", "VNG", "DCB")
_FILTERS = ("plain", "wavelet", "tv")


@dataclasses.dataclass(frozen=True)
class Camera:
    """A sensor that holds `electrons` at white, and the settings that develop its raw files."""

    sensor: tuple[int, ...]
    demosaic: str
    median_passes: int
    luma_filter: str
    electrons: float
    quality: int
    sharpening: int
    chroma_blur: float
    filter_strength: float

    def mosaic(self, light: np.ndarray) -> np.ndarray:
        """The mean electrons at each site, for a scene in linear RGB."""
        to_sensor = np.reshape(self.sensor, (3, 3)) @ _RGB_TO_XYZ
        colours = light @ (to_sensor / to_sensor.sum(1).max()).T
        sites = colours[..., 1].copy()
        sites[::2, ::2], sites[1::2, 1::2] = colours[::2, ::2, 0], colours[1::2, 1::2, 2]
        return sites.clip(0) * self.electrons

    def _expose(self, mosaic: np.ndarray, rng: np.random.Generator) -> io.BytesIO:
        counts = rng.poisson(mosaic) + rng.normal(0, _READ_NOISE, mosaic.shape)
        values = (counts / self.electrons * (_WHITE - _BLACK) + _BLACK).clip(0, _WHITE)
        tags: list[Any] = [
            ("CFARepeatPatternDim", "H", 2, (2, 2)),
            ("CFAPattern", "B", 4, (0, 1, 1, 2)),
            ("DNGVersion", "B", 4, (1, 4, 0, 0)),
            ("BlackLevel", "H", 1, _BLACK),
            ("WhiteLevel", "H", 1, _WHITE),
            ("ColorMatrix1", "2i", 9, [n for value in self.sensor for n in (value, 10_000)]),
            ("CalibrationIlluminant1", "H", 1, 21),
        ]
        file = io.BytesIO()
        tifffile.imwrite(file, values.astype("u2"), photometric="cfa", extratags=tags)
        file.seek(0)
        return file

    def _filtered(self, luma: np.ndarray) -> np.ndarray:
        strength = self.filter_strength / self.electrons**0.5
        if self.luma_filter == "wavelet":
            smooth = restoration.denoise_wavelet(
                luma, 30 * strength, "sym4", wavelet_levels=3, method="VisuShrink"
            )
            return luma + 0.8 * (smooth - luma)
        if self.luma_filter == "tv":
            smooth = restoration.denoise_tv_chambolle(luma, 110 * strength, max_num_iter=15)
            return luma + 0.7 * (smooth - luma)
        return luma

    def shoot(self, mosaic: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One noisy frame, as the camera's JPEG."""
        with rawpy.imread(self._expose(mosaic, rng)) as raw:
            rgb = raw.postprocess(
                demosaic_algorithm=rawpy.DemosaicAlgorithm[self.demosaic],
                median_filter_passes=self.median_passes,
                no_auto_bright=True,
                adjust_maximum_thr=0,
                gamma=(2.4, 12.92),
            )
        ycc = np.array(Image.fromarray(rgb).convert("YCbCr"), float)
        chroma = ycc[..., 1:]
        chroma += 0.8 * (ndimage.gaussian_filter(chroma, self.chroma_blur, axes=(0, 1)) - chroma)
        ycc[..., 0] = self._filtered(ycc[..., 0])
        photo = Image.fromarray(ycc.round().clip(0, 255).astype("u1"), "YCbCr").convert("RGB")
        photo, file = photo.filter(ImageFilter.UnsharpMask(1, self.sharpening, 0)), io.BytesIO()
        photo.save(file, "JPEG", quality=self.quality, subsampling="4:2:2")
        return np.asarray(Image.open(file))


def scene(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A crop in linear light, as soft as a lens leaves it."""
    image, zoom = Image.fromarray(photo), rng.uniform(1, 2.5)
    size = int(image.width * zoom), int(image.height * zoom)
    large = np.asarray(image.resize(size, Image.Resampling.LANCZOS)) / 255
    top, left = (rng.integers(side - _SIDE) for side in large.shape[:2])
    light = large[top : top + _SIDE, left : left + _SIDE] ** 2.2 * rng.uniform(0.35, 0.9) + 0.003
    return ndimage.gaussian_filter(light, 0.5, axes=(0, 1))


def write_pairs(folder: Path) -> None:
    """Each reference is the mean of many frames, as a real set's is."""
    photos = [example.clean() for example in open_dataset("bsds500/val", None)]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(_PAIRS_A_FILTER * len(_FILTERS)):
        rng = np.random.default_rng([5, number])
        light = scene(photos[number % len(photos)], rng)
        camera = Camera(
            sensor=_SENSORS[number % len(_SENSORS)],
            demosaic=_DEMOSAICS[number % len(_DEMOSAICS)],
            median_passes=number % 2,
            luma_filter=_FILTERS[number // _PAIRS_A_FILTER],
            electrons=250 * 10 ** rng.uniform(),
            quality=int(rng.integers(92, 99)),
            sharpening=int(rng.uniform(20, 110)),
            chroma_blur=rng.uniform(1, 3),
            filter_strength=rng.uniform(0.6, 1.4),
        )
        mosaic = camera.mosaic(light)
        *frames, noisy = (camera.shoot(mosaic, rng) for _ in range(_FRAMES + 1))
        clean = np.mean(frames, 0).round().astype("u1")
        for half, pixels in (("noisy", noisy), ("clean", clean)):
            Image.fromarray(pixels).save(folder / f"{camera.luma_filter}{number:02}_{half}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.camera_pairs")
    parser.add_argument("folder", type=Path)
    write_pairs(parser.parse_args().folder)
