"""Measure the error bound on your own pairs or repeated captures, and write a model that has it."""

import argparse
import statistics
from pathlib import Path

from cfm_jax.cli import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options."""
    add = parser.add_argument
    text = "a folder with noisy/ and clean/ in it, or files or folders of repeated captures"
    add("sources", nargs="+", type=Path, metavar="IMAGES", help=text)
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="to use as --model")
    add("--model", default="auto", help="default: the shipped networks")
    add("--confidence-model", metavar="CHECKPOINT", help="a confidence network trained for --model")
    shared.add_channel_axis(parser)


def run(options: argparse.Namespace) -> int:
    """Prints the coverage before and after."""
    import cfm_jax
    from cfm_jax.training import instrument

    denoiser = cfm_jax.load(options.model, confidence=options.confidence_model)
    before, after = instrument.calibrate_on(
        denoiser, options.sources, options.output, options.channel_axis
    )
    earlier = "" if before is None else f"{statistics.mean(before):.1%} before, and "
    print(
        shared.printable(
            f"{options.output}: on {len(after)} scenes, each left out of its own calibration, the "
            f"bound covers {earlier}{statistics.mean(after):.1%} of blocks now. "
            f"See {options.output / instrument.PLOT}."
        )
    )
    return 0
