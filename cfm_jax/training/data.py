"""The images that a run trains on, and those that it holds out."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cfm_jax import noise
from cfm_jax.training.settings import Settings
from cfm_jax.training.step import replicate
from data_pipelines.datasets import TEST_SETS, Example, Kind, generated, open_dataset, pack
from data_pipelines.datasets.pool import Pool, Pools, Survey, Usable, survey
from data_pipelines.errors import InputError
from data_pipelines.parallel import map_ahead

_MOST_HELD_OUT = 32
_IMAGES_MEASURED = 16
# In 8-bit steps. Fine texture passes for correlated noise, so that must be stronger to count.
_MOST_WHITE_NOISE, _MOST_CORRELATED_NOISE = 3.5, 9.0


@dataclasses.dataclass(frozen=True)
class Data:
    """`smallest_held_out` is a side. `digest` changes whenever a training pixel does."""

    training: Pools
    held_out: Pool
    smallest_held_out: int
    images: int
    digest: str


def _measure(image: np.ndarray) -> tuple[noise.Noise, noise.Transform]:
    """The noise, and the linear stretch that inference would use if it were given its sigma."""
    found, levels = noise.measure(noise.sample_blocks(image, 1500))
    return found, noise.choose_transform(found, levels, np.array(found.sigma))


def _stretched(image: Usable) -> Usable:
    """Data deeper than 8 bits rarely fills its type. A pair's halves are stretched alike."""
    example = image.example
    if image.dtype == np.uint8:
        return image
    stretch = _measure(example.images()[-1])[1].apply

    def load(half: int) -> np.ndarray:
        return stretch(example.images()[half])

    noisy = functools.partial(load, 1) if example.noisy else None
    return dataclasses.replace(image, example=Example(example.name, lambda: load(0), noisy))


def _refuse_noisy(spec: str, examples: Sequence[Example]) -> None:
    """A network that is taught noisy images as clean ones learns to keep noise."""
    photos, excesses, sigmas = (
        [example for example in examples if example.kind == Kind.PHOTO],
        [],
        [],
    )
    for image in survey(photos[:: max(1, len(photos) // _IMAGES_MEASURED)], 8).usable:
        found, stretch = _measure(image.example.clean())
        sigmas.append(found.sigma if image.dtype == np.uint8 else 255 * float(stretch.sigma))
        white = found.correlation < 0.25
        excesses.append(sigmas[-1] / (_MOST_WHITE_NOISE if white else _MOST_CORRELATED_NOISE))
    if excesses and np.median(excesses) > 1:
        raise InputError(
            f"{spec}: these images are noisy (sigma {np.median(sigmas):.0f} in 255), and training "
            "needs clean ones, or pairs in the folders noisy/ and clean/; use `cfm tune` on these"
        )


def _open(specs: Sequence[str], data_dir: Path | None) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those that a pack or BSDS500 sets aside."""
    training, held_out = [], []
    for spec in specs:
        if spec.partition(":")[0] in TEST_SETS:
            raise InputError(f"{spec} is a test set, and training on it would spoil its scores")
        if spec.endswith(pack.SUFFIX):
            splits = pack.read(Path(spec))
            examples = splits[pack.TRAINING]
            held_out += splits[pack.HELD_OUT]
        else:
            examples = open_dataset(spec, data_dir)
            _refuse_noisy(spec, examples)
        training += examples
    if "bsds500" in specs:
        held_out += open_dataset("bsds500/val", data_dir)
    return training, held_out


def split(
    specs: Sequence[str], min_side: int, data_dir: Path | None, say: Callable[[str], None]
) -> tuple[Survey, list[Usable]]:
    """The training and the held-out images, which never share one.

    BSDS500 and packs bring their own held-out images. Otherwise one in twenty is held out.
    """
    examples, set_aside = _open(specs, data_dir)
    found, held_out = survey(examples, min_side), survey(set_aside, min_side).usable
    for reason in found.skipped:
        say(f"skipped {reason}")
    held_out = held_out or found.usable[:: max(20, len(found.usable) // _MOST_HELD_OUT)]
    taken = {image.checksum for image in held_out}
    training = [image for image in found.usable if image.checksum not in taken]
    skipped = len(found.skipped)
    if not training:
        raise InputError("training needs at least two usable images, since one is held out")
    say(f"{len(training)} images to train on, {len(held_out)} held out, {skipped} skipped")
    return found._replace(usable=training), held_out


def load(settings: Settings, data_dir: Path | None, say: Callable[[str], None]) -> Data:
    """Reads the images, and adds the generated scenes."""
    found, held_out = split(settings.data, settings.patch, data_dir, say)
    images, held_out = (list(map_ahead(_stretched, x)) for x in (found.usable, held_out))
    photos, scenes = [image.example for image in images], []
    if settings.scenes:
        examples = generated.generate(settings.scenes, photos, settings.seed)
        scenes = survey(examples, settings.patch).usable
    training, validation = (
        Pools(part, replicate, settings.batch * settings.patch**2)
        for part in (images + scenes, held_out)
    )
    return Data(
        training, validation.at(0), min(min(x.size) for x in held_out), len(photos), found.digest
    )


def write_pack(
    specs: Sequence[str], path: Path, parts: int, data_dir: Path | None, say: Callable[[str], None]
) -> list[Path]:
    """Packs what a run on `specs` would train on and hold out."""
    if path.suffix != pack.SUFFIX:
        raise InputError(f"{path}: a pack's name must end in {pack.SUFFIX}")
    found, held_out = split(specs, 8, data_dir, say)
    splits = {pack.TRAINING: found.usable, pack.HELD_OUT: held_out}
    return pack.write(path, {k: [x.example for x in v] for k, v in splits.items()}, parts)
