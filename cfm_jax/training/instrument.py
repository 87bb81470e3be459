"""Calibrates the error bound on one instrument's own images."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cfm_jax.checkpoints import Checkpoint
from cfm_jax.confidence.calibration import COVERAGE, Calibration, Observation, tables_for
from cfm_jax.confidence.references import error_ratios
from cfm_jax.inference.denoiser import Denoiser
from cfm_jax.inference.network import Network
from cfm_jax.inference.options import Options
from cfm_jax.training import captures
from cfm_jax.training.calibrate import UNIT_TABLES, uncalibrated
from data_pipelines.atomic import atomic
from data_pipelines.errors import InputError
from data_pipelines.stack import ChannelAxis, from_array

PLOT = "coverage.png"
_FEWEST_SCENES = 5


class Coverage(NamedTuple):
    """For each scene, the share of blocks within the bound.

    Attributes:
        before: None if the model had no bound.
        after: With that scene left out of the calibration.
    """

    before: list[float] | None
    after: list[float]


def _scaled(network: Network, correction: Calibration, modes: Sequence[str]) -> Checkpoint:
    """Its confidence network, with the factors for some kinds of noise multiplied."""
    confidence = network.model.confidence.checkpoint
    stored = confidence.calibration if network.calibration else UNIT_TABLES
    tables: dict[str, Any] = {"denoiser": network.checkpoint.identity}
    for mode in UNIT_TABLES:
        old = tables_for(stored, mode)
        new = dataclasses.asdict(Calibration(**old).times(correction))
        tables[mode] = new if mode in modes else old
    return dataclasses.replace(confidence, calibration=tables)


def _left_out(observed: list[Observation], index: int) -> float:
    """A scene's coverage under the factors that the others give."""
    ratios, sigma, gray = observed[index]
    others = Calibration.fit(observed[:index] + observed[index + 1 :])
    return float(np.mean(ratios <= others.factor(sigma, gray=gray)))


def _plot(coverage: Coverage, path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes, scenes = figure.subplots(), range(1, len(coverage.after) + 1)
    if coverage.before:
        axes.plot(scenes, 100 * np.array(coverage.before), "x", label="before")
    axes.plot(scenes, 100 * np.array(coverage.after), "o", label="after, with the scene held out")
    axes.axhline(100 * COVERAGE, color="gray", linestyle=":")
    axes.set(xlabel="scene", ylabel="blocks within the error bound, %", ylim=(0, 102))
    axes.locator_params("x", integer=True)
    axes.legend()
    figure.savefig(path)


def calibrate_on(
    denoiser: Denoiser, sources: Sequence[Path], output: Path, channel_axis: ChannelAxis = "auto"
) -> Coverage:
    """Writes the model into the new folder `output`, with its bound scaled to fit `sources`."""
    if output.exists():
        raise InputError(f"{output}: exists already; name a new folder")
    networks = {x.name: x for x in (denoiser.network(True), denoiser.network(False))}
    had_bound, own = all(x.calibration for x in networks.values()), denoiser.network()
    restorer = (
        denoiser if had_bound else uncalibrated(own.checkpoint, own.model.confidence.checkpoint)
    )
    observed = []
    modes: dict[str, list[str]] = collections.defaultdict(list)
    for noisy, reference, share in captures.read(sources, channel_axis):
        pipeline = restorer.pipeline(from_array(noisy, -1)[0], Options(dtype="float32"))
        frame = pipeline.frame(0, lambda _: None)
        if not (planes := [x for x in frame.planes if x.transform.noise.sigma]):
            continue
        ratios = error_ratios(frame.fuse(), frame.error_bound().mean(-1), noisy, reference, share)
        sigma = float(np.mean([x.transform.mean_sigma for x in planes]))
        observed.append(Observation(ratios, sigma, len(planes[0].deep) == 1))
        for plane, (name, network) in itertools.product(planes, networks.items()):
            if not had_bound or name == denoiser.network(plane.transform.white).name:
                modes[name].append(network.calibration_mode(plane.transform.noise))
    if len(observed) < _FEWEST_SCENES:
        raise InputError(
            f"calibration needs {_FEWEST_SCENES} pairs or more in noisy/ and clean/, or "
            f"2 or more captures each of {_FEWEST_SCENES} still scenes; {len(observed)} were found"
        )
    coverage = Coverage(
        [float(np.mean(x.ratios <= 1)) for x in observed] if had_bound else None,
        [_left_out(observed, index) for index in range(len(observed))],
    )
    correction = Calibration.fit(observed)
    scaled = {
        name: (x.checkpoint, _scaled(x, correction, modes[name])) for name, x in networks.items()
    }
    with atomic(output) as draft:
        denoiser.save(draft, scaled)
        _plot(coverage, draft / PLOT)
    return coverage
