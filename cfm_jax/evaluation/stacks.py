"""What neighbouring planes gain over denoising a stack plane by plane."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cfm_jax import noise
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trials
from cfm_jax.models.confidence import BLOCK, block_error
from cfm_jax.psnr import psnr
from data_pipelines import files
from data_pipelines.errors import FileError, InputError
from data_pipelines.synthesis import movies

LEGEND = (
    "PSNR plane by plane (alone), and with neighbours. Blur and running mean: the best 3D Gaussian "
    "blur and mean over frames. Time: with neighbours, over alone, each after a warm-up. A real "
    "noisy movie's even frames are denoised, and scored against the mean of the odd frames on "
    "either side."
)
FRAMES, _SIDE, _PICTURES = 16, 256, 2
_NOISY = 0.04  # Sigma over the range, from which a real movie gets no simulated noise.

# For a sigma, noise with that root mean square.
NOISES: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "Gaussian": lambda x, sigma, rng: x + sigma * rng.standard_normal(x.shape),
    "photon": lambda x, sigma, rng: rng.poisson(x * x.mean() / sigma**2) * sigma**2 / x.mean(),
}


def _stretched(pixels: np.ndarray) -> np.ndarray:
    return (pixels - float(pixels.min())) / (float(np.ptp(pixels)) or 1)


def simulated_movies(pictures: Sequence[np.ndarray], seed: int) -> dict[str, list[np.ndarray]]:
    """Clean movies of each kind, from pictures of [height, width, channels]."""
    grays = [_stretched(picture.mean(-1)) for picture in pictures]
    side = min(_SIDE, *(n - 24 for gray in grays for n in gray.shape)) // BLOCK * BLOCK
    if side < 32:
        raise InputError("stacks need pictures of 56 pixels or more")
    crops = [gray[:side, :side] for gray in grays]
    kinds = {
        "still": [np.stack([crop] * FRAMES) for crop in crops[:_PICTURES]],
        "drifting": [
            movies.drifting(gray[: side + 24, : side + 24], FRAMES, 1.5)
            for gray in grays[:_PICTURES]
        ],
        "z-stack": [movies.filament_stack(np.random.default_rng(abs(seed)), FRAMES, side)],
    }
    if len(crops) > 1:
        kinds["a cut"] = [np.repeat(crops[:2], FRAMES // 2, 0)]
        kinds["unrelated"] = [np.stack(crops)]
    return kinds


def read_movie(path: Path) -> np.ndarray:
    """A file of gray frames, stretched to 0..1 and cut to whole blocks."""
    with files.open_picture(path, None) as picture:
        stack = picture.stacks[0]
        if len(stack.shape) != 4 or len(stack) < 6 or stack.shape[-1] > 1:
            raise FileError(f"{path}: must hold one run of 6 or more gray frames")
        frames = np.stack([stack.read(i)[..., 0] for i in range(len(stack))])
    return _stretched(frames[:, *(slice(n // BLOCK * BLOCK) for n in frames.shape[1:])])


def _measure(trials: Trials, noisy: np.ndarray, truth: np.ndarray, scored: slice) -> list[float]:
    def score(frames: Any) -> float:
        return float(psnr(truth.reshape(1, -1, 1, 1), frames[scored].reshape(1, -1, 1, 1))[0])

    def timed(**changes: Any) -> tuple[Any, float]:
        options: Any = dataclasses.asdict(trials.options) | changes | {"channel_axis": None}
        trials.denoiser(noisy, **options)  # Only a first call compiles or loads its graphs.
        start, result = time.perf_counter(), trials.denoiser.restore(noisy, **options)
        return result, (result.image, time.perf_counter() - start)[1]

    noisy = noisy.astype(np.float32)
    (alone, seconds_alone), (joint, seconds) = timed(neighbours=0), timed()
    sigmas = itertools.product((0, 0.5, 0.8, 1.2, 2, 4, 8), (0.4, 0.6, 0.8, 1, 1.4, 2))
    blur = max(score(ndimage.gaussian_filter(noisy, (t, s, s))) for t, s in sigmas)
    mean = max(score(ndimage.uniform_filter1d(noisy, n, 0)) for n in range(1, 2 * len(noisy), 2))
    error, bound = block_error(truth[..., None], joint.image[scored, ..., None]), joint.error_bound
    coverage = np.nan if bound is None else np.mean(error <= bound[scored])
    return [score(alone.image), score(joint.image), blur, mean, coverage, seconds / seconds_alone]


def _row(trials: Trials, movie: str, kind: str, figures: Sequence[Sequence[float]]) -> Row:
    alone, joint, blur, mean, coverage, slower = np.mean(figures, 0).tolist()
    return {
        "dataset": trials.name,
        "movie": movie,
        "noise": kind,
        "alone_psnr": alone,
        "neighbours_psnr": joint,
        "psnr_difference": joint - alone,
        "blur_psnr": blur,
        "running_mean_psnr": mean,
        "coverage": None if kind == "real" or np.isnan(coverage) else coverage,
        "time": slower,
    }


def _rows(trials: Trials, sigmas: Sequence[float]) -> Iterator[Row]:
    kinds = simulated_movies([x.clean() for x in trials.examples[:FRAMES]], trials.seed)
    for path in trials.movies:
        movie = read_movie(path)
        if noise.measure(noise.sample_blocks(movie[0, ..., None], 6000))[0].sigma < _NOISY:
            kinds[path.name] = [movie[:FRAMES]]
            continue
        between = (movie[1:-2:2] + movie[3::2]) / 2
        figures = _measure(trials, movie[::2], between, slice(1, 1 + len(between)))
        yield _row(trials, path.name, "real", [figures])
    for (name, clean), kind, sigma in itertools.product(kinds.items(), NOISES, sigmas):
        rng = np.random.default_rng(abs(trials.seed))
        each = [_measure(trials, NOISES[kind](x, sigma / 255, rng), x, slice(None)) for x in clean]
        yield _row(trials, name, f"{kind}, sigma {sigma:g}", each)


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each kind of movie under each kind of noise. Sigma is measured, not given."""
    return list(_rows(trials, sigmas))
