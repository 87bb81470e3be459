"""One image of a data set."""

import dataclasses
import enum
from collections.abc import Callable

import numpy as np


class Kind(enum.IntEnum):
    """Where an image comes from. Training draws from each kind in fixed shares."""

    PHOTO = 0
    DRAWING = 1
    SPECIMEN = 2
    PAIR = 3


@dataclasses.dataclass(frozen=True)
class Example:
    """A clean image and, in a set of real noise, its noisy twin. Each loads as [H, W, 1 or 3].

    Attributes:
        encoded: Gives the files' own bytes, the clean one first, if there are files.
        generated: What a generated scene shows.
    """

    name: str
    clean: Callable[[], np.ndarray]
    noisy: Callable[[], np.ndarray] | None = None
    _: dataclasses.KW_ONLY
    encoded: Callable[[], list[bytes]] | None = None
    generated: Kind | None = None

    @property
    def kind(self) -> Kind:
        """A pair, a generated scene, or else a photo."""
        return Kind.PAIR if self.noisy else self.generated or Kind.PHOTO

    def images(self) -> list[np.ndarray]:
        """The clean image, then the noisy one if there is one."""
        return [load() for load in (self.clean, self.noisy) if load]
