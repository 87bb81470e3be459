"""The training loop. Every host runs it in step; only the first one writes and prints."""

import contextlib
import dataclasses
import math
import os
import platform
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cfm_jax import checkpoints, models
from cfm_jax.checkpoints import Checkpoint
from cfm_jax.training import data, monitor, run, tasks
from cfm_jax.training.settings import Settings
from cfm_jax.training.step import State, make_report, make_step, replicate
from data_pipelines.errors import InputError

_MOST_BAD_STEPS = 20
_HELD_OUT_PATCHES = 96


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


class _Trainer:
    """A run in memory."""

    state: State

    def __init__(self, settings: Settings, folder: Path, data_dir: Path | None) -> None:
        self.settings, self.network = settings.completed()
        self.folder, self.step, self.seconds = folder, 0, 0.0
        self.record = dataclasses.asdict(self.settings)
        self.started_from = self.network.provenance
        resuming = bool(checkpoints.steps_of(folder))
        if resuming:
            self.network = checkpoints.restore(folder)
            stored = self.network.provenance
            run.check_same(folder, stored["settings"], self.record)
        self.task = tasks.choose(self.settings, self.network.config)
        self.frozen = replicate(self.task.frozen)
        self.data = data.load(self.settings, data_dir, _say)
        self.record["data_sha256"] = self.data.digest
        self._compile(self.network.config, self.network.variables)
        if resuming:
            run.check_same(folder, stored["settings"], self.record)
            self.step, self.seconds = stored["step"], stored["seconds"]
            optimizer = run.restore_optimizer(folder, self.state.optimizer)
            self.state = self.state._replace(optimizer=replicate(optimizer))
            done = self.progress(self.step) >= 1
            _say(f"{folder} is finished already" if done else f"resuming from step {self.step}")

    def _compile(self, config: models.Config, variables: models.Variables) -> None:
        compute = models.Compute.tuned(jax.default_backend(), training=True)
        optimizer = jax.jit(self.settings.chosen_recipe.optimizer.init)(variables["params"])
        self.config, self.state = config, replicate(State(variables, optimizer))
        self._step = make_step(self.task, self.settings, config, compute)
        self._report = make_report(self.task.for_validation(), config, compute, self.settings.batch)

    def progress(self, step: int) -> float:
        """From 0 to 1, by the step or by the clock."""
        steps = self.settings.steps
        return step / steps if steps else self.seconds / (60 * self.settings.minutes)

    def advance(self, most: int) -> tuple[list[float], float]:
        """Queues up to `most` steps before it waits for any. Gives their losses and last rate."""
        recipe, rate = self.settings.chosen_recipe, 0.0
        losses: list[jax.Array] = []
        while len(losses) < most and (progress := self.progress(self.step)) < 1:
            if self.config.batch_norm and progress >= recipe.fold_at:
                _say(f"step {self.step}: folding BatchNorm into the convolutions")
                self._compile(*models.fold(self.config, jax.device_get(self.state.variables)))
            rate, pool = (
                self.settings.rate * recipe.schedule(progress),
                self.data.training.at(self.step),
            )
            self.state, loss = self._step(self.state, (pool, self.frozen), self.step, rate)
            losses.append(loss)
            self.step += 1
        return [float(loss) for loss in losses], rate

    def save(self, watcher: monitor.Monitor | None) -> None:
        """Validates, and writes a checkpoint if this host has the `watcher`."""
        source = self.data.held_out, self.frozen
        # A confidence network is calibrated on these patches, and so needs more of them.
        patches = _HELD_OUT_PATCHES * (24 if self.settings.model == "confidence" else 1)
        reports = [
            jax.device_get(self._report(self.state.variables, source, number))
            for number in range(math.ceil(patches / self.settings.batch))
        ]
        if watcher is None:
            return
        held_out = {name: np.concatenate([r[0][name] for r in reports]) for name in reports[0][0]}
        figures, calibration = self.task.conclude(held_out)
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
        checkpoint = Checkpoint(self.config, variables, self.network.blind, provenance, calibration)
        run.save(self.folder, checkpoint, optimizer)
        watcher.validated(self.step, figures, reports[0][1])


def train(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Path | None = None,
    interval: float = 300.0,
) -> bool:
    """Trains into the folder `out`, or resumes there. False means that a signal stopped it.

    A checkpoint is written every `interval` seconds, and at the end.
    """
    folder, leads = Path(out), jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if leads:
            stack.enter_context(run.claim(folder))
        trainer, watcher = _Trainer(settings, folder, data_dir), None
        if leads:
            watcher = monitor.Monitor(folder, trainer.step, trainer.progress(trainer.step))
            stack.callback(watcher.close)
        stop = stack.enter_context(_stop_requests())
        # An accelerator is kept busy by queueing steps; a CPU gains nothing from it.
        queued = 1 if jax.default_backend() == "cpu" else 16
        clock, saved_at, bad_steps = time.monotonic(), trainer.seconds, 0
        while trainer.progress(trainer.step) < 1:
            losses, rate = trainer.advance(queued)
            for loss in losses:
                bad_steps = 0 if math.isfinite(loss) else bad_steps + 1
            now = time.monotonic()
            took, stopping = _largest_of_hosts(now - clock, stop.is_set())
            clock, trainer.seconds = now, trainer.seconds + took
            progress = trainer.progress(trainer.step)
            if watcher and not bad_steps:
                loss = float(np.nanmean(losses))
                watcher.stepped(trainer.step, progress, loss, rate, len(losses) / took)
            diverged = bad_steps >= _MOST_BAD_STEPS
            if stopping or diverged or progress >= 1 or trainer.seconds - saved_at >= interval:
                trainer.save(watcher)
                saved_at = trainer.seconds
            if diverged:
                raise InputError(
                    f"{folder}: stopped after {bad_steps} steps in a row that were not finite; "
                    "the last good state is saved. Try a lower --rate"
                )
            if stopping and progress < 1:
                _say(f"stopped at step {trainer.step}; the same command resumes")
                return False
    return True
