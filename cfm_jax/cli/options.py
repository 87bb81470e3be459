"""Argument types and options that several commands share."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from cfm_jax.inference.options import ENLARGERS, FILTERS, FUSIONS, Options

if TYPE_CHECKING:
    from cfm_jax.files.restore import Request


class Parser(argparse.ArgumentParser):
    """Reports a bad option in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def printable(text: object) -> str:
    """Text with control characters spelled out, so that a file's name cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(error: object) -> None:
    """Prints one line about an error."""
    print(f"cfm: {printable(error)}", file=sys.stderr)


def positive(kind: Callable[[str], Any] = float) -> Callable[[str], Any]:
    """An argument type for finite numbers above zero."""

    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    """Adds `--data-dir`."""
    text = "where to look for data sets, before $CFM_DATA_DIR and the cache"
    parser.add_argument("--data-dir", type=Path, metavar="FOLDER", help=text)


def add_model(parser: argparse.ArgumentParser) -> None:
    """Adds the choice of networks."""
    add = parser.add_argument
    text = "auto (default), fast, small, small-blind, or a checkpoint or run"
    add("--model", default="auto", help=text)
    add("--best", action="store_true", help="average eight passes: slower, and a little better")
    add("--confidence-model", metavar="CHECKPOINT", help="a confidence network trained for --model")


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _axis(text: str) -> int | str | None:
    return None if text.lower() == "none" else text if text == "auto" else int(text)


def add_channel_axis(parser: argparse.ArgumentParser) -> None:
    """Adds `--channel-axis`."""
    text = "for arrays without named axes: that of channels, or none for a stack of gray planes"
    parser.add_argument("--channel-axis", type=_axis, default="auto", metavar="AXIS", help=text)


def add_fusion(parser: argparse.ArgumentParser) -> None:
    """Adds the fields of `Options` that concern fusion."""
    add = parser.add_argument_group("fusion").add_argument
    add("--weight", type=_number_or_text, default="auto", help="auto, or 0 (filter) to 1 (network)")
    add("--fusion", choices=FUSIONS, default=FUSIONS[0], help="default: dct")
    add("--filter", choices=FILTERS + ENLARGERS, help="the reliable image (default: gaussian)")
    add("--strength", type=float, help="the filter's, in place of one that follows the noise")
    text = "let confidence adjust the weight from place to place (default)"
    add("--guided", action=argparse.BooleanOptionalAction, default=True, help=text)


def add_denoising(parser: argparse.ArgumentParser) -> None:
    """Adds what `request_of` reads."""
    add = parser.add_argument_group("the image").add_argument
    text = "auto (default), the noise's deviation in the image's units, or a file with a map of it"
    add("--sigma", type=_number_or_text, default="auto", help=text)
    add("--data-range", type=float, metavar="FULL", help="the full scale (default: inferred)")
    text = "treat three channels as RGB, or each alone (default: as the file says)"
    add("--colour", action=argparse.BooleanOptionalAction, help=text)
    add_channel_axis(parser)
    text = "how many planes on each side may help a plane of a stack: auto (default), or 0"
    add("--neighbours", type=_number_or_text, default="auto", metavar="N", help=text)
    add("--despeckle", action="store_true", help="remove hot pixels, which are otherwise kept")
    text = "put back this share of the removed luminance noise, from 0 (default) to 1"
    add("--grain", type=float, default=0.0, help=text)
    add(
        "--dtype",
        choices=["float32"],
        help="write the unrounded result (default: the input's type)",
    )
    add_fusion(parser)


def add_deep_scale(parser: argparse.ArgumentParser) -> None:
    """Adds `--deep-scale`."""
    text = "the deep file's value over the input's, for the same light (default: inferred)"
    parser.add_argument("--deep-scale", type=positive(), metavar="RATIO", help=text)


def add_writing(parser: argparse.ArgumentParser) -> None:
    """Adds the options about what is written."""
    add = parser.add_argument_group("output").add_argument
    text = "a .tif of values or a .png overlay; just tif or png puts one beside each output"
    add("--confidence-map", metavar="FILE", help=text)
    add(
        "--error-bound",
        metavar="FILE",
        help="a .tif, or just tif, of each block's 90%% error bound",
    )
    text = "the results' format (default: each input's own, or a lossless one)"
    add("--format", choices=["jpg", "png", "tif", "webp"], help=text)
    text = "a dask.distributed scheduler, whose workers can read the input"
    add("--scheduler", metavar="ADDRESS", help=text)
    add("--overwrite", action="store_true", help="replace existing files")
    add("--json", action="store_true", help="print a line of JSON for each file")


def options_of(options: argparse.Namespace, **changes: Any) -> Options:
    """The fields of `Options` that a command has."""
    names = (field.name for field in dataclasses.fields(Options))
    return Options(**{name: getattr(options, name) for name in names if name in options} | changes)


def request_of(options: argparse.Namespace) -> Callable[[Path], "Request"]:
    """Checks the options, reads a sigma map, and gives what makes each file's request."""
    from cfm_jax.files.restore import Request
    from data_pipelines.files import read_pixels

    sigma = options.sigma
    if isinstance(sigma, str) and Path(sigma).suffix:
        sigma = read_pixels(Path(sigma))
    checked, deep = options_of(options, sigma=sigma), getattr(options, "deep", None)
    return lambda source: Request(source, checked, deep, options.channel_axis, options.colour)
