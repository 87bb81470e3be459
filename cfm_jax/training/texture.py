"""Trains the network that finds texture, on what the shipped denoisers make of whole pictures.

Run it as `python -m cfm_jax.training.texture`. The same command again resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm.auto import tqdm

import cfm_jax
from cfm_jax import runtime
from cfm_jax.inference import graph, texture
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.options import Options
from cfm_jax.inference.texture import network
from cfm_jax.inference.texture.evidence import cell_means
from cfm_jax.training import data
from cfm_jax.training.settings import Settings
from data_pipelines.atomic import atomic
from data_pipelines.datasets.pool import Pool
from data_pipelines.stack import from_array
from data_pipelines.synthesis import pictures, unknown
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.sample import Sample

_SIDE, _SCENES, _PICTURES_A_FILE = 256, 200, 40
# Each kind of picture, whether it must be gray, and how often it is drawn for a batch.
# Faint noise on texture is rare in use, and hard, so it is made more often than it is drawn.
_KINDS = (
    *[(pictures.faint_noise_on_texture, False, 1.0)] * 5,
    *[(pictures.sand_on_photo, False, 1.0)] * 2,
    (pictures.grainy_specimen, True, 3.0),
    *[(pictures.simulated_noise, False, 2.0)] * 3,
    (unknown.varied_real_noise, False, 3.0),
    (unknown.varied_real_noise, True, 3.0),
)
_WIDTH, _SUMMARIES, _BATCH = 48, 16, 32
# A decibel counts this much more if it is lost against the input, or against the denoiser's image.
_WORSE_THAN_INPUT, _WORSE_THAN_DENOISED = 0.5, 2.0

type Weights = dict[str, Any]


class Lesson(NamedTuple):
    """One denoised picture, as [rows, columns, ...] of cells.

    Attributes:
        terms: The noise's square, its product with what was removed, and the square of that.
            They give the squared error for any share that is put back.
        weight: How often to draw this picture.
    """

    features: Any
    counted: Any
    terms: Any
    weight: Any


def observe(denoiser: Denoiser, noisy: np.ndarray, clean: np.ndarray) -> Lesson | None:
    """Denoises [height, width, channels]. Gives None unless a blind network does it whole."""
    found: list[texture.Evidence] = []
    pipeline = denoiser.with_texture_finder(found.append).pipeline(from_array(noisy)[0], Options())
    plane = pipeline.frame(0, lambda _: None).planes[0]
    if len(found) != 1 or not found[0].blind:
        return None
    features, counted = network.cell_features(found[0])
    seen, truth = (plane.transform.planes(x)[: len(plane.deep)] for x in (noisy, clean))
    noise, removed = seen - truth, seen - plane.deep
    products = (noise**2, noise * removed, removed**2)
    blocks = (np.mean(graph.block_means(jnp.asarray(x)), 0) * plane.slope**2 for x in products)
    terms = np.stack([cell_means(np.asarray(x)) * counted for x in blocks], -1)
    if not (total := terms[..., 0].sum()):
        return None
    return Lesson(features.astype("f2"), counted, terms / total, 1.0)


def collect(pool: Pool, count: int, folder: Path) -> Lesson:
    """Lessons from about `count` pictures. They are kept in `folder`, which processes may share."""
    denoisers = [cfm_jax.load(name) for name in ("auto", "fast")]

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def draw(make: unknown.Maker, gray: bool, images: Pool, number: int) -> Sample:
        return make(Draws(jax.random.key(number)), images, _SIDE, gray)

    def lesson(number: int) -> Lesson | None:
        make, gray, weight = _KINDS[number % len(_KINDS)]
        sample = jax.device_get(draw(make, gray, pool, number))
        pair = (x[..., : 1 if sample.gray else 3] for x in (sample.noisy, sample.clean))
        observed = observe(denoisers[number // len(_KINDS) % len(denoisers)], *pair)
        return observed and observed._replace(weight=weight)

    paths = {first: folder / f"{first}.npz" for first in range(0, count, _PICTURES_A_FILE)}
    for first in tqdm(np.random.default_rng().permutation(list(paths)), "denoising", disable=None):
        if not paths[first].exists():
            lessons = filter(None, map(lesson, range(first, first + _PICTURES_A_FILE)))
            with atomic(paths[first], overwrite=True) as temporary, temporary.open("wb") as file:
                np.savez(file, *map(np.stack, zip(*lessons, strict=True)))
    return _read(list(paths.values()))


def _read(paths: list[Path]) -> Lesson:
    def arrays(path: Path) -> list[np.ndarray]:
        with np.load(path) as stored:
            return list(stored.values())

    return Lesson(*map(np.concatenate, zip(*map(arrays, paths), strict=True)))


def gain(terms: Array, share: Array | float) -> Array:
    """The decibels over the input, if each cell gets back that `share` of what was removed."""
    noise, product, removed = jnp.unstack(terms, axis=-1)
    error = noise - 2 * (1 - share) * product + (1 - share) ** 2 * removed
    return 10 * jnp.log10((noise.sum() + 1e-3) / (error.sum() + 1e-3))


def _varied(draws: Draws, lesson: Lesson) -> Lesson:
    """A part of the picture, as if its noise had been measured and its range chosen otherwise."""
    side, _, count = lesson.features.shape
    places = jnp.arange(side) / side
    rows, columns = (
        (places >= draws.uniform(-0.5, 0.4)) & (places < draws.uniform(0.6, 1.5)) for _ in range(2)
    )
    counted = lesson.counted & jnp.outer(rows, columns)
    light, colour, powers = jnp.split(lesson.features.astype("f4"), [1, network.FIRST_POWER], -1)
    light = (draws.uniform(0.8, 1.2) * light + 0.2 * draws.normal(())).clip(-1.5, 1.5)
    powers += 0.2 * draws.normal(()) + 0.03 * draws.normal((1, 1, count - network.FIRST_POWER))
    features = jnp.concatenate([light, colour, powers], -1)
    return lesson._replace(
        features=features, counted=counted, terms=lesson.terms * counted[..., None]
    )


def _loss(weights: Weights, key: Array, lesson: Lesson) -> Array:
    features, counted, terms, _ = _varied(Draws(key), lesson)
    share = network.run(weights, features.reshape(counted.size, -1), counted.ravel())
    gained = gain(terms, share.reshape(counted.shape))
    below_input, below_denoised = (jnp.maximum(x - gained, 0) for x in (0, gain(terms, 0.0)))
    return _WORSE_THAN_INPUT * below_input + _WORSE_THAN_DENOISED * below_denoised - gained


def _untrained(features: int, rng: np.random.Generator) -> Weights:
    """Each layer's matrix has its bias as a last row. At first, next to nothing is put back."""
    shapes = {"own": (features, _WIDTH), "summary": (_WIDTH, _SUMMARIES), "mixed": (_WIDTH, _WIDTH)}
    shapes |= dict.fromkeys(["everywhere", "alike"], (_SUMMARIES, _WIDTH))
    weights = {
        name: np.pad(rng.normal(0, (2 * shape[0]) ** -0.5, shape), [(0, 1), (0, 0)])
        for name, shape in shapes.items()
    }
    weights["share"] = np.append(rng.normal(0, 0.01, _WIDTH), -1.5)[:, None]
    return {name: x.astype(np.float32) for name, x in weights.items()}


