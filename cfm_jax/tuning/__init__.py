"""Adapts a network to the user's own noisy images, with no clean ones. See docs/tuning.md."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cfm_jax import checkpoints, models, runtime
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.training import loop, monitor
from cfm_jax.training.settings import Settings
from cfm_jax.tuning import check, lessons, sources, task
from data_pipelines.errors import InputError
from data_pipelines.stack import ChannelAxis

_RUN, _BEST = "training", "best.npz"
_RATE, _BATCH = 1.5e-4, 4


class Outcome(NamedTuple):
    """What tuning came to.

    Attributes:
        tuned: False if no gain could be shown, so that the folder holds the starting weights.
        gain: The estimated gain in PSNR on held-out noisy data, in dB.
        from_repeats: Whether it learnt from repeated frames, and not from single images.
    """

    tuned: bool
    gain: float
    from_repeats: bool


def _rank(checkpoint: checkpoints.Checkpoint) -> tuple[bool, float]:
    """Inverting the imitated noise lowers the error without doing any good.

    Half of what the check allows leaves room for its own measure, which differs a little.
    """
    figures = checkpoint.provenance["validation"]
    return figures.get("inverted", 0) > task.MOST_INVERTED / 2, figures["error"]


def _keep_best(path: Path, new: checkpoints.Checkpoint) -> None:
    """A few images are soon learnt by heart, so the last weights need not be the best."""
    rivals = [checkpoints.restore(path), new] if path.exists() else [new]
    if min(rivals, key=_rank) is new:
        checkpoints.save(path, new, overwrite=True)


def tune(
    images: Sequence[Any],
    output: str | os.PathLike[str],
    *,
    minutes: float = 10.0,
    model: str | os.PathLike[str] = "auto",
    channel_axis: ChannelAxis = "auto",
    steps: int = 0,
) -> Outcome:
    """Writes a model folder. An interrupted call raises `KeyboardInterrupt`, and resumes.

    Args:
        images: Arrays, or the paths of files and folders, all from one instrument.
        steps: Training steps, in place of `minutes`.
    """
    runtime.use_compilation_cache()
    folder, denoiser = Path(output), Denoiser(model)
    if folder.exists() and (not folder.is_dir() or {p.name for p in folder.iterdir()} - {_RUN}):
        raise InputError(f"{folder}: exists already, and is not an unfinished run; name a new one")
    material = sources.read(denoiser, images, channel_axis)
    network, lesson = material.network, lessons.prepare(material)
    monitor.say(f"learning from {lesson.description}")
    settings = Settings(
        model=models.name_of(network.checkpoint.config),
        init=network.name,
        noise="camera" if network.checkpoint.blind else "known",
        data=(),
        minutes=0 if steps else minutes,
        steps=steps,
        batch=_BATCH,
        patch=lessons.PATCH,
        rate=_RATE,
    )
    run, best = folder / _RUN, folder / _RUN / _BEST
    keep = functools.partial(_keep_best, best)
    if not loop.train(settings, run, interval=30, lesson=(lesson.task, lesson.data), on_save=keep):
        raise KeyboardInterrupt
    keep(checkpoints.restore(run))  # A run may have been killed between its two files.
    trained = checkpoints.restore(best)
    trained = dataclasses.replace(
        network.checkpoint, variables=trained.variables, provenance=trained.provenance
    )
    picture = run / "before-after.png"
    gain, is_clear = check.compare(network, trained, denoiser.network(), lesson, picture)
    if is_clear:
        rating = network.model.confidence.checkpoint
        # The tuned network errs in the same places, and a little less, so its bound carries over.
        tables = {**rating.calibration, "denoiser": trained.identity} if network.calibration else {}
        denoiser.save(
            folder, {network.name: (trained, dataclasses.replace(rating, calibration=tables))}
        )
    else:
        denoiser.save(folder)
    return Outcome(is_clear, gain, lesson.task.bank is None)
