"""The noise's variance against brightness, and whether clipping has cut it."""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

from cfm_jax.noise import spectrum

# Groups of blocks end at these quantiles of brightness. Bright areas are often small.
_EDGES = (0.04, 0.12, 0.25, 0.42, 0.6, 0.75, 0.87, 0.94, 0.98)
_FEWEST_BLOCKS = 24
_UNCLIPPED = 0.03  # The share of pixels at a limit under which clipping hardly matters.
_SATURATED = 0.45  # The share over which a block may lie wholly past the limit.
_SPREAD, _WHITE_SLOPE = 1.35, 1.8
_EMPTY_REACH = 0.8  # How far an empty background's points lie apart, in its standard deviations.
_QUIET = 0.15  # Its variance over the greatest.
_NORMAL = statistics.NormalDist()


class Point(NamedTuple):
    """The flattest blocks of one brightness.

    Attributes:
        variance: In one band of frequencies.
        slope: See `spectrum.slope`.
        below: The share of their pixels at the lowest value.
        above: The share at the highest.
    """

    brightness: float
    variance: float
    slope: float
    below: float
    above: float
    blocks: int


def variance_left(below: float, above: float) -> float:
    """The variance of a unit Gaussian after clipping has cut off these shares of it."""
    mean, square = 0.0, 1.0
    for share, sign in ((below, 1), (above, -1)):
        if share > 0:
            z = _NORMAL.inv_cdf(share := min(share, 0.9))
            mean += sign * (z * share + _NORMAL.pdf(z))
            square += (z * z - 1) * share + z * _NORMAL.pdf(z)
    return max(square - mean**2, 0.02)


def points(
    power: np.ndarray,
    band: np.ndarray,
    step: float,
    means: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
) -> list[Point]:
    """A point for each brightness at which some blocks look like noise. Channels count apart."""
    power, order = power.reshape(-1, 1, power.shape[-1]), means.ravel().argsort()
    order = order[power[order, 0, 1:].any(1)]  # A channel that is clipped flat tells nothing.
    groups = np.split(order, [round(edge * len(order)) for edge in _EDGES])
    darkest = means.ravel()[order[0]]

    def point(group: np.ndarray, share: float) -> Point:
        flat, chosen = spectrum.flattest(power[group], max(8, round(share * len(group))))
        brightness, *cut = (float(x.ravel()[group[chosen]].mean()) for x in (means, below, above))
        variance = float(flat[:, band].mean())
        return Point(brightness, variance, spectrum.slope(flat), cut[0], cut[1], len(group))

    found: list[Point] = []
    plain: list[bool] = []
    for group in [group for group in groups if len(group) >= _FEWEST_BLOCKS] or [order]:
        few, many = point(group, 1 / 20), point(group, 1 / 4)
        # Noise is as strong in the flattest blocks as in the next, and texture is not.
        brighter = (many.brightness - darkest) / max(few.brightness - darkest, 1e-9)
        is_plain = many.variance < _SPREAD * np.clip(brighter, 1, 2) * few.variance
        if many.above < _SATURATED or not found:
            found.append(many)
            plain.append(is_plain and many.slope < _WHITE_SLOPE)
    # An area with nothing but rounding errors says nothing of the noise elsewhere.
    if band is not spectrum.HIGH or min(point.variance for point in found) < step**2:
        return found
    if sum(p.blocks for p in itertools.compress(found, plain)) > 0.1 * len(order):
        return list(itertools.compress(found, plain))
    # Where even the flattest blocks hold text or texture, their spectrum falls more steeply.
    quietest = min(found, key=lambda point: point.variance)
    steepest = 2.2 * max(1.0, quietest.slope)
    return [p for p in found if p.slope < steepest or p.variance < 1.5 * quietest.variance]


def restored(found: list[Point], *, below: bool) -> list[Point]:
    """The points as they were before clipping from above, and perhaps from `below`."""
    return [
        p._replace(variance=p.variance / variance_left(p.below * below, p.above)) for p in found
    ]


def least_variance(found: list[Point]) -> float:
    """A floor for a fitted curve, which may fall to zero where there are no points."""
    return min(point.variance for point in found) / 2


