"""Score a model on a test set, beside the paper; or run CCID's experiments."""

import argparse
import importlib
import math
from pathlib import Path

from cfm_jax.cli import options as shared
from data_pipelines.errors import InputError

_SIGMAS = {
    "scores": (15, 25, 50, 75),
    "confidence": (15, 25, 50),
    "fusion": (25,),
    "stress": (),
    "stacks": (30.6,),
}


def _sigmas(text: str) -> list[float]:
    sigmas = [float(part) for part in text.split(",")]
    if not all(0 <= sigma < math.inf for sigma in sigmas):
        raise argparse.ArgumentTypeError(f"each must be 0 or more, not {text}")
    return sigmas


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options."""
    add = parser.add_argument
    text = "set12, bsd68, cbsd68, kodak24, mcmaster, urban100, urban100_gray, cc15, fmd or a folder"
    add("--dataset", nargs="+", default=["kodak24"], metavar="SET", help=text)
    shared.add_data_dir(parser)
    shared.add_model(parser)
    add("--sigma", type=_sigmas, dest="sigmas", help="in 8-bit steps (default: 15,25,50,75)")
    text = "the noise: unclipped as in the paper (default), its Eq. 9 map, or saved as 8 bits"
    add("--protocol", choices=["paper", "variant", "clipped"], default="paper", help=text)
    text = "the network alone (default), with fusion, or with fusion and no given sigma"
    add("--mode", choices=["network", "pipeline", "blind"], default="network", help=text)
    text = (
        "PSNR and SSIM (default), confidence, quality against the weight, awkward inputs, or stacks"
    )
    add("--experiment", choices=list(_SIGMAS), default="scores", help=text)
    text = "for stacks: files of real movies to score too, nearly clean or noisy"
    add("--movies", nargs="+", type=Path, default=[], metavar="FILE", help=text)
    add("--limit", type=shared.positive(int), metavar="N", help="use only the first N images")
    add("--seed", type=int, default=0)
    add(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="FOLDER",
        help="for pictures and plots (results)",
    )
    formats = parser.add_mutually_exclusive_group().add_argument
    formats("--json", action="store_const", const="json", dest="format", default="text")
    formats("--csv", action="store_const", const="csv", dest="format")
    shared.add_fusion(parser)


def run(options: argparse.Namespace) -> int:
    """Prints one table for all the sets."""
    import cfm_jax
    from cfm_jax.evaluation import tables
    from cfm_jax.evaluation.trials import Trials
    from data_pipelines.datasets import open_dataset

    checked = shared.options_of(options)
    if options.mode == "network" and options.experiment == "scores" and checked.weight != "auto":
        raise InputError("--weight needs --mode pipeline or --mode blind")
    denoiser = cfm_jax.load(options.model, confidence=options.confidence_model)
    experiment = importlib.import_module(f"cfm_jax.evaluation.{options.experiment}")
    sigmas, rows = options.sigmas or _SIGMAS[options.experiment], []
    for name in options.dataset:
        examples = open_dataset(name, options.data_dir)[: options.limit]
        settings = options.protocol, options.mode, options.seed, options.out, not options.limit
        trials = Trials(denoiser, checked, name, examples, *settings, options.movies)
        rows += experiment.run(trials, sigmas)
    print(tables.render(rows, options.format, experiment.LEGEND))
    return 0
