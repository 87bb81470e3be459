"""Train a denoiser or a confidence network; the same command again resumes."""

import argparse
import dataclasses
import json
import math
from pathlib import Path

from cfm_jax.cli.options import add_data_dir, positive


def _field(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    return name, value if value.isalpha() and value not in ("true", "false") else json.loads(value)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Options that are left out take their defaults from `Settings`."""
    add = parser.add_argument
    add("--model", choices=["cfmnet", "confidence", "dncnn", "ffdnet"], default="cfmnet")
    add("--preset", help="for cfmnet: small (default), base, tiny, paper or paper-gray")
    add("--config", type=_field, nargs="+", metavar="FIELD=VALUE", help="changes to the preset")
    add("--recipe", choices=["fast", "paper"], help="default: paper for the paper presets")
    add(
        "--noise",
        choices=["known", "camera", "both"],
        help="camera is noise of unknown kind and level",
    )
    add("--sigma", type=positive(), help="train at this one noise level, in 8-bit steps")
    add("--data", nargs="+", metavar="SET", help="folders, packs or TFDS names (default: bsds500)")
    add("--scenes", type=positive(int), metavar="COUNT", help="add this many generated scenes")
    add_data_dir(parser)
    add("--steps", type=positive(int), help="the length of the schedule")
    add("--minutes", type=positive(), help="let the schedule follow the clock instead")
    add("--batch", type=positive(int), help="patches a step, over all devices")
    add("--patch", type=positive(int), help="a patch's side")
    add("--rate", type=positive(), help="the peak learning rate")
    add("--decay", type=float, metavar="SHARE", help="of the run, over which the rate falls (0.9)")
    add("--seed", type=int)
    add("--init", metavar="CHECKPOINT", help="fine-tune this checkpoint or shipped model")
    add("--denoiser", metavar="CHECKPOINT", help="what a confidence network rates (default: small)")
    add("--out", type=Path, metavar="FOLDER", help="default: runs/MODEL[-PRESET]")
    add("--interval", type=positive(), default=300, help="seconds between checkpoints (300)")
    pieces = parser.add_argument_group("training elsewhere, in pieces").add_argument
    pieces("--pack", type=Path, metavar="FILE.npz", help="only write --data into this one file")
    pieces("--parts", type=positive(int), default=1, help="split the pack into this many files")
    pieces("--piece", type=Path, metavar="FILE.npz", help="go on from, and save to, this file")
    text = "save and exit this long after starting"
    pieces("--stop-after", type=positive(), default=math.inf, metavar="MINUTES", help=text)
    hosts = parser.add_argument_group("several hosts").add_argument
    hosts("--coordinator", metavar="HOST:PORT", help="host 0's address; auto on SLURM or a TPU pod")
    hosts("--hosts", type=positive(int), help="how many processes there are")
    hosts("--host-id", type=int, help="this one's number, from 0")


def run(options: argparse.Namespace) -> int:
    """Trains. The status is 130 if a signal stopped it."""
    import jax

    from cfm_jax import runtime

    if options.coordinator == "auto":
        jax.distributed.initialize()
    elif options.coordinator:
        jax.distributed.initialize(
            options.coordinator,
            options.hosts,
            options.host_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )
    runtime.use_compilation_cache()

    from cfm_jax.training import data, monitor
    from cfm_jax.training.loop import train
    from cfm_jax.training.settings import Settings

    given = {field.name: getattr(options, field.name) for field in dataclasses.fields(Settings)}
    given["config"] = dict(options.config or [])
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    if options.pack:
        where = options.pack, options.parts, options.data_dir
        print(*data.write_pack(settings.data, *where, monitor.say), sep="\n")
        return 0
    out = options.out or Path("runs", "-".join(filter(None, [options.model, options.preset])))
    limits = {name: getattr(options, name) for name in ("interval", "piece", "stop_after")}
    return 0 if train(settings, out, data_dir=options.data_dir, **limits) else 130
