"""The training loop. Every host runs it in step; only the first one writes and prints."""

import contextlib
import dataclasses
import functools
import math
import os
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.training import data, monitor, run
from cfm_jax.training.calibrate import calibrate
from cfm_jax.training.denoising import Denoising
from cfm_jax.training.rating import Rating
from cfm_jax.training.settings import Settings
from cfm_jax.training.step import State, make_batches, make_report, make_step, replicate
from cfm_jax.training.task import Task
from data_pipelines.errors import InputError

_MOST_BAD_STEPS = 20
_HELD_OUT_PATCHES = 96
_CALIBRATION_PATCHES, _CALIBRATION_SIDE = 768, 128
_HELD_OUT_SEED = 2**31 - 1


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that the step in hand can finish."""
    event = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: event.set()))
        yield event


def _largest_of_hosts(*values: float) -> list[float]:
    """Hosts' clocks and signals differ, and they must all take the same decisions."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist()


def _say(message: str) -> None:
    if jax.process_index() == 0:
        monitor.say(message)


def choose_task(settings: Settings, network: Checkpoint) -> Task:
    """The task of the network that is trained."""
    if not isinstance(network.config, models.ConfidenceConfig):
        return Denoising(settings, network.config.channels, network.blind_sigma)
    denoiser = checkpoints.restore(settings.denoiser).as_denoiser(settings.denoiser)
    return Rating(network.config, denoiser, settings.patch, settings.recipe == "paper")


