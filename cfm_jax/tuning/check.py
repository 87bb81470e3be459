"""Whether tuned weights beat the starting ones, judged on held-out noisy data alone."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cfm_jax.checkpoints import Checkpoint
from cfm_jax.inference.denoiser import as_stack
from cfm_jax.inference.measuring import measure_channel
from cfm_jax.inference.network import Model, Network
from cfm_jax.inference.options import Options
from cfm_jax.tuning import imitation, task
from cfm_jax.tuning.lessons import Lesson, Pair

_DOUBT = 0.15  # How far off the imitated noise's variance may be, in any one square.
_STANDARD_ERRORS = 2
_MOST_PAIRS = 32
_PROBES = 4  # How many fields of imitated noise measure the noise that a network keeps.

# Denoises planes that have the noise of one pair.
Predict = Callable[[np.ndarray], np.ndarray]


def as_in_use(network: Network, known: Network, pair: Pair) -> Predict:
    """`network`, unless denoising would find that it leaves noise, and whiten that for `known`."""
    alone = functools.partial(network.predict_planes, sigma=pair.sigma)
    frame = pair.noisy if pair.cut_from is None else pair.cut_from
    if not (network.blind and known.uses_sigma and len(frame) == 1):
        return alone
    stack = as_stack(frame[0], None, None)[0]
    (part,) = measure_channel(
        stack, [0], Options(), own_result=True, joint=False, remove=lambda x: x - alone(x)
    )
    if (transform := part.transform).spectrum is None:
        return alone

    def whitened(planes: np.ndarray) -> np.ndarray:
        even = transform.apply(planes[0, ..., None])
        deep = known.predict(even, transform.sigma, spectrum=transform.spectrum)
        return transform.invert(deep, "f4")[None, ..., 0]

    return whitened


def _terms(predict: Predict, pair: Pair, probes: list[np.ndarray]) -> np.ndarray:
    """For each square: the squared distance from the target, and the noise that was kept.

    Stein's unbiased estimate of the squared error is the first, plus twice the second, less the
    noise's variance. A repeat shares no noise with the result, so the second is then zero.
    """
    deep = predict(pair.noisy)
    if not probes:
        distance = task.square_means((deep - pair.other) ** 2)
        return np.array(
            [distance, 0 * distance, task.square_means((pair.noisy - pair.other) ** 2) / 2]
        )
    kept = [noise * (predict(pair.noisy + task.ADDED * noise) - deep) for noise in probes]
    parts = (deep - pair.noisy) ** 2, np.mean(kept, 0) / task.ADDED, np.mean(np.square(probes), 0)
    return np.array(list(map(task.square_means, parts)))


def verdict(
    before: np.ndarray, after: np.ndarray, doubt: np.ndarray | float = _DOUBT
) -> tuple[float, bool]:
    """From two networks' terms: the gain in dB, and whether it is clear of chance and of doubt.

    A network that can tell the imitation from the real noise learns to invert it. Stein's estimate
    would reward that, so inverted noise counts as kept, and much of it voids the estimate. So
    does taking much more of the imitation out of the images, while taking less out of them in all.

    Args:
        doubt: How far off the noise that was kept may be, in each square. Zero for repeats.
    """
    distance, kept, variance = before
    less_kept = abs(kept) - abs(after[1])
    gains = distance - after[0] + 2 * less_kept
    # What is no longer removed may be real noise, even where the imitation still is.
    worst = gains - 2 * doubt * np.maximum(abs(less_kept), distance - after[0])
    least = worst.mean() - _STANDARD_ERRORS * worst.std() / len(worst) ** 0.5
    # The error itself is a small difference of large terms, and is at least about the noise kept.
    error = max(np.mean(distance + 2 * kept - variance), kept.mean(), 0.02)
    gain = -10 * np.log10(max(1 - gains.mean() / error, 0.1))
    inverts = task.inverted_share(after[1]) > task.MOST_INVERTED
    tells_apart = after[1].mean() < (1 - _DOUBT) * kept.mean() and after[0].mean() < distance.mean()
    # A good denoiser errs by about the noise that it keeps. Far less is a fault of the estimate.
    too_good = np.mean(after[0] + 2 * abs(after[1]) - variance) < abs(after[1]).mean() / 3
    return float(gain), bool(
        least > 0 and not (inverts or tells_apart or (kept.any() and too_good))
    )


def _draw(path: Path, pair: Pair, predictors: list[Predict]) -> None:
    crop = pair.noisy[:, :192, :192]
    images = [crop, *(predict(crop) for predict in predictors)]
    low, high = np.quantile(images[1], [0.002, 0.998])
    figure = Figure((1 + 12 * crop.shape[2] / max(crop.shape[1:]), 4.5), layout="constrained")
    for axes, image, title in zip(
        figure.subplots(1, 3), images, ("Noisy", "Before", "After"), strict=True
    ):
        shown = ((np.moveaxis(image, 0, -1) - low) / (high - low + 1e-9)).clip(0, 1)
        axes.imshow(shown, "gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def compare(
    before: Network, trained: Checkpoint, known: Network, lesson: Lesson, picture: Path
) -> tuple[float, bool]:
    """The `verdict` on the lesson's held-out data. It also draws `picture`.

    Args:
        known: The model's network for white noise.
    """
    networks = [before, Network(Model(trained, None, before.compute), blind=before.blind)]
    bank, pairs = lesson.task.bank, lesson.held_out[:: -(-len(lesson.held_out) // _MOST_PAIRS)]
    terms, doubts = [], []
    for number, pair in enumerate(pairs):
        starts = range(_PROBES * number, _PROBES * (number + 1))
        probes = (
            []
            if bank is None
            else [pair.other * imitation.tiled(bank, pair.noisy, i) for i in starts]
        )
        both = np.array([_terms(as_in_use(x, known, pair), pair, probes) for x in networks])
        doubts += [max(_DOUBT, pair.doubt) if probes else 0.0] * both.shape[-1]
        terms.append(both / (both[0, 2].mean() + 1e-12))
    shown = max(pairs, key=lambda pair: pair.noisy.std() / pair.sigma)
    _draw(picture, shown, [as_in_use(x, known, shown) for x in networks])
    old, new = np.concatenate(terms, -1)
    return verdict(old, new, np.array(doubts))
