"""Any image, in memory or in a file, as a run of frames that are read one at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, Literal

import numpy as np
from PIL import Image

from data_pipelines.errors import InputError

MOST_PIXELS = 2_000_000_000

ChannelAxis = int | Literal["auto"] | None
# Puts processed frames back into the form that the image came in.
Assemble = Callable[[Iterable[np.ndarray]], Any]


def check_size(height: int, width: int) -> None:
    """Refuses a plane that is too large, before any of it is decoded."""
    if height * width > MOST_PIXELS:
        raise InputError(f"{width}x{height} pixels is past the limit of 2 gigapixels a plane")


@dataclasses.dataclass(frozen=True)
class Labels:
    """What a microscope says of a stack.

    Attributes:
        steps: Along X, Y and Z in micrometres, and along T in seconds. Zero is unknown.
        channels: Their names.
    """

    name: str = ""
    steps: Mapping[str, float] = dataclasses.field(default_factory=dict)
    channels: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Stack:
    """Frames of [height, width, samples].

    Attributes:
        shape: Any axes that run over frames, then a frame's shape.
        read: Gives a frame by its index in C order. It may be called from several threads.
        colour: Whether the first three samples are red, green and blue.
        alpha: The samples that say how opaque a pixel is.
        axes: A letter for each axis that runs over frames: T for time, Z for depth, C for channels,
            and Q if it is not known. Other letters stand for positions and the like.
        mask: Gives, for a frame's index, which of its pixels hold no picture.
        mosaic: Whether the pixels are known to be a colour sensor's 2x2 mosaic.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], np.ndarray]
    colour: bool = False
    alpha: tuple[int, ...] = ()
    axes: str = ""
    mask: Callable[[int], np.ndarray | None] | None = None
    mosaic: bool = False
    labels: Labels | None = None

    def __post_init__(self) -> None:
        if self.dtype.kind not in "uif":
            raise InputError(f"pixels must be integers or floats, not {self.dtype}")
        if not math.prod(self.shape):
            raise InputError("the image has no pixels")
        check_size(*self.shape[-3:-1])
        object.__setattr__(self, "axes", self.axes.rjust(len(self.shape) - 3, "Q"))

    def __len__(self) -> int:
        return math.prod(self.shape[:-3])

    def channel_of(self, index: int) -> int:
        """A frame's place on the channel axis."""
        axis = self.axes.find("C")
        return 0 if axis < 0 else int(np.unravel_index(index, self.shape[:-3])[axis])

    def parts(self) -> list[slice]:
        """The samples that make a picture together: RGB, or else each one alone. Never alpha."""
        alone = range(3 * self.colour, self.shape[-1])
        return [slice(0, 3)] * self.colour + [slice(i, i + 1) for i in alone if i not in self.alpha]

    def with_colour(self, colour: bool | None) -> "Stack":
        """The same frames, with the user's word on whether they are RGB."""
        if colour and self.shape[-1] - len(self.alpha) < 3:
            raise InputError("colour needs three channels in each pixel")
        return self if colour is None else dataclasses.replace(self, colour=colour)


def from_array(
    array: np.ndarray, channel_axis: ChannelAxis = "auto", colour: bool | None = None
) -> tuple[Stack, Assemble]:
    """Rows and columns are the last two axes besides `channel_axis`, where None means gray."""
    if channel_axis == "auto":
        if array.ndim > 2 and array.shape[-1] not in (1, 3, 4):
            raise InputError(
                f"shape {array.shape} is ambiguous: name its channel axis with channel_axis "
                "(--channel-axis), or give None (none) for a stack of gray planes"
            )
        channel_axis = -1 if array.ndim > 2 else None
    if array.ndim < 2 + (channel_axis is not None):
        raise InputError(f"shape {array.shape} has no rows and columns to denoise")
    if channel_axis is not None and channel_axis not in range(-array.ndim, array.ndim):
        raise InputError(f"shape {array.shape} has no axis {channel_axis}")

    def channels_last(x: np.ndarray) -> np.ndarray:
        return x[..., None] if channel_axis is None else np.moveaxis(x, channel_axis, -1)

    frames = channels_last(array)
    leading, samples = frames.shape[:-3], frames.shape[-1]
    stack = Stack(frames.shape, array.dtype, lambda i: frames[np.unravel_index(i, leading)])
    if colour is None:
        if (
            samples == 4
            and array.dtype != np.uint8
            and frames[..., 3].min() != frames[..., 3].max()
        ):
            raise InputError(
                "four channels are ambiguous: give colour=True (--colour) for RGBA, "
                "or colour=False (--no-colour) to denoise each alone"
            )
        colour = samples in (3, 4)

    def assemble(processed: Iterable[np.ndarray]) -> np.ndarray:
        first = next(processed := iter(processed))
        out = np.empty(
            array.shape, array.dtype if first.dtype.name == array.dtype.name else first.dtype
        )
        for index, frame in zip(np.ndindex(leading), chain([first], processed), strict=True):
            channels_last(out)[index] = frame
        return out

    alpha = (3,) if colour and samples == 4 else ()
    return dataclasses.replace(stack, alpha=alpha).with_colour(colour), assemble


def is_gray_palette(palette: Any) -> bool:
    """Whether every entry of a palette, given as red, green and blue in turn, is a gray."""
    return not np.ptp(np.reshape(palette, (-1, 3)), axis=1).any()


def from_pillow(image: Image.Image) -> tuple[Stack, Assemble]:
    """Palettes, and other modes whose numbers are not intensities, become gray or RGB."""
    if image.mode in ("1", "P", "PA", "YCbCr", "LAB", "HSV"):
        gray = image.mode == "1" or (image.mode[0] == "P" and is_gray_palette(image.getpalette()))
        image = image.convert(("L" if gray else "RGB") + "A" * image.has_transparency_data)
    frame, bands = np.atleast_3d(np.asarray(image)), image.getbands()
    alpha = tuple(i for i, band in enumerate(bands) if band in "AaX")

    def assemble(processed: Iterable[np.ndarray]) -> Image.Image:
        (pixels,) = processed
        if pixels.dtype != frame.dtype:
            if len(bands) > 1:
                raise InputError("a PIL image cannot hold colour as float32; give an array")
            return Image.fromarray(pixels[..., 0])
        out = Image.frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes())
        out.info.update(image.info)
        return out

    return Stack(frame.shape, frame.dtype, lambda _: frame, "R" in bands, alpha), assemble
