"""What is measured of an image. Every value is in the image's own units."""

import dataclasses
from typing import Any, Literal

import numpy as np


@dataclasses.dataclass(frozen=True)
class Noise:
    """An image's noise.

    Where the true value is `offset + s`, the variance is
    `read_noise**2 + gain * s + (multiplicative * s)**2`.

    Attributes:
        kind: "white" is Gaussian and the same everywhere, "shot" is white but rises with
            brightness, "given" is the user's sigma, and "structured" is any other noise.
        sigma: The standard deviation, as a root mean square over the image.
        offset: The darkest level. One image cannot tell a camera's offset from background light.
        read_noise: The standard deviation at `offset`.
        gain: The value of one photon.
        multiplicative: The standard deviation that grows with the signal, as a share of it.
        correlation: Between the noise of neighbouring pixels.
        colour_correlation: Between the noise of a pixel's channels.
        row_noise: The standard deviation of offsets that whole rows share.
        column_noise: The same for columns.
        clipped_below: The value at which the noise was cut off from below, if it was.
        clipped_above: The same from above.
        mosaic: Whether the pixels are a colour sensor's 2x2 mosaic.
    """

    kind: Literal["none", "white", "shot", "structured", "given"] = "none"
    sigma: float = 0.0
    offset: float = 0.0
    read_noise: float = 0.0
    gain: float = 0.0
    multiplicative: float = 0.0
    correlation: float = 0.0
    colour_correlation: float = 0.0
    row_noise: float = 0.0
    column_noise: float = 0.0
    clipped_below: float | None = None
    clipped_above: float | None = None
    mosaic: bool = False

    def variance(self, value: Any) -> Any:
        """The noise's variance where the true value is `value`."""
        signal = np.maximum(value - self.offset, 0)
        return self.read_noise**2 + self.gain * signal + (self.multiplicative * signal) ** 2

    def __str__(self) -> str:
        if self.kind == "none":
            return "none found"
        growing = self.gain or self.multiplicative
        name = {"white": "Gaussian", "given": "as given"}.get(self.kind, self.kind)
        parts = {
            name: True,
            f"sigma {self.sigma:.3g}": True,
            f"gain {self.gain:.3g}": self.gain,
            f"{self.multiplicative:.1%} of the signal": self.multiplicative,
            f"offset {self.offset:.4g}, read noise {self.read_noise:.3g}": growing,
            f"correlation {self.correlation:.2f}": abs(self.correlation) >= 0.1,
            f"row offsets {self.row_noise:.3g}": self.row_noise,
            f"column offsets {self.column_noise:.3g}": self.column_noise,
            "clipped": (self.clipped_below, self.clipped_above) != (None, None),
            "in a colour mosaic": self.mosaic,
        }
        return ", ".join(text for text, applies in parts.items() if applies)


@dataclasses.dataclass(frozen=True)
class Levels:
    """Where an image's values lie.

    Attributes:
        low: Where the picture's range starts, outliers apart.
        high: Where it ends.
        usual_high: What nine tenths of the picture stay under.
        mean: The picture's mean.
        median: Its median.
        piled_low: Whether many pixels equal `low` and none is lower.
        piled_high: The same for `high`.
        step: The least difference between two values: 1 in 8-bit data.
        no_data: Values far from all others, which stand for missing data or for saturation.
        flat: Values that fill whole areas without noise, such as a border.
    """

    low: float = 0.0
    high: float = 0.0
    usual_high: float = 0.0
    mean: float = 0.0
    median: float = 0.0
    piled_low: bool = False
    piled_high: bool = False
    step: float = 0.0
    no_data: tuple[float, ...] = ()
    flat: tuple[float, ...] = ()