def with_better(found: list[Point], better: list[Point]) -> list[Point]:
    """`better` points take the place of any that hold detail, but for the darkest."""
    darkest, *rest = sorted(found)
    return [darkest, *(point for point in rest if point.slope <= _SPREAD), *better]


def _with_background(found: list[Point], lowest: float) -> tuple[list[Point], float]:
    """The points with those of an empty background as one, and the brightness without light.

    That is `lowest`, unless there is such a background. Its points differ in brightness only by
    its own noise, and would have far more of that if light made the difference.
    """
    ordered = sorted(found)
    reach = ordered[0].brightness + _EMPTY_REACH * max(p.variance for p in ordered[:2]) ** 0.5
    empty = [p for p in ordered if p.brightness <= reach]
    if len(lit := ordered[len(empty) :]) < 2:
        return found, lowest
    merged = np.average(empty, 0, [p.blocks for p in empty])[:-1].tolist()
    background = Point._make([*merged, sum(p.blocks for p in empty)])
    gain = min(p.variance / max(p.brightness - lowest, 1e-9) for p in lit[len(lit) // 2 :])
    rise = empty[-1].variance - (empty[0].variance if empty[1:] else 0)
    is_quiet = background.variance < _QUIET * max(p.variance for p in lit)
    if is_quiet and rise < gain * (empty[-1].brightness - lowest) / 2:
        return [background, *lit], background.brightness
    return found, lowest


def fit(found: list[Point], offset: float) -> np.ndarray:
    """(a, b, c) of `a + b s + c s**2`, none negative, where `s` is the brightness over `offset`.

    Detail only ever adds to a point, so points far above the curve lose their weight. A term is
    used only if it explains much more than the fit without it.
    """
    signal = np.array([max(point.brightness - offset, 0) for point in found])
    variance = np.array([point.variance for point in found])
    slopes = np.array([point.slope for point in found])
    prior = np.array([point.blocks for point in found]) ** 0.25
    terms = signal[:, None] ** np.arange(3)[None] / variance[:, None]
    best, least = np.array([variance.min(), 0, 0]), np.inf
    for used in ([0], [1], [0, 1], [0, 2], [0, 1, 2]):
        weights, coefficients = prior, np.zeros(3)
        sizes = abs(terms[:, used]).max(0, keepdims=True) + 1e-300
        for _ in range(4):
            solution = np.linalg.lstsq(weights[:, None] * terms[:, used] / sizes, weights)[0]
            coefficients[used] = solution / sizes[0]
            misses = np.log(np.maximum(terms @ coefficients, 1e-6))
            weights = prior / np.hypot(1, np.minimum(misses, 0) / 0.25)
        costs = np.where(misses < 0, 0.1 * np.log1p(misses**2 / 0.1), misses**2)
        cost = np.average(costs, weights=prior**2) * 1.5 ** len(used) + 0.008 * max(used)
        # Texture grows with brightness as multiplicative noise does, and so does a few highlights'
        # grain. Only white noise over much of the picture is evidence of it.
        led = terms[:, 2] * coefficients[2] > 0.3 * (terms @ coefficients)
        if 2 in used and (
            np.average(led, weights=prior**4) < 0.2 or np.median(slopes[led]) > _SPREAD
        ):
            continue
        if (coefficients >= 0).all() and len(used) < max(2, len(found)) and cost < least:
            best, least = coefficients, cost
    return best


def fit_above(found: list[Point], lowest: float) -> tuple[float, np.ndarray]:
    """The brightness without light, which is `lowest` or more, and the `fit` over it."""
    found, offset = _with_background(found, lowest)
    return offset, fit(found, offset)


def is_clipped_below(found: list[Point], step: float) -> bool:
    """Whether a pile of pixels at zero is noise that was cut off, and not a lack of photons.

    The two look alike near the pile. Further up, photon noise goes on growing. Without such
    evidence the answer is no, under which the image's mean is kept.
    """
    found = restored(found, below=True)
    piled = [point.variance for point in found if point.below >= _UNCLIPPED] or [found[0].variance]
    if max(piled) < (2.5 * step) ** 2 or found[-1].below > 4 * _UNCLIPPED:
        return False
    return bool(np.median(piled) > 0.7 * np.median([point.variance for point in found[-4:]]))
