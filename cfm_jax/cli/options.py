"""Argument types and options that several commands share."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """Reports a bad option in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def printable(text: object) -> str:
    """Text with control characters spelled out, so that a file's name cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def complain(error: object) -> None:
    """Prints one line about an error."""
    print(f"cfm: {printable(error)}", file=sys.stderr)


def positive(kind: Callable[[str], Any] = float) -> Callable[[str], Any]:
    """An argument type for finite numbers above zero."""

    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return value

    return number


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    """Adds `--data-dir`."""
    text = "where to look for data sets, before $CFM_DATA_DIR and the cache"
    parser.add_argument("--data-dir", type=Path, metavar="FOLDER", help=text)