def fit(lessons: Lesson, steps: int) -> Weights:
    """The weights of `network.run`."""
    rng = np.random.default_rng(0)
    weights = _untrained(lessons.features.shape[-1], rng)
    adam = optax.adamw(optax.cosine_decay_schedule(6e-3, steps), weight_decay=0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), adam)

    @jax.jit
    def step(weights: Weights, state: Any, batch: Lesson, number: int) -> tuple[Any, Any]:
        keys = jax.random.split(jax.random.key(number), _BATCH)
        losses = jax.vmap(_loss, (None, 0, 0))
        gradients = jax.grad(lambda w: losses(w, keys, batch).mean())(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    state, chances = optimizer.init(weights), lessons.weight / lessons.weight.sum()
    for number in tqdm(range(steps), "training", disable=None):
        chosen = rng.choice(len(chances), _BATCH, p=chances)
        weights, state = step(weights, state, Lesson(*(x[chosen] for x in lessons)), number)
    return jax.device_get(weights)  # type: ignore[no-any-return]


def main() -> None:
    """Writes texture.npz into the run's folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True, help="as for training, with pairs")
    parser.add_argument("--pictures", type=int, default=2600)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=Path("runs/texture"))
    options = parser.parse_args()
    runtime.keep_freed_memory()
    runtime.use_compilation_cache()
    settings = Settings(data=tuple(options.data), scenes=_SCENES, batch=1, patch=_SIDE)
    pool = data.load(settings, None, print).training.at(0)
    lessons = collect(pool, options.pictures, options.out)
    np.savez(options.out / network.WEIGHTS.name, **fit(lessons, options.steps))


if __name__ == "__main__":
    main()
