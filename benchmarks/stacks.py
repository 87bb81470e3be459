"""Us and BM4D on 16 frames of 128x128, with noise of 0.12 of the range that only BM4D is given."""

import functools
import time
from pathlib import Path

import bm4d
import numpy as np
import skimage.data

import cfm_jax
from benchmarks.timing import Tables, race
from cfm_jax.evaluation.stacks import FRAMES
from cfm_jax.evaluation.tables import Row
from data_pipelines.synthesis import movies

_SIGMA, _SIDE = 0.12, 128


def run(out: Path) -> Tables:
    """BM4D runs once, since it takes long."""
    rng, denoiser, rows = np.random.default_rng(0), cfm_jax.load(), list[Row]()
    picture = skimage.data.camera()[70 : 94 + _SIDE, 180 : 204 + _SIDE] / 255
    kinds = {
        "still": np.stack([picture[:_SIDE, :_SIDE]] * FRAMES),
        "drifting": movies.drifting(picture, FRAMES, 1.5),
        "z-stack": movies.filament_stack(rng, FRAMES, _SIDE),
    }
    for name, clean in kinds.items():
        noisy = rng.normal(clean, _SIGMA).astype(np.float32)
        ours = functools.partial(denoiser, noisy, channel_axis=None)
        times = race({"seconds": ours, "alone_seconds": functools.partial(ours, neighbours=0)}, 3)
        start, theirs = time.perf_counter(), bm4d.bm4d(noisy, _SIGMA)
        times["BM4D_seconds"] = time.perf_counter() - start
        scores = -10 * np.log10([np.mean((x - clean) ** 2) for x in (ours(), theirs)])
        rows.append({"movie": name, "psnr": scores[0], "BM4D_psnr": scores[1], **times})
    yield "Stacks", rows