class _Trainer:
    """A run in memory."""

    state: State

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        data_dir: Path | None,
        piece: Path | None,
        lesson: tuple[Task, data.Data] | None,
    ) -> None:
        self.folder, self.piece, self.step, self.seconds = folder, piece, 0, 0.0
        stored, in_folder = run.newest(folder, piece)
        if stored:
            self.settings, self.network = settings.continuing(stored.provenance["settings"]), stored
            self.step, self.seconds = stored.provenance["step"], stored.provenance["seconds"]
            self.started_from = stored.provenance["started_from"]
        else:
            self.settings, self.network = settings.completed()
            self.started_from = self.network.provenance
        self.record = dataclasses.asdict(self.settings)
        if stored:  # A piece may go on with other images, as when they are too many to carry.
            wanted = {k: v for k, v in self.record.items() if in_folder or k != "data"}
            run.check_same(folder if in_folder else piece, stored.provenance["settings"], wanted)
        self.task, self.data = lesson or (
            choose_task(self.settings, self.network),
            data.load(self.settings, data_dir, _say),
        )
        self.frozen = replicate(self.task.frozen)
        self.record["data_sha256"] = self.data.digest
        self._batches = make_batches(self.task, self.settings.batch)
        self._compile(self.network.config, self.network.variables)
        if stored and in_folder:
            run.check_same(folder, stored.provenance["settings"], self.record)
            optimizer = run.restore_optimizer(folder, self.state.optimizer)
            self.state = self.state._replace(optimizer=replicate(optimizer))
        if stored:
            done = self.progress(self.step) >= 1
            _say(f"{folder} is finished already" if done else f"resuming from step {self.step}")

    def _compile(self, config: models.Config, variables: models.Variables) -> None:
        compute = models.Compute.tuned(jax.devices()[0], training=True)
        optimizer = self.settings.chosen_recipe.optimizer
        state = State(variables, jax.jit(optimizer.init)(variables["params"]))
        self.config, self.state, self._compiled = config, replicate(state), False
        self._step = make_step(self.task, optimizer, config, compute)
        self._report = make_report(self.task, config, compute)

    def progress(self, step: int) -> float:
        """From 0 to 1, by the step or by the clock."""
        steps = self.settings.steps
        return step / steps if steps else self.seconds / (60 * self.settings.minutes)

    def advance(self, most: int) -> tuple[np.ndarray, float, float]:
        """Queues up to `most` steps before it waits for any.

        Gives their losses, their last rate, and the seconds that they took, less compilation.
        """
        recipe, rate, start = self.settings.chosen_recipe, 0.0, time.monotonic()
        losses: list[jax.Array] = []
        while len(losses) < most and (progress := self.progress(self.step)) < 1:
            if self.config.batch_norm and progress >= recipe.fold_at:
                _say(f"step {self.step}: folding BatchNorm into the convolutions")
                self._compile(*models.fold(self.config, jax.device_get(self.state.variables)))
            rate = self.settings.rate * recipe.schedule(progress)
            patches = self._batches(self.data.training.at(self.step), self.settings.seed, self.step)
            self.state, loss = self._step(self.state, self.frozen, patches, rate)
            losses.append(loss)
            self.step += 1
            if not self._compiled:
                self._compiled, start = True, time.monotonic()
        return np.array(jax.device_get(losses)), rate, time.monotonic() - start

    def _held_out(self, batches: Any, size: int, patches: int) -> Iterator[Any]:
        """The same held-out patches in every run."""
        numbers = range(math.ceil(patches / size))
        return (batches(self.data.held_out, _HELD_OUT_SEED, number) for number in numbers)

    @functools.cached_property
    def _calibration_patches(self) -> list[Any]:
        if not isinstance(self.task, Rating):
            return []
        side, size = min(_CALIBRATION_SIDE, self.data.smallest_held_out // 8 * 8), 16
        # More patches would only repeat what a few small held-out images show.
        pixels = int(np.asarray(self.data.held_out.sizes).prod(1).sum())
        count = min(_CALIBRATION_PATCHES, 8 * pixels // side**2)
        batches = self._held_out(make_batches(self.task.for_calibration(side), size), size, count)
        return [multihost_utils.process_allgather(batch, tiled=True) for batch in batches]

    def save(self, watcher: monitor.Monitor | None, on_save: Callable[[Checkpoint], None]) -> None:
        """Validates, and writes a checkpoint if this host has the `watcher`."""
        reports = [
            jax.device_get(self._report(self.state.variables, self.frozen, patches))
            for patches in self._held_out(self._batches, self.settings.batch, _HELD_OUT_PATCHES)
        ]
        calibration_patches = self._calibration_patches
        if watcher is None:
            return
        held_out = {name: np.concatenate([r[0][name] for r in reports]) for name in reports[0][0]}
        figures = self.task.conclude(held_out)
        device = jax.devices()[0].device_kind
        provenance: dict[str, Any] = {
            "settings": self.record,
            "step": self.step,
            "seconds": self.seconds,
            "images": self.data.images,
            "hardware": f"{jax.device_count()} x {device}, {platform.machine()}",
            "jax": jax.__version__,
            "validation": figures,
            "started_from": self.started_from,
        }
        variables, optimizer = jax.device_get(self.state)
        checkpoint = dataclasses.replace(
            self.network,
            config=self.config,
            variables=variables,
            provenance=provenance,
            calibration={},
        )
        if isinstance(self.task, Rating):
            tables = calibrate(self.task.denoiser, checkpoint, calibration_patches)
            checkpoint = dataclasses.replace(checkpoint, calibration=tables)
        if self.piece:
            checkpoints.save(self.piece, checkpoint, dtype="float16", overwrite=True)
        run.save(self.folder, checkpoint, optimizer)
        on_save(checkpoint)
        watcher.validated(self.step, figures, reports[0][1])


def train(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Path | None = None,
    interval: float = 300.0,
    piece: Path | None = None,
    stop_after: float = math.inf,
    lesson: tuple[Task, data.Data] | None = None,
    on_save: Callable[[Checkpoint], None] = lambda _: None,
) -> bool:
    """Trains into the folder `out`, or resumes there. False means that a signal stopped it.

    Args:
        interval: The seconds between checkpoints. The last step has one too.
        piece: A .npz file that gets each checkpoint in float16, and that the run goes on from
            where `out` has nothing newer.
        stop_after: The minutes from now at which to save and return, compilation included.
        lesson: What to learn and from which images, in place of what `settings` name.
        on_save: Gets each checkpoint once it is written.
    """
    deadline = time.monotonic() + 60 * stop_after
    folder, leads = Path(out), jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leads:
            stack.enter_context(run.claim(folder))
        trainer, watcher = _Trainer(settings, folder, data_dir, piece, lesson), None
        if leads:
            watcher = monitor.Monitor(folder, trainer.step, trainer.progress(trainer.step))
            stack.callback(watcher.close)
        stop = stack.enter_context(_stop_requests())
        # An accelerator is kept busy by queueing steps; a CPU gains nothing from it.
        queued = 1 if jax.default_backend() == "cpu" else 32
        saved_at, bad_steps = trainer.seconds, 0
        while trainer.progress(trainer.step) < 1:
            losses, rate, took = trainer.advance(queued)
            for loss in losses:
                bad_steps = 0 if math.isfinite(loss) else bad_steps + 1
            took, signalled, late = _largest_of_hosts(
                took, stop.is_set(), time.monotonic() > deadline
            )
            trainer.seconds += took
            stopping = signalled or late
            progress = trainer.progress(trainer.step)
            if watcher and not bad_steps:
                loss = float(np.nanmean(losses))
                watcher.stepped(trainer.step, progress, loss, rate, len(losses) / max(took, 1e-3))
            diverged = bad_steps >= _MOST_BAD_STEPS
            if stopping or diverged or progress >= 1 or trainer.seconds - saved_at >= interval:
                trainer.save(watcher, on_save)
                saved_at = trainer.seconds
            if diverged:
                raise InputError(
                    f"{folder}: stopped after {bad_steps} steps in a row that were not finite; "
                    "the last good state is saved. Try a lower --rate"
                )
            if stopping and progress < 1:
                _say(f"stopped at step {trainer.step}; the same command resumes")
                return not signalled
    return True
