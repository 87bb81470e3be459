"""Rate another tool's denoised or super-resolved image, and fuse it with a reliable one."""

import argparse
from pathlib import Path

from cfm_jax.cli import denoise
from cfm_jax.cli import options as shared

run = denoise.run


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the two images to the shared options."""
    add = parser.add_argument
    add(
        "inputs", nargs=1, type=Path, metavar="INPUT", help="the file that the other tool was given"
    )
    add(
        "--deep",
        type=Path,
        required=True,
        metavar="FILE",
        help="its result: 1, 2, 3 or 4 times the size",
    )
    add("-o", "--output", required=True, metavar="OUT", help="the file to write")
    shared.add_deep_scale(parser)
    shared.add_denoising(parser)
    shared.add_writing(parser)
    parser.set_defaults(model="auto", confidence_model=None, stack=False)
