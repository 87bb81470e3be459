"""Open a local page that shows what the network did, with a slider to dial it out."""

import argparse
from pathlib import Path

from cfm_jax.cli import options as shared
from data_pipelines.errors import InputError


def add_options(parser: argparse.ArgumentParser) -> None:
    """The denoising options set where the page's controls start."""
    add = parser.add_argument
    add(
        "inputs", nargs="*", type=Path, metavar="INPUT", help="files or folders (default: a sample)"
    )
    add("--deep", type=Path, metavar="FILE", help="another tool's result for the one input")
    add("--reference", type=Path, metavar="FILE", help="the clean image of the one input")
    add("--port", type=int, default=0, help="default: any free one")
    add("--no-browser", action="store_true", help="only print the address")
    shared.add_deep_scale(parser)
    shared.add_model(parser)
    shared.add_denoising(parser)


def run(options: argparse.Namespace) -> int:
    """Serves until Ctrl-C."""
    from cfm_jax.viewer.server import serve
    from cfm_jax.viewer.session import Session

    if not 0 <= options.port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {options.port}")
    with Session(
        options.inputs,
        shared.request_of(options),
        reference=options.reference,
        model=options.model,
        confidence=options.confidence_model,
        sigma_file=options.sigma
        if isinstance(options.sigma, str) and options.sigma != "auto"
        else None,
    ) as session:
        serve(session, options.port, browser=not options.no_browser)
    return 0
