"""Remembers what each output was made from, so that a batch skips only work that is truly done.

Receipts live in the cache. Without one, an existing output is reported and never trusted.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cfm_jax.files.restore import Request
from data_pipelines.cache import cache_folder
from data_pipelines.errors import FileError


def _digest(value: object) -> str:
    def plain(x: object) -> str:
        return hashlib.sha256(x.tobytes()).hexdigest() if isinstance(x, np.ndarray) else str(x)

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()


def _state(path: Path) -> str:
    status = path.stat()
    return _digest([path.resolve(), status.st_size, status.st_mtime_ns])


def _receipt(request: Request, weights: object, outputs: Sequence[Path]) -> tuple[Path, list[str]]:
    settings = dataclasses.asdict(request) | {"source": None}
    parts = [
        _state(request.source),
        _digest([settings, weights]),
        _digest(list(map(_state, outputs))),
    ]
    return cache_folder() / "receipts" / _digest(outputs[0].resolve()), parts


def record(request: Request, weights: object, outputs: Sequence[Path]) -> None:
    """Notes that `outputs` were just made. A cache that cannot be written is no failure."""
    with contextlib.suppress(OSError):
        path, parts = _receipt(request, weights, outputs)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(parts))


def is_done(request: Request, weights: object, outputs: Sequence[Path]) -> bool:
    """Whether `outputs` were made by this very request. Raises if others are in their way."""
    if not all(output.is_file() for output in outputs):
        return False
    path, parts = _receipt(request, weights, outputs)
    stored = path.read_text().split() if path.is_file() else []
    if stored == parts:
        return True
    if stored[2:] != parts[2:]:
        cause = "is not known to come from this input"
    else:
        other = "from another input" if stored[0] != parts[0] else "with other options or weights"
        cause = f"was made {other}"
    raise FileError(f"{outputs[0]}: exists already, and {cause}; pass --overwrite to replace it")
