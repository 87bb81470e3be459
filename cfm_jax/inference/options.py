"""What a user can choose about denoising. Importing this module imports no array library."""

import dataclasses
import math
import numbers
from typing import Any

from data_pipelines.errors import InputError

FUSIONS = ("dct", "dwt", "dwt-correlation")
FILTERS = ("gaussian", "bilateral", "nlm", "median")
ENLARGERS = ("bicubic", "bilinear")
MOST_NEIGHBOURS = 32
_WIDEST_BLUR = 8


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value}")


def is_number(value: Any, low: float = 0.0, high: float = math.inf) -> bool:
    """Whether `value` is one finite number from `low` to `high`."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return isinstance(value, numbers.Real) and low <= float(value) <= high and math.isfinite(value)


def is_auto(value: object) -> bool:
    """Whether a value, which may be an array, is "auto"."""
    return isinstance(value, str) and value == "auto"


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """The keywords of `Denoiser.restore`, and the options of `cfm denoise`.

    Attributes:
        sigma: The noise's deviation in the image's units: "auto", a number, or a map of
            [height, width].
        weight: From 0, the reliable image, to 1, the network's; or "auto".
        fusion: One of `FUSIONS`.
        filter: One of `FILTERS`; of `ENLARGERS` for super-resolution. By default the first.
        strength: The filter's, in place of one that follows the noise: see `fusion.Filter`.
        guided: Whether confidence adjusts the weight from place to place.
        data_range: The image's full scale, in place of the inferred one.
        grain: The share of the removed luminance noise to put back, from 0 to 1.
        despeckle: Whether to remove hot pixels, which are otherwise kept.
        best: Whether to average eight flipped and shifted passes of the network.
        neighbours: How many planes on each side may help to denoise a plane of a stack; or "auto".
        dtype: "float32" for the unrounded result, in place of the input's type.
        deep_scale: Another tool's value over the input's for the same light, in place of the
            inferred ratio.
    """

    sigma: Any = "auto"
    weight: Any = "auto"
    fusion: str = "dct"
    filter: str | None = None
    strength: float | None = None
    guided: bool = True
    data_range: float | None = None
    grain: float = 0.0
    despeckle: bool = False
    best: bool = False
    neighbours: Any = "auto"
    dtype: Any = None
    deep_scale: float | None = None

    def __post_init__(self) -> None:
        sigma, strength = self.sigma, self.strength
        if not (is_auto(sigma) or is_number(sigma) or getattr(sigma, "shape", None)):
            raise InputError(f"sigma must be auto, a map, or a number of 0 or more, not {sigma}")
        if not (is_auto(self.weight) or is_number(self.weight, 0, 1)):
            raise InputError(f"weight must be auto or from 0 to 1, not {self.weight}")
        _check_choice("fusion", self.fusion, FUSIONS)
        _check_choice("filter", self.filter or FILTERS[0], FILTERS + ENLARGERS)
        for name in ("data_range", "deep_scale"):
            if (value := getattr(self, name)) is not None and not (is_number(value) and value):
                raise InputError(f"{name} must be above 0, not {value}")
        if not is_number(self.grain, 0, 1):
            raise InputError(f"grain must be from 0 to 1, not {self.grain}")
        count = self.neighbours
        if not (is_auto(count) or (is_number(count, 0, MOST_NEIGHBOURS) and count % 1 == 0)):
            raise InputError(
                f"neighbours must be auto, or 0 to {MOST_NEIGHBOURS} planes, not {count}"
            )
        if self.dtype is not None:
            _check_choice("dtype", getattr(self.dtype, "__name__", str(self.dtype)), ("float32",))
        if self.filter == "median" and strength not in (None, 3, 5, 7):
            raise InputError(f"the median's strength is its side: 3, 5 or 7, not {strength}")
        if strength is not None and not is_number(strength, 0.01, _WIDEST_BLUR):
            raise InputError(f"strength must be from 0.01 to {_WIDEST_BLUR}, not {strength}")
