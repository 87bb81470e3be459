"""Factors that make the error bound cover nine blocks in ten, by kind of image and by sigma."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cfm_jax.checkpoints import Checkpoint

COVERAGE = 0.9
_GROUPS, _FEWEST_IN_A_GROUP = 4, 8


class Observation(NamedTuple):
    """One image: each block's error over its bound, and its sigma on the 0..1 scale."""

    ratios: np.ndarray
    sigma: float
    gray: bool


def covering_factor(ratios: Sequence[np.ndarray]) -> float:
    """What nine tenths of some images' ratios stay under. Each image counts the same."""
    weights = np.concatenate([np.full(x.size, 1 / x.size) for x in ratios])
    pooled = np.concatenate([x.ravel() for x in ratios])
    return float(np.quantile(pooled, COVERAGE, weights=weights, method="inverted_cdf"))


def tables_for(stored: Mapping[str, Any], mode: str) -> Any:
    """A checkpoint's gray and colour tables for one kind of noise, or else for the other kind."""
    return stored.get(mode) or stored.get("known") or stored.get("blind")


def _table(observations: Sequence[Observation]) -> dict[str, list[float]]:
    ordered = sorted(observations, key=lambda observation: observation.sigma)
    count = min(_GROUPS, max(1, len(ordered) // _FEWEST_IN_A_GROUP))
    table: dict[str, list[float]] = {"levels": [], "factors": []}
    for indices in np.array_split(np.arange(len(ordered)), count):
        group = [ordered[i] for i in indices]
        table["levels"].append(float(np.median([x.sigma for x in group])))
        table["factors"].append(covering_factor([x.ratios for x in group]))
    return table


@dataclasses.dataclass(frozen=True)
class Calibration:
    """For gray and for colour: `factors` at rising `levels` of sigma."""

    gray: Mapping[str, Sequence[float]]
    colour: Mapping[str, Sequence[float]]

    @classmethod
    def fit(cls, observations: Sequence[Observation]) -> Self:
        """A kind of image that was hardly seen takes its factors from all images."""
        kinds = ([x for x in observations if x.gray == gray] for gray in (True, False))
        return cls(*(_table(x if len(x) >= _FEWEST_IN_A_GROUP else observations) for x in kinds))

    @classmethod
    def stored_for(cls, stored: Mapping[str, Any], denoiser: Checkpoint, mode: str) -> Self | None:
        """From a confidence checkpoint's `calibration`, if that was measured on `denoiser`.

        "known" is for Gaussian noise whose sigma the network is given, and "blind" for the rest.
        """
        tables = tables_for(stored, mode)
        return cls(**tables) if tables and stored["denoiser"] == denoiser.identity else None

    def factor(self, sigma: float, *, gray: bool) -> float:
        """The factor for an image with this sigma, interpolated."""
        table = self.gray if gray else self.colour
        return float(np.interp(sigma, table["levels"], table["factors"]))

    def times(self, other: Self) -> Self:
        """The product of both factors, at the levels of either."""

        def product(ours: Mapping[str, Any], theirs: Mapping[str, Any], gray: bool) -> Any:
            levels = sorted({*ours["levels"], *theirs["levels"]})
            factors = [self.factor(x, gray=gray) * other.factor(x, gray=gray) for x in levels]
            return {"levels": levels, "factors": factors}

        return type(self)(
            product(self.gray, other.gray, True), product(self.colour, other.colour, False)
        )
