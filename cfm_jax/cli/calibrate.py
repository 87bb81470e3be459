"""Measure the error bound on your own noisy and clean pairs, and write a model that has it."""

import argparse
from pathlib import Path

from cfm_jax.cli import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options."""
    add = parser.add_argument
    add("pairs", nargs="+", type=Path, metavar="FOLDER", help="with noisy/ and clean/ in it")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="to use as --model")
    add("--model", default="auto", help="default: the shipped network that suits most pairs")
    add("--confidence-model", metavar="CHECKPOINT", help="a confidence network trained for --model")


def run(options: argparse.Namespace) -> int:
    """Prints the coverage before and after."""
    import cfm_jax
    from cfm_jax.training import pairs

    denoiser = cfm_jax.load(options.model, confidence=options.confidence_model)
    before, after = pairs.calibrate_on_pairs(denoiser, options.pairs, options.output)
    earlier = "" if before is None else f"{before:.1%} before, and "
    print(
        f"{shared.printable(options.output)}: the bound covers {earlier}{after:.1%} of blocks now, "
        "with each image left out of its own calibration."
    )
    return 0
