"""What an image file holds: its pixels, and what it says about them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.stack import Stack

# For each of a picture's stacks, its new frames.
Frames = Sequence[Iterable[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Resumable:
    """Frames that can start anywhere. Equal keys mean equal frames."""

    key: str
    starting_at: Callable[[int], Iterable[np.ndarray]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.starting_at(0))


def gathered(stack: Stack, frames: Iterable[np.ndarray]) -> np.ndarray:
    """New frames as one array, for a library that cannot write them one by one."""
    return np.fromiter(frames, (stack.dtype, stack.shape[-3:]), len(stack))


@dataclasses.dataclass(frozen=True)
class Metadata:
    """What carries over from one format to another.

    Attributes:
        resolution: Pixels per inch, across and down.
        orientation: EXIF's code, from 1 to 8. Pixels always stay in their stored order.
        chunks: A PNG's colour and text chunks, as it stores them.
        premultiplied: Whether colours have been multiplied by alpha.
    """

    icc: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None
    resolution: tuple[float, float] | None = None
    orientation: int = 1
    cmyk: bool = False
    chunks: bytes = b""
    premultiplied: bool = False

    def upright(self, frame: np.ndarray) -> np.ndarray:
        """A frame as it is meant to be seen, for formats that cannot store an orientation."""
        frame = frame.swapaxes(0, 1) if self.orientation > 4 else frame
        down = -1 if self.orientation in (3, 4, 7, 8) else 1
        across = -1 if self.orientation in (2, 3, 6, 7) else 1
        return frame[::down, ::across]


@dataclasses.dataclass(frozen=True)
class Picture:
    """An open image file.

    Attributes:
        rewrite: Writes new frames in this very file's layout, as a file of `format`.
        develop: Turns a raw mosaic into RGB, for other formats.
        files: All the files that it is spread over, if there are several.
    """

    format: str
    stacks: Sequence[Stack]
    metadata: Metadata = dataclasses.field(default_factory=Metadata)
    rewrite: Callable[[Sequence[Stack], Path, Frames], None] | None = None
    develop: Callable[[np.ndarray], np.ndarray] | None = None
    files: Sequence[Path] = ()

    def as_type(self, dtype: np.dtype) -> "Picture":
        """A model for an output whose frames have another type."""
        stacks = [dataclasses.replace(stack, dtype=dtype) for stack in self.stacks]
        return dataclasses.replace(self, stacks=stacks)

    def stored_as(self, other: Metadata) -> "Picture":
        """The same picture with its pixels in the order of `other`'s orientation."""
        undo = Metadata(orientation={6: 8, 8: 6}.get(other.orientation, other.orientation))
        turned = (self.metadata.orientation > 4) != (other.orientation > 4)

        def reordered(stack: Stack) -> Stack:
            *leading, height, width, samples = stack.shape
            shape = (*leading, width, height, samples) if turned else stack.shape
            return dataclasses.replace(
                stack,
                shape=shape,
                read=lambda i: undo.upright(self.metadata.upright(stack.read(i))),
            )

        metadata = dataclasses.replace(self.metadata, orientation=other.orientation)
        return Picture(self.format, [reordered(stack) for stack in self.stacks], metadata)
