"""Turns noisy images into pairs to train on, and holds some out."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cfm_jax import stacks
from cfm_jax.inference.network import Network
from cfm_jax.training.data import Data
from cfm_jax.training.step import replicate
from cfm_jax.tuning import imitation, task
from cfm_jax.tuning.sources import SMALLEST_SIDE, Material, Shot
from data_pipelines.datasets import Example
from data_pipelines.datasets.pool import Pools, survey
from data_pipelines.errors import InputError

PATCH = SMALLEST_SIDE
_FEWEST_PIXELS = 256**2
_HELD_OUT = 0.15
_LEAST_REPEATED = 0.3  # The share of frames with a repeat, from which only those are used.
_LEAST_GAP = 0.9  # Between two frames, as a share of that between independent ones.


class Pair(NamedTuple):
    """Noisy planes, and their repeat or else the map of their noise's deviation.

    Attributes:
        doubt: How far off that noise's variance is, if this image has the same as most others.
            Dense texture can make it seem far stronger or weaker.
        cut_from: The whole of `noisy`, if this is a part.
    """

    noisy: np.ndarray
    other: np.ndarray
    sigma: float
    doubt: float = 0.0
    cut_from: np.ndarray | None = None

    def cut(self, columns: slice) -> "Pair":
        """Some of the columns."""
        noisy, other = self.noisy[..., columns], self.other[..., columns]
        return self._replace(noisy=noisy, other=other, cut_from=self.noisy)


class Lesson(NamedTuple):
    """What to train with, and what to judge the outcome on."""

    task: task.Tuning
    data: Data
    held_out: list[Pair]
    description: str


def _joined(shots: list[Shot]) -> Iterator[Shot]:
    """Single images of one size may be repeats that were saved as files of their own."""
    singles = [shot for shot in shots if len(shot.planes) == 1]
    yield from (shot for shot in shots if len(shot.planes) > 1)
    for shape in dict.fromkeys(shot.planes.shape for shot in singles):
        alike = [shot for shot in singles if shot.planes.shape == shape]
        sigmas = np.concatenate([shot.level.sigmas for shot in alike])
        level = alike[0].level._replace(scales=sigmas / sigmas[0])
        yield alike[0]._replace(planes=np.concatenate([x.planes for x in alike]), level=level)


def _independent(planes: np.ndarray, sigma: float) -> np.ndarray:
    """For any two frames, whether they share no noise. Copies and rolling means share some."""
    sparse = planes[..., ::4, ::4]
    gaps = np.array([(sparse - x).std((1, 2, 3)) for x in sparse])
    # Texture can make sigma too high, so the frames that differ most may lower it a little.
    return gaps > _LEAST_GAP * np.clip(gaps.max(), 1.2 * sigma, 2**0.5 * sigma)


def _pairs_of(planes: np.ndarray, sigma: float) -> Iterator[Pair]:
    """Pairs of frames, and pairs of means, since the network also gets those from a stack.

    Noise that is in both halves of a pair would teach the network to keep it.
    """
    independent, apart = _independent(planes, sigma), list[int]()
    for frame, others in enumerate(independent):
        if len(earlier := np.flatnonzero(others[:frame])):
            yield Pair(planes[earlier[-1]], planes[frame], sigma)
        if others[apart].all():
            apart.append(frame)
    for count in (n for n in (2, 4, 8) if 2 * n <= len(apart)):
        even, odd = (planes[apart[i : 2 * count : 2]].mean(0) for i in (0, 1))
        yield Pair(even, odd, sigma / count**0.5)


def _repeats(shots: list[Shot]) -> Iterator[Pair]:
    for shot in _joined(shots):
        for planes, sigma in stacks.find_repeats(shot.planes, shot.level):
            if min(planes.shape[2:]) >= PATCH:
                yield from _pairs_of(planes, sigma)


def _with_imitated_noise(
    network: Network, frames: list[tuple[np.ndarray, float]], units: list[float]
) -> tuple[np.ndarray, list[Pair]]:
    """The bank of noise, and a pair for each frame with its sigma."""
    bank, deviations = imitation.imitate(
        [x for x, _ in frames], lambda i, planes: network.predict_planes(planes, frames[i][1])
    )
    variances = np.array([np.mean(x**2) for x in deviations]) * np.square(units)
    doubts = abs(np.median(variances) / variances - 1)
    each = zip(frames, deviations, doubts, strict=True)
    return bank, [Pair(x, deviation, sigma, doubt) for (x, sigma), deviation, doubt in each]


def _split(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Holds out a strip of every image, on the same side, so that repeats do not leak into it."""
    training, held_out = [], []
    for number, pair in enumerate(pairs):
        width = pair.noisy.shape[-1]
        if (strip := max(PATCH, int(_HELD_OUT * width))) + 2 * PATCH <= width:
            training.append(pair.cut(np.s_[:-strip]))
            held_out.append(pair.cut(np.s_[-strip:]))
        else:
            (held_out if number >= (1 - _HELD_OUT) * (len(pairs) - 1) else training).append(pair)
    return training, held_out


def _pools(pairs: list[Pair], repeats: bool) -> Pools:
    def example(pair: Pair) -> Example:
        other = (pair.other - task.LOW) / task.SPAN if repeats else pair.other / task.DEVIATION_SPAN
        other, noisy = np.broadcast_arrays(other, (pair.noisy - task.LOW) / task.SPAN)
        return Example("", lambda: np.moveaxis(other, 0, -1), lambda: np.moveaxis(noisy, 0, -1))

    return Pools(survey(list(map(example, pairs)), PATCH).usable, replicate, PATCH**2)


def prepare(material: Material) -> Lesson:
    """From repeats if there are enough, and otherwise from single images."""
    network, shots = material
    frames = [
        (x, float(s)) for shot in shots for x, s in zip(shot.planes, shot.level.sigmas, strict=True)
    ]
    if (pixels := sum(x[0].size for x, _ in frames)) < _FEWEST_PIXELS:
        raise InputError(
            f"tuning needs {_FEWEST_PIXELS:,} noisy pixels or more, and has {pixels:,}"
        )
    pairs, bank = list(_repeats(shots)), None
    description = f"{len(pairs)} pairs of repeated frames"
    if len(pairs) < _LEAST_REPEATED * len(frames):
        units = [shot.unit for shot in shots for _ in shot.planes]
        bank, pairs = _with_imitated_noise(network, frames, units)
        description = f"{len(pairs)} single images"
    training, held_out = _split(pairs)
    if not training:
        raise InputError(f"tuning needs a second image, or one that is {3 * PATCH} pixels wide")
    digest = hashlib.sha256(b"".join(x[:, ::16].tobytes() for x, _ in frames)).hexdigest()
    pools = (_pools(part, bank is None) for part in (training, held_out))
    data = Data(next(pools), next(pools).at(0), PATCH, len(training), digest)
    blind_sigma = network.checkpoint.blind_sigma if network.blind else None
    channels = network.checkpoint.config.channels
    return Lesson(task.Tuning(PATCH, channels, blind_sigma, bank), data, held_out, description)
