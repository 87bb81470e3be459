"""The images that a run trains on, and those that it holds out."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cfm_jax.inference import noise
from cfm_jax.training.settings import Settings
from cfm_jax.training.step import replicate
from data_pipelines.datasets import TEST_SETS, Example, Kind, generated, open_dataset, pack
from data_pipelines.datasets.pool import Pool, Pools, Survey, Usable, survey, to_integers
from data_pipelines.errors import InputError

_MOST_HELD_OUT = 32
_IMAGES_MEASURED = 16
# In 8-bit steps. The median of everyday photo collections is under 2.5.
_MOST_NOISE = 8


@dataclasses.dataclass(frozen=True)
class Data:
    """`digest` changes whenever a training pixel does."""

    training: Pools
    held_out: Pool
    images: int
    digest: str


def _refuse_noisy(spec: str, examples: Sequence[Example]) -> None:
    """A network that is taught noisy images as clean ones learns to keep noise."""
    photos = [example for example in examples if example.kind == Kind.PHOTO]
    sigmas = []
    for image in survey(photos[:: max(1, len(photos) // _IMAGES_MEASURED)], 8).usable:
        (pixels,) = to_integers(image.example.images(), np.dtype(np.uint8))
        sigmas.append(noise.estimate(noise.sample_blocks(pixels, 1000), (0, 255)).sigma)
    if sigmas and (sigma := np.median(sigmas)) > _MOST_NOISE:
        raise InputError(
            f"{spec}: these images are noisy (sigma {sigma:.0f} in 255), and training needs clean "
            "ones, or pairs in the folders noisy/ and clean/"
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
    if not training:
        raise InputError("training needs at least two usable images, since one is held out")
    say(
        f"{len(training)} images to train on, {len(held_out)} held out, {len(found.skipped)} skipped"
    )
    return found._replace(usable=training), held_out


def load(settings: Settings, data_dir: Path | None, say: Callable[[str], None]) -> Data:
    """Reads the images, and adds the generated scenes."""
    found, held_out = split(settings.data, settings.patch, data_dir, say)
    photos, scenes = [image.example for image in found.usable], []
    if settings.scenes:
        examples = generated.generate(settings.scenes, photos, settings.seed)
        scenes = survey(examples, settings.patch).usable
    training, validation = (
        Pools(images, replicate, settings.batch * settings.patch**2)
        for images in (found.usable + scenes, held_out)
    )
    return Data(training, validation.at(0), len(photos), found.digest)


def write_pack(
    specs: Sequence[str], path: Path, parts: int, data_dir: Path | None, say: Callable[[str], None]
) -> list[Path]:
    """Packs what a run on `specs` would train on and hold out."""
    if path.suffix != pack.SUFFIX:
        raise InputError(f"{path}: a pack's name must end in {pack.SUFFIX}")
    found, held_out = split(specs, 8, data_dir, say)
    splits = {pack.TRAINING: found.usable, pack.HELD_OUT: held_out}
    return pack.write(path, {k: [x.example for x in v] for k, v in splits.items()}, parts)
