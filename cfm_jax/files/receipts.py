"""Remembers what each output was made from, so that a batch skips only work that is truly done.

Receipts live in the cache. Without one, an existing output is reported and never trusted.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cfm_jax.files.restore import Request
from data_pipelines.cache import cache_folder
from data_pipelines.errors import FileError


def _digest(value: object) -> str:
    def plain(x: object) -> str:
        return hashlib.sha256(x.tobytes()).hexdigest() if isinstance(x, np.ndarray) else str(x)

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()


def _state(path: Path) -> str:
    statuses = [x.stat() for x in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    return _digest([path.resolve(), [(x.st_size, x.st_mtime_ns) for x in statuses]])


class Work(NamedTuple):
    """Digests of what goes into an output."""

    inputs: str
    settings: str

    @classmethod
    def of(cls, request: Request, weights: object, others: Sequence[Path]) -> "Work":
        """`others` are more files that the image is spread over."""
        inputs = [*(request.series or [request.source]), *others, *filter(None, [request.deep])]
        settings = dataclasses.asdict(request) | {"source": None}
        return cls(_digest(list(map(_state, inputs))), _digest([settings, weights]))

    @property
    def key(self) -> str:
        """Both in one."""
        return _digest(self)


def _receipt(work: Work, outputs: Sequence[Path]) -> tuple[Path, list[str]]:
    path = cache_folder() / "receipts" / _digest(outputs[0].resolve())
    return path, [*work, _digest(list(map(_state, outputs)))]


def record(work: Work, outputs: Sequence[Path]) -> None:
    """Notes that `outputs` were just made. A cache that cannot be written is no failure."""
    with contextlib.suppress(OSError):
        path, parts = _receipt(work, outputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(parts))


def is_done(work: Work, outputs: Sequence[Path]) -> bool:
    """Whether `outputs` were made by this very request. Raises if others are in their way."""
    if not all(output.exists() for output in outputs):
        return False
    path, parts = _receipt(work, outputs)
    stored = path.read_text().split() if path.is_file() else []
    if stored == parts:
        return True
    if stored[2:] != parts[2:]:
        cause = "is not known to come from this input"
    else:
        other = "from another input" if stored[0] != parts[0] else "with other options or weights"
        cause = f"was made {other}"
    raise FileError(f"{outputs[0]}: exists already, and {cause}; pass --overwrite to replace it")
