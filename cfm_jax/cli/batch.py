"""The work of `cfm denoise` and `cfm fuse`: every file is tried, and gets a line or a record."""

import argparse
import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

import cfm_jax
from cfm_jax import checkpoints
from cfm_jax.cli.options import complain, printable, request_of
from cfm_jax.files import naming, receipts
from cfm_jax.files.restore import open_pipelines, write_result
from cfm_jax.inference import tiling
from cfm_jax.inference.denoiser import Denoiser
from data_pipelines.errors import InputError, errors_naming
from data_pipelines.files import FORMATS

_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def _maps(options: argparse.Namespace, output: Path) -> dict[str, Path]:
    """A map's file is named outright, or by its format alone to go beside each output."""
    return {
        name: Path(text) if "." in text else output.with_name(f"{output.name}{mark}.{text}")
        for name, mark in naming.MAP_MARKS.items()
        if (text := getattr(options, name))
    }


def _restore(
    denoiser: Denoiser,
    options: argparse.Namespace,
    source: Path,
    output: Path,
    progress: Callable[[float], None],
) -> dict[str, Any]:
    request, start = options.request(source), time.perf_counter()
    with open_pipelines(denoiser, request) as (picture, pipelines):
        if not options.named:
            output = naming.lossless(output, picture)
        maps = _maps(options, output)
        paths = [output, *maps.values()]
        read = {path.resolve() for path in (source, request.deep) if path}
        if len({path.resolve() for path in paths}) < len(paths) or read & {
            p.resolve() for p in maps.values()
        }:
            raise InputError("each map needs a file of its own")
        record = {"output": str(output), **{name: str(path) for name, path in maps.items()}}
        if (
            options.batch
            and not options.overwrite
            and receipts.is_done(request, options.weights, paths)
        ):
            progress(1)
            return {**record, "status": "skipped"}
        channels = write_result(
            picture, pipelines, output, progress, **maps, overwrite=options.overwrite
        )
    receipts.record(request, options.weights, paths)
    return {
        **record,
        "status": "done",
        "channels": channels,
        "seconds": round(time.perf_counter() - start, 3),
    }


def _describe(record: dict[str, Any]) -> str:
    head = f"{record['input']} -> {record['output']}"
    if record["status"] == "skipped":
        return f"{head}: done already"
    channels = record["channels"]
    lines = [
        f"Noise: {channel['description']}. "
        + (
            "The image is unchanged."
            if channel["noise"] == "none" and channel["model"]
            else f"Model: {channel['model'] or 'another tool'}. Weight: {channel['weight']:g}."
        )
        for channel in channels
    ]
    if not all(channel["calibrated"] for channel in channels):
        lines.append("Confidence is not calibrated for this network.")
    if any(channel["coarse"] for channel in channels):
        lines.append("Integers are coarse for this signal; --dtype float32 keeps the fractions.")
    return f"{head}: {' '.join(lines)}"


def run_batch(options: argparse.Namespace) -> int:
    """Works through `options.inputs`, and gives the exit status."""
    first, out = options.inputs[0], Path(options.output) if options.output else None
    options.batch = len(options.inputs) > 1 or first.is_dir()
    options.named = out and not (options.batch or out.is_dir() or options.output[-1] in "/\\")
    if options.batch and any("." in (getattr(options, name) or "") for name in naming.MAP_MARKS):
        raise InputError("with several inputs, name a map by its format alone: png or tif")
    if options.batch and out and out.suffix.lower() in FORMATS and not out.is_dir():
        raise InputError(f"{out}: several inputs need a folder for their results, not one file")
    outputs = {first: out} if out and options.named else naming.batch(options.inputs, out)
    options.request = request_of(options)
    denoiser = cfm_jax.load(options.model, confidence=options.confidence_model)
    names = (
        checkpoints.DEFAULT if options.model == "auto" else options.model,
        options.confidence_model,
    )
    options.weights = options.model, [checkpoints.version_of(name) for name in names if name]
    bar = tqdm(total=len(outputs), bar_format=_BAR, leave=False, disable=None, delay=1)
    stopped, status = threading.Event(), 0

    def progress(share: float) -> None:
        if stopped.is_set():  # Ctrl-C reaches only the main thread.
            raise KeyboardInterrupt
        bar.update(min(share, len(outputs) - bar.n))

    def attempt(source: Path) -> dict[str, Any]:
        try:
            with errors_naming(
                source, "failed", Exception
            ):  # Nothing in one file may end the batch.
                record = _restore(denoiser, options, source, outputs[source], progress)
            return {"input": str(source), **record}
        except InputError as error:
            return {"input": str(source), "status": "failed", "error": str(error)}

    try:
        for record in tiling.in_parallel(attempt, outputs):
            bar.clear()
            if failed := record["status"] == "failed":
                status = 1
                complain(record["error"])
            if options.json or not failed:
                print(json.dumps(record) if options.json else printable(_describe(record)))
                sys.stdout.flush()
    finally:
        stopped.set()
        bar.close()
    return status
