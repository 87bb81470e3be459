"""Write a denoising network as ONNX, for images of any size."""

import argparse
import importlib.util
from pathlib import Path

from data_pipelines.errors import InputError


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a shipped name, a checkpoint or a run")
    add("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    add("--overwrite", action="store_true", help="replace an existing file")


def run(options: argparse.Namespace) -> int:
    """Writes the file."""
    if not importlib.util.find_spec("onnx"):
        raise InputError("export needs one more package: pip install onnx")
    import cfm_jax
    from cfm_jax import export

    export.write(cfm_jax.load(options.model).network(), options.output, overwrite=options.overwrite)
    return 0
