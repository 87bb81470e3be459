"""Awkward inputs made from any clean set, denoised with no options."""

import functools
import io
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from cfm_jax.evaluation.protocols import poisson
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trial, Trials
from cfm_jax.inference.rounding import cast
from cfm_jax.models.confidence import block_error, whole_blocks
from cfm_jax.psnr import psnr

LEGEND = (
    "Mean PSNR in dB, against each clean image's own range; identical images get 100. Least gain: "
    "of the worst image. Intensity: the result's total over the input's, above the offset. "
    "Coverage: blocks within their error bound."
)


class Case(NamedTuple):
    """An input and its truth, in the same units. `offset` is what no light gives."""

    noisy: np.ndarray
    clean: np.ndarray
    offset: float = 0.0


def _as(values: np.ndarray, dtype: str) -> np.ndarray:
    return cast(values, np.dtype(dtype))


def _gray(picture: np.ndarray) -> np.ndarray:
    return picture.mean(-1, keepdims=True)


def _white(picture: np.ndarray, rng: Generator, sigma: float = 20) -> Case:
    return Case(_as(picture + rng.normal(0, sigma, picture.shape), "u1"), picture)


def _sixteen_bits(picture: np.ndarray, rng: Generator) -> Case:
    return Case(_as(_white(picture, rng).noisy * 14.0 + 300, "u2"), picture * 14 + 300, 300)


def _photons(mean: float) -> Callable[[np.ndarray, Generator], Case]:
    def make(picture: np.ndarray, rng: Generator) -> Case:
        light = ndimage.gaussian_filter(_gray(picture), 1) ** 2
        light *= mean / light.mean()
        return Case(_as(poisson(light, rng.normal(size=light.shape)) + 100, "u2"), light + 100, 100)

    return make


def _bright_window(picture: np.ndarray, rng: Generator) -> Case:
    light = (picture / 255) ** 2.2 + 1e-3
    light[: len(light) // 6, : len(light) // 6] *= 1e4
    return Case(_as(rng.normal(light, np.sqrt(0.003 * light)), "f4"), light)


def _hot_pixels(picture: np.ndarray, rng: Generator) -> Case:
    noisy, clean, offset = _photons(10)(picture, rng)
    hot = rng.random(clean.shape) < 0.001
    noisy[hot] = clean[hot] = rng.integers(500, 4000, hot.sum())
    return Case(noisy, clean, offset)


def _round_field(picture: np.ndarray, rng: Generator) -> Case:
    rows, columns = np.ogrid[-1 : 1 : len(picture) * 1j, -1 : 1 : picture.shape[1] * 1j]
    disc = (np.hypot(rows, columns) < 0.8)[..., None]
    return Case(_white(picture, rng).noisy * disc, picture * disc)


def _correlated(picture: np.ndarray, rng: Generator) -> Case:
    noise = ndimage.gaussian_filter(rng.normal(size=picture.shape), (0.8, 0.8, 0))
    return Case(_as(picture + 12 * noise / noise.std(), "u1"), picture)


def _text(sigma: float) -> Callable[[np.ndarray, Generator], Case]:
    def make(picture: np.ndarray, rng: Generator) -> Case:
        page, size = Image.new("L", picture.shape[1::-1], 230), int(rng.integers(10, 20))
        for top in range(0, page.height, size + 3):
            line = "".join(rng.choice(list("etaoin shrdlu CMFWYP 0123456789"), page.width // 4))
            ImageDraw.Draw(page).text((2, top), line, 30, ImageFont.load_default(size))
        return _white(np.atleast_3d(np.asarray(page, float)), rng, sigma)

    return make


def _labels(picture: np.ndarray, rng: Generator) -> Case:
    smooth = ndimage.gaussian_filter(_gray(picture), 3)
    labels = ndimage.label(smooth > np.median(smooth))[0]
    return Case(labels.astype("u2"), labels.astype(float))


def _mosaic(picture: np.ndarray, rng: Generator) -> Case:
    soft = ndimage.gaussian_filter(picture, (0.6, 0.6, 0))
    raw = 16 * soft[..., soft.shape[-1] // 2, None]
    raw[::2, ::2], raw[1::2, 1::2] = 8 * soft[::2, ::2, :1], 10 * soft[1::2, 1::2, -1:]
    return Case(_as(rng.normal(raw + 256, 80), "u2"), raw + 256, 256)


def _jpeg(picture: np.ndarray, rng: Generator) -> Case:
    file = io.BytesIO()
    Image.fromarray(_white(picture, rng, 15).noisy.squeeze()).save(file, "JPEG", quality=20)
    return Case(np.atleast_3d(np.asarray(Image.open(file))), picture)


def _banding(picture: np.ndarray, rng: Generator) -> Case:
    return Case(_white(picture + rng.normal(0, 6, (len(picture), 1, 1)), rng, 8).noisy, picture)


# Each makes a case from a clean picture of [height, width, channels] on a 0..255 scale.
KINDS: dict[str, Callable[[np.ndarray, Generator], Case]] = {
    "8 bits, sigma 20": _white,
    "16 bits with an offset": _sixteen_bits,
    "clipped, sigma 50": lambda picture, rng: _white(picture, rng, 50),
    "correlated": _correlated,
    "0.1 photons": _photons(0.1),
    "1 photon": _photons(1),
    "30 photons": _photons(30),
    "bright window": _bright_window,
    "hot pixels": _hot_pixels,
    "round field": _round_field,
    "noisy text": _text(8),
    "mosaic": _mosaic,
    "JPEG at quality 20": _jpeg,
    "row banding": _banding,
    "clean text": _text(0),
    "labels": _labels,
}


def _measure(trials: Trials, kind: str, trial: Trial) -> list[float]:
    rng = np.random.default_rng([abs(trials.seed), trial.number, zlib.crc32(kind.encode())])
    noisy, clean, offset = KINDS[kind](255.0 * trial.clean.astype(float), rng)
    result, peak = trials.restore(trial._replace(noisy=noisy, sigma=None)), np.ptp(clean) or 1
    scores = [float(psnr(clean / peak, x / peak)) for x in (noisy, result.image, result.deep)]
    total = np.mean(result.image - float(offset)) / (np.mean(noisy - float(offset)) or 1)
    error = block_error(whole_blocks(clean), whole_blocks(result.image))[0]
    if result.error_bound is None:
        return [*scores, total, np.nan]
    bound = np.atleast_3d(result.error_bound).mean(-1)[*map(slice, error.shape)]
    return [*scores, total, np.mean(error <= bound)]


def run(trials: Trials, sigmas: Sequence[float]) -> list[Row]:
    """A row for each kind of input. Each has its own noise, so `sigmas` are not used."""
    rows = []
    for kind in KINDS:
        figures = np.array(trials.each(functools.partial(_measure, trials, kind), 0))
        before, after, deep, total, coverage = figures.mean(0).tolist()
        rows.append(
            {
                "dataset": trials.name,
                "kind": kind,
                "input_psnr": before,
                "output_psnr": after,
                "weight_1_psnr": deep,
                "least_psnr_gain": float((figures[:, 1] - figures[:, 0]).min()),
                "intensity": total,
                "coverage": None if np.isnan(coverage) else coverage,
            }
        )
    return rows
