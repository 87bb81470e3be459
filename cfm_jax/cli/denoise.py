"""Denoise image files, or whole folders."""

import argparse
from pathlib import Path

from cfm_jax.cli import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the inputs to the shared options."""
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file or a folder")
    text = "a file, or a folder for several inputs (default: NAME-denoised, beside each input)"
    parser.add_argument("-o", "--output", metavar="OUT", help=text)
    text = "take the files, in numbered order, as the frames of one movie or burst"
    parser.add_argument("--stack", action="store_true", help=text)
    shared.add_model(parser)
    shared.add_denoising(parser)
    shared.add_writing(parser)


def run(options: argparse.Namespace) -> int:
    """The status is 1 if any file failed."""
    from cfm_jax.cli.batch import run_batch

    return run_batch(options)
