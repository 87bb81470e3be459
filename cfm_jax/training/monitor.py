"""What the user sees of a run: a progress bar, TensorBoard events, a curve and sample pictures."""

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tqdm.auto import tqdm

from data_pipelines.atomic import atomic

_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def say(message: str) -> None:
    """Prints a line without breaking the bar."""
    tqdm.write(message, sys.stderr)


class Monitor:
    """Follows a run from `step` and `progress`, forgetting what a killed run logged after that."""

    def __init__(self, folder: Path, step: int, progress: float) -> None:
        self._folder, self._metrics = folder, folder / "metrics.json"
        rows = json.loads(self._metrics.read_bytes()) if self._metrics.exists() else []
        self._rows: list[dict[str, Any]] = [row for row in rows if row["step"] <= step]
        self._losses: list[float] = []
        self._events = None
        if importlib.util.find_spec("tensorboardX"):
            from tensorboardX import SummaryWriter

            self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        self._bar = tqdm(total=1.0, initial=progress, bar_format=_BAR, disable=None)

    def _log(self, group: str, figures: dict[str, float], step: int) -> None:
        if self._events:
            for name, value in figures.items():
                self._events.add_scalar(f"{group}/{name}", value, step)
            self._events.flush()

    def stepped(self, step: int, progress: float, loss: float, rate: float, speed: float) -> None:
        """Records steps that gave a finite loss; `speed` is in steps a second."""
        self._losses.append(loss)
        self._log("train", {"loss": loss, "rate": rate}, step)
        recent = np.mean(self._losses[-50:])
        self._bar.set_postfix_str(f"step {step}, loss {recent:.4g}, {speed:.2f} steps/s", False)
        self._bar.update(min(progress, 1.0) - self._bar.n)

    def validated(self, step: int, figures: dict[str, float], pictures: list[np.ndarray]) -> None:
        """Records held-out figures, and draws the curve and the samples again."""
        row = {"loss": float(np.mean(self._losses)) if self._losses else None, **figures}
        self._rows.append({"step": step, **row})
        self._losses.clear()
        say(f"step {step}: " + ", ".join(f"{k} {v:.5g}" for k, v in row.items() if v is not None))
        self._log("validation", figures, step)
        with atomic(self._metrics, overwrite=True) as draft:
            draft.write_text(json.dumps(self._rows, indent=1))
        figure = Figure((4.5 * len(row), 3.5), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(row)), row, strict=True):
            axes.plot([r["step"] for r in self._rows], [r.get(name) for r in self._rows], ".-")
            axes.set(xlabel="step", title="training loss" if name == "loss" else f"held-out {name}")
        figure.savefig(self._folder / "curve.png")
        shown = slice(None, None, -(-len(pictures[0]) // 12))
        strips = [np.hstack([*np.broadcast_to(x, (*x.shape[:3], 3))[shown]]) for x in pictures]
        grid = np.rint(np.nan_to_num(np.vstack(strips)).clip(0, 1) * 255).astype(np.uint8)
        Image.fromarray(grid).save(self._folder / "samples.png")

    def close(self) -> None:
        """Ends the bar and the event file."""
        self._bar.close()
        if self._events:
            self._events.close()
