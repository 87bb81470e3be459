"""The `cfm` command. Each subcommand imports what it needs only when it runs."""

import signal
import sys
from collections.abc import Sequence

from cfm_jax import runtime
from cfm_jax.cli import calibrate, denoise, evaluate, export, fuse, train, tune, view
from cfm_jax.cli.options import Parser, complain
from data_pipelines.errors import InputError


def make_parser() -> Parser:
    """The options of every command."""
    parser = Parser(prog="cfm", description="Denoise images, and see how far to trust the result.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (denoise, fuse, view, tune, calibrate, train, evaluate, export):
        summary = str(command.__doc__).splitlines()[0]
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=summary, description=summary)
        command.add_options(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    options = make_parser().parse_args(arguments)
    runtime.allocate_gpu_memory_on_demand()
    runtime.keep_freed_memory()
    runtime.collect_garbage_rarely()
    runtime.ignore_abandoned_reads()
    runtime.lock_progress_bars_by_thread()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that drafts are cleared away.
    try:
        return options.run(options)
    except (InputError, OSError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        print("cfm: interrupted", file=sys.stderr)
        return 130
