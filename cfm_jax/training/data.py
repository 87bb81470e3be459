"""The images that a run trains on, and those that it holds out."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from cfm_jax.training.settings import Settings
from cfm_jax.training.step import replicate
from data_pipelines.datasets import open_dataset
from data_pipelines.errors import InputError
from data_pipelines.pool import Pool, Pools, survey

_MOST_HELD_OUT = 32


@dataclasses.dataclass(frozen=True)
class Data:
    """`digest` changes whenever a training pixel does."""

    training: Pools
    held_out: Pool
    images: int
    digest: str


def load(settings: Settings, data_dir: Path | None, say: Callable[[str], None]) -> Data:
    """Holds out bsds500/val when BSDS500 is trained on, and otherwise one image in twenty."""
    examples = [example for spec in settings.data for example in open_dataset(spec, data_dir)]
    found = survey(examples, settings.patch)
    for reason in found.skipped:
        say(f"skipped {reason}")
    if "bsds500" in settings.data and "bsds500/val" not in settings.data:
        held = survey(open_dataset("bsds500/val", data_dir), settings.patch)
    elif len(found.examples) > 1:
        count = len(found.examples)
        chosen = range(0, count, max(20, count // _MOST_HELD_OUT))
        held = survey([found.examples[i] for i in chosen], settings.patch)
        for i in reversed(chosen):
            del found.examples[i], found.sizes[i]
    else:
        raise InputError("training needs at least two usable images, since one is held out")
    images = len(found.examples)
    say(f"{images} images to train on, {len(held.examples)} held out, {len(found.skipped)} skipped")
    training, held_out = (
        Pools(part, replicate, settings.batch * settings.patch**2) for part in (found, held)
    )
    return Data(training, held_out.at(0), images, found.digest)
