"""The work of `cfm denoise` and `cfm fuse`: every file is tried, and gets a line or a record."""

import argparse
import contextlib
import dataclasses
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
from cfm_jax.files import cluster, naming, receipts
from cfm_jax.files.restore import open_pipelines, write_result
from cfm_jax.inference import tiling
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming

_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
_MOST_NAMED = 10


class _Batch:
    """A command's inputs, with where their results go."""

    client: Any = None

    def __init__(self, options: argparse.Namespace) -> None:
        first, out = options.inputs[0], Path(options.output) if options.output else None
        self.options, suffix = options, options.format and f".{options.format}"
        self.several = len(options.inputs) > 1 or files.is_folder(first)
        is_folder = out and (files.is_folder(out) or options.output[-1] in "/\\")
        self.named = bool(out and not is_folder and (files.suffix_of(out) or not self.several))
        one_result = options.stack or not self.several
        if self.named and not one_result:
            raise InputError(f"{out}: several inputs need a folder for their results, not one file")
        if not one_result and any("." in (getattr(options, x) or "") for x in naming.MAP_MARKS):
            raise InputError("with several inputs, name a map by its format alone: png or tif")
        if out and self.named and suffix and naming.in_format(out, suffix) != out:
            raise InputError(f"{out}: is not named as --format {options.format} asks")
        self.outputs = naming.batch(options.inputs, None if self.named else out, suffix)
        self.series = files.in_numbered_order(self.outputs) if options.stack else []
        self.sources = [first] if options.stack else list(self.outputs)
        self.output, self.request = out, request_of(options)
        self.denoiser = cfm_jax.load(options.model, confidence=options.confidence_model)
        default = options.model == "auto"
        names = checkpoints.DEFAULT if default else options.model, options.confidence_model
        self.weights = options.model, [checkpoints.version_of(name) for name in names if name]

    def _output(self, source: Path, picture: files.Picture) -> Path:
        if self.output and self.named:
            return self.output
        output = self.outputs[source]
        return output if self.options.format else naming.lossless(output, picture)

    def _maps(self, output: Path) -> dict[str, Path]:
        """A map's file is named outright, or by its format alone to go beside each output."""
        return {
            name: Path(text) if "." in text else output.with_name(f"{output.name}{mark}.{text}")
            for name, mark in naming.MAP_MARKS.items()
            if (text := getattr(self.options, name))
        }

    def restore(self, source: Path, progress: Callable[[float], None]) -> dict[str, Any]:
        """Writes one input's result, and gives its record."""
        request = dataclasses.replace(self.request(source), series=tuple(self.series))
        options, start = self.options, time.perf_counter()
        with open_pipelines(self.denoiser, request) as (picture, pipelines):
            leader = naming.leader(source, picture, self.outputs)
            each = {x: self._output(x, picture) for x in self.series or [leader]}
            outputs = list(dict.fromkeys(each.values()))
            shown = outputs[0].parent if outputs[1:] else outputs[0]
            maps = self._maps(shown if shown.name not in ("", "..") else outputs[0])
            paths = [*outputs, *maps.values()]
            read = {path.resolve() for path in (source, request.deep, *self.series) if path}
            taken = read | {path.resolve() for path in outputs}
            if len({path.resolve() for path in maps.values()} - taken) < len(maps):
                raise InputError("each map needs a file of its own")
            record = {"output": str(shown), **{name: str(path) for name, path in maps.items()}}
            work = receipts.Work.of(request, self.weights, picture.files)
            if leader != source or (
                self.several and not options.overwrite and receipts.is_done(work, paths)
            ):
                progress(1)
                return {**record, "status": "skipped" if leader == source else "included"}
            remote = (
                {"run": cluster.runner(self.client, self.denoiser, request)} if self.client else {}
            )
            how: dict[str, Any] = maps | remote | {"overwrite": options.overwrite, "key": work.key}
            summary = write_result(
                picture, pipelines, each if outputs[1:] else shown, progress, **how
            )
        receipts.record(work, paths)
        seconds = round(time.perf_counter() - start, 3)
        return {**record, "status": "done", **summary, "seconds": seconds}


def _describe(record: dict[str, Any]) -> str:
    head = f"{record['input']} -> {record['output']}"
    if record["status"] != "done":
        return f"{head}: {'done already' if record['status'] == 'skipped' else 'part of that set'}"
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
    lines.append(f"Doubtful: {record['doubtful']:.1%} of blocks.")
    if not all(channel["calibrated"] for channel in channels):
        lines.append("Confidence is not calibrated for this network.")
    if any(channel["coarse"] for channel in channels):
        lines.append("Integers are coarse for this signal; --dtype float32 keeps the fractions.")
    return f"{head}: {' '.join(lines)}"


def _report_left_out(options: argparse.Namespace) -> bool:
    """Gives whether every folder could be read."""
    paths = naming.left_out(options.inputs)
    unread = [path for path in paths if path.is_dir()]
    for folder in unread:
        complain(f"{folder}: cannot be read, so its files are left out")
    if paths := [path for path in paths if path not in unread]:
        names = ", ".join(map(str, paths[:_MOST_NAMED])) + ", ..." * (len(paths) > _MOST_NAMED)
        complain(f"left out {len(paths)} not named as an image: {names}")
    return not unread


def run_batch(options: argparse.Namespace) -> int:
    """Works through `options.inputs`, and gives the exit status."""
    batch, stopped, status = _Batch(options), threading.Event(), 0
    count = len(batch.sources)
    bar = tqdm(total=count, bar_format=_BAR, leave=False, disable=None, delay=1)

    def progress(share: float) -> None:
        if stopped.is_set():  # Ctrl-C reaches only the main thread.
            raise KeyboardInterrupt
        bar.update(min(share, count - bar.n))

    def attempt(source: Path) -> dict[str, Any]:
        try:
            with errors_naming(source, "failed", Exception):  # No one file may end the batch.
                return {"input": str(source), **batch.restore(source, progress)}
        except InputError as error:
            return {"input": str(source), "status": "failed", "error": str(error)}

    with bar, contextlib.ExitStack() as ending:
        ending.callback(stopped.set)
        if options.scheduler:
            batch.client = ending.enter_context(cluster.connect(options.scheduler))
        for record in tiling.in_parallel(attempt, batch.sources):
            bar.clear()
            if failed := record["status"] == "failed":
                status = 1
                complain(record["error"])
            if options.json or not failed:
                print(json.dumps(record) if options.json else printable(_describe(record)))
                sys.stdout.flush()
    return status if _report_left_out(options) else 1
