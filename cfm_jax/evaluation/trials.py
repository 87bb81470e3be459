"""Runs a denoiser over a set's images with seeded noise. The experiments share it."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from cfm_jax.evaluation import metrics, protocols
from cfm_jax.inference import tiling
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.options import Options
from cfm_jax.inference.result import Result
from data_pipelines.datasets import Example
from data_pipelines.errors import InputError


class Trial(NamedTuple):
    """One image. `clean` is on a 0..1 scale; `noisy` and `sigma` are on one of 0..`full`."""

    number: int
    clean: np.ndarray
    noisy: np.ndarray
    sigma: np.ndarray | None
    full: float

    def scaled(self, image: np.ndarray) -> np.ndarray:
        """From the units of `noisy` to those of `clean`."""
        return np.asarray(image, np.float32) / np.float32(self.full)


def _full_scale(example: Example, clean: np.ndarray) -> float:
    """The peak that PSNR is measured against: an unsigned type's largest value, or else 1."""
    if min(clean.shape[:2]) <= metrics.WINDOW:
        raise InputError(f"{example.name}: too small to score; each side needs 8 pixels")
    if clean.dtype.kind == "u":
        return float(np.iinfo(clean.dtype).max)
    if not (abs(clean - 0.5) < 0.501).all():
        raise InputError(f"{example.name}: a clean image must be unsigned integers, or within 0..1")
    return 1.0


@dataclasses.dataclass(frozen=True)
class Trials:
    """A set, and how to run on it. `whole` says that no image of the set is left out."""

    denoiser: Denoiser
    options: Options
    name: str
    examples: Sequence[Example]
    protocol: str = "paper"
    mode: str = "network"
    seed: int = 0
    out: Path = Path("results")
    whole: bool = True
    movies: Sequence[Path] = ()

    @property
    def real(self) -> bool:
        """Whether the set brings its own noise."""
        return self.examples[0].noisy is not None

    def path(self, ending: str) -> Path:
        """Where one of this set's pictures goes."""
        return self.out / f"{Path(self.name).resolve().name}-{ending}.png"

    def _trial(self, number: int, sigma: float | None, protocol: str) -> Trial:
        example = self.examples[number]
        pixels = example.clean()
        full = _full_scale(example, pixels)
        clean = (pixels / np.float32(full)).astype(np.float32)
        if example.noisy:
            noisy = example.noisy()
            if (noisy.shape, noisy.dtype) != (pixels.shape, pixels.dtype):
                raise InputError(f"{example.name}: its noisy twin has another size or type")
            return Trial(number, clean, noisy, None, full)
        assert sigma is not None
        rng = np.random.default_rng(
            [abs(self.seed), zlib.crc32(ascii((example.name, float(sigma))).encode())]
        )
        noisy, level = protocols.corrupt(clean, sigma / 255, protocol, rng)
        full = 255.0 if noisy.dtype == np.uint8 else 1.0
        return Trial(number, clean, noisy, level * full, full)

    def each[Figures](
        self, measure: Callable[[Trial], Figures], sigma: float | None, protocol: str | None = None
    ) -> list[Figures]:
        """What `measure` makes of every image, with noise of `sigma` 8-bit steps."""
        count = len(self.examples)
        figures = tiling.in_parallel(
            lambda number: measure(self._trial(number, sigma, protocol or self.protocol)),
            range(count),
        )
        return list(tqdm(figures, Path(self.name).name, count, False, disable=None, delay=1))

    def restore(self, trial: Trial, misstated: float = 1.0) -> Result:
        """The whole pipeline, given `misstated` times the true sigma; or none, if blind."""
        options = dataclasses.asdict(self.options)
        if trial.sigma is not None and self.mode != "blind":
            options |= {"sigma": misstated * trial.sigma, "data_range": trial.full}
        return self.denoiser.restore(trial.noisy, **options)
