"""Frozen descriptions of the networks, and their presets."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class CFMNetConfig:
    """CFMNet (Du et al.). The defaults are the paper's colour network.

    Attributes:
        channels: 1 for gray, 3 for colour.
        image_widths: Features of the image branch at each scale, finest first.
        condition_widths: The same for the noise level branch.
        modules: RS-CFM modules in each stage at each scale.
        operations: Residual operations in a module (Table VII).
        modulation: The form of Table VI, or "none" for Table V's "w/o CFM".
        short_skips: False is Table V's "w/o Res".
        image_modulation: False is Table V's "w/o ImMod".
        compact: Work at half resolution, with strided convolutions and added skips, in place
            of the paper's max-pooling and concatenated skips.
        batch_norm: Whether BatchNorm is there, and not yet folded.
    """

    channels: int = 3
    image_widths: tuple[int, ...] = (64, 128, 256)
    condition_widths: tuple[int, ...] = (64, 128, 256)
    modules: tuple[int, ...] = (1, 1, 2)
    operations: int = 2
    modulation: Literal["shift", "scale", "affine", "none"] = "shift"
    short_skips: bool = True
    image_modulation: bool = True
    compact: bool = False
    batch_norm: bool = True

    def __post_init__(self) -> None:
        if self.modulation not in ("shift", "scale", "affine", "none"):
            raise ValueError(f"modulation is shift, scale, affine or none, not {self.modulation}")
        if not len(self.image_widths) == len(self.condition_widths) == len(self.modules):
            raise ValueError("image_widths, condition_widths and modules need one entry a scale")
        if self.compact and self.batch_norm:
            raise ValueError("the compact layout has no BatchNorm")
        if self.operations < 1:
            raise ValueError("a module needs at least one operation")

    @property
    def multiple(self) -> int:
        """What an input's sides must divide by."""
        return 2 ** (len(self.modules) - 1 + self.compact)

    def gain(self, compact: float) -> float:
        """A kernel's initial gain: the paper uses He's throughout."""
        return compact if self.compact else 2**0.5


@dataclasses.dataclass(frozen=True)
class DnCNNConfig:
    """DnCNN (Zhang et al., 2017). It ignores the noise level."""

    channels: int = 1
    depth: int = 17
    width: int = 64
    batch_norm: bool = True
    multiple = 1


@dataclasses.dataclass(frozen=True)
class FFDNetConfig:
    """FFDNet (Zhang et al., 2018). The defaults are its colour network."""

    channels: int = 3
    depth: int = 12
    width: int = 96
    batch_norm: bool = True
    multiple = 2


@dataclasses.dataclass(frozen=True)
class ConfidenceConfig:
    """The network that rates each 8x8 block. The defaults are CCID's.

    Attributes:
        widths: Features at each scale, the last being one position a block.
        compact: Work from half resolution on companded inputs, and predict a bound on the error
            and a correction too, in place of CCID's confidence alone.
    """

    channels: int = 1
    widths: tuple[int, ...] = (64, 128, 256, 512)
    compact: bool = False
    batch_norm: bool = True
    multiple = 8


Config = CFMNetConfig | DnCNNConfig | FFDNetConfig | ConfidenceConfig


def _compact(
    image: tuple[int, ...], condition: int, modules: tuple[int, ...], operations: int = 2
) -> CFMNetConfig:
    conditions = (condition,) * len(image)
    return CFMNetConfig(
        3, image, conditions, modules, operations, "scale", compact=True, batch_norm=False
    )


# The first preset of each model is its default.
PRESETS: dict[str, dict[str, Config]] = {
    "cfmnet": {
        "small": _compact((64, 96, 96), 16, (1, 1, 2)),
        "base": _compact((128, 128, 128), 32, (1, 3, 2)),
        "fast": _compact((32, 80, 96), 8, (1, 2, 4), operations=1),
        "tiny": _compact((32, 32), 8, (1, 1)),
        "paper": CFMNetConfig(),
        "paper-gray": CFMNetConfig(channels=1),
    },
    "dncnn": {
        "gray": DnCNNConfig(),
        "colour": DnCNNConfig(channels=3, depth=20),
        "tiny": DnCNNConfig(depth=4, width=16),
    },
    "ffdnet": {
        "colour": FFDNetConfig(),
        "gray": FFDNetConfig(channels=1, depth=15, width=64),
        "tiny": FFDNetConfig(depth=4, width=16),
    },
    "confidence": {
        "small": ConfidenceConfig(3, (24, 64, 96), compact=True, batch_norm=False),
        "fast": ConfidenceConfig(3, (12, 32, 64), compact=True, batch_norm=False),
        "paper": ConfidenceConfig(),
    },
}
