"""Whole commands in new processes, with a warm compilation cache, against the network alone."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import tifffile

import cfm_jax
from benchmarks.timing import Tables, command, noisy_photo, race
from cfm_jax.evaluation.tables import Row
from cfm_jax.inference.tiling import SHAPES
from data_pipelines.files import write_pixels


def _mixed(folder: Path, count: int) -> int:
    sizes = np.random.default_rng(0).integers(100, 900, (count, 2))
    for i, size in enumerate(sizes):
        write_pixels(folder / f"{i}.png", noisy_photo(*size))
    return int(sizes.prod(1).sum())


def run(out: Path) -> Tables:
    """The pixel rate counts the whole command, start-up included."""
    network, image = cfm_jax.load().network(), noisy_photo(512, 512) / np.float32(255)
    rows: list[Row] = []

    def time_network() -> float:
        return race({"network": lambda: network.predict(image, 0.1)})["network"]

    def add(work: str, pixels: int, *arguments: object, repeats: int = 1) -> None:
        before = time_network()  # A shared machine's speed drifts, so each command has its own.
        seconds, memory = map(
            statistics.median, zip(*(command(*arguments) for _ in range(repeats)), strict=True)
        )
        alone = (before + time_network()) / 2
        share = pixels / 512**2 * alone / seconds if pixels else None
        row: Row = {"work": work, "seconds": seconds, "gigabytes": memory}
        rows.append(row | {"network_seconds": alone, "share_of_pixel_rate": share})

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, shape in enumerate(SHAPES):
            write_pixels(folder / f"warm/{i}.png", noisy_photo(*shape))
        write_pixels(folder / "warm/gray.png", noisy_photo(512, 512, 1))
        command("denoise", folder / "warm")
        evaluate = ["evaluate", "--dataset", "kodak24", "--out", folder]
        command(*evaluate, "--limit", 1, "--sigma", 25)
        add("cfm --help", 0, "--help", repeats=5)
        add(
            "512x512",
            0,
            "denoise",
            cfm_jax.SAMPLE,
            "-o",
            folder / "a.png",
            "--overwrite",
            repeats=5,
        )
        for height, width in ((3000, 4000), (4000, 6000)):
            write_pixels(photo := folder / f"{height}.png", noisy_photo(height, width))
            command("denoise", photo, "-o", folder / f"warm/{height}.png")  # It has its own shape.
            add(f"{height * width // 10**6} megapixels", height * width, "denoise", photo)
        add("100 mixed sizes", _mixed(folder / "mixed", 100), "denoise", folder / "mixed")
        stack = noisy_photo(200 * 512, 512, 1).reshape(200, 512, 512) * np.uint16(16)
        tifffile.imwrite(folder / "stack.tif", stack, imagej=True)
        add("200 planes of 512x512", stack.size, "denoise", folder / "stack.tif")
        add("evaluate.py on Kodak24", 4 * 24 * 500**2, *evaluate)
    yield "Commands, beside the network alone on 512x512", rows
