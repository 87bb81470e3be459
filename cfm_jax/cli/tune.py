"""Adapt the network to your own noisy images. No clean ones are needed."""

import argparse
from pathlib import Path

from cfm_jax.cli import options as shared


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options."""
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="NOISY", help="files or folders of one instrument")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="to use as --model")
    add("--minutes", type=shared.positive(), default=10.0, help="of training (default: 10)")
    add("--model", default="auto", help="what to start from (default: the shipped networks)")
    shared.add_channel_axis(parser)


def run(options: argparse.Namespace) -> int:
    """Says whether the weights changed, and where the picture is."""
    import cfm_jax

    keywords = {name: getattr(options, name) for name in ("minutes", "model", "channel_axis")}
    outcome = cfm_jax.tune(options.inputs, options.output, **keywords)
    verdict = (
        f"tuned, for an estimated gain of {outcome.gain:.2f} dB on held-out noisy data"
        if outcome.tuned
        else "no clear gain on held-out noisy data, so it keeps the starting weights"
    )
    folder, picture = options.output, options.output / "training" / "before-after.png"
    print(shared.printable(f"{folder}: {verdict}. See {picture}, and use --model {folder}."))
    return 0
