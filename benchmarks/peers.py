"""Us and the peers in turn, on 512x512 colour: time against PSNR on Kodak24 at sigma 50."""

import functools
from pathlib import Path

import bm3d
import deepinv
import jax
import numpy as np
import torch
from matplotlib.figure import Figure
from skimage import restoration

import cfm_jax
from benchmarks import twins
from benchmarks.timing import Tables, gradient_runner, noisy_photo, race, untrained
from benchmarks.twins import DEVICE, Denoise
from cfm_jax.evaluation.metrics import quality
from cfm_jax.evaluation.tables import Row
from cfm_jax.evaluation.trials import Trials
from cfm_jax.inference.options import Options
from cfm_jax.models import Compute
from data_pipelines.datasets import open_dataset

LEVEL = 50 / 255
_in_pytorch = functools.partial(twins.on_arrays, sigma=LEVEL)

# Each from its own paper; BM3D's from CFMNet's Table II. Our `paper` preset is timed untrained.
PUBLISHED = {
    "FFDNet, PyTorch": 28.98,
    "CFMNet, PyTorch": 29.64,
    "DRUNet, PyTorch": 29.86,
    "BM3D": 28.44,
}


def _plot(rows: list[Row], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for row in (row for row in rows if row["psnr"] and "pipeline" not in row["denoiser"]):
        name, point = row["denoiser"], (row["seconds"], row["psnr"])
        colour, offset, align = ("C2", -6, "right") if "ours" in name else ("gray", 6, "left")
        axes.plot(*point, "o", color=colour)
        axes.annotate(name, point, (offset, 0), textcoords="offset points", ha=align, fontsize=8)
    axes.set(xscale="log", xlabel="seconds for 512x512 colour", ylabel="PSNR, Kodak24 at sigma 50")
    axes.margins(0.25, 0.1)
    figure.savefig(path, dpi=100)


def run(out: Path) -> Tables:
    """Also checks that each PyTorch twin computes what our module does."""
    image = noisy_photo(512, 512, sigma=50) / np.float32(255)
    paper, ffdnet = untrained("paper"), untrained("colour", "ffdnet")
    small, fast, base = cfm_jax.load("small"), cfm_jax.load("fast"), cfm_jax.load(untrained("base"))
    contenders: dict[str, Denoise] = {
        "ours, small": functools.partial(small.network().predict, level=LEVEL),
        "ours, small, whole pipeline": functools.partial(small, sigma=LEVEL, data_range=1),
        "ours, fast": functools.partial(fast.network().predict, level=LEVEL),
        "ours, fast, whole pipeline": functools.partial(fast, sigma=LEVEL, data_range=1),
        "ours, base, whole pipeline": functools.partial(base, sigma=LEVEL, data_range=1),
        "ours, paper": functools.partial(cfm_jax.load(paper).network().predict, level=LEVEL),
        "FFDNet, PyTorch": _in_pytorch(twins.FFDNet(ffdnet)),
        "CFMNet, PyTorch": _in_pytorch(twins.CFMNet(paper)),
        "DRUNet, PyTorch": _in_pytorch(deepinv.models.DRUNet(pretrained=None)),
        "BM3D": lambda x: bm3d.bm3d_rgb(x, LEVEL),
        "non-local means": lambda x: restoration.denoise_nl_means(
            x, 5, 6, 0.5 * LEVEL, sigma=LEVEL, channel_axis=-1
        ),
        "wavelets": lambda x: restoration.denoise_wavelet(
            x, LEVEL, "sym4", convert2ycbcr=True, channel_axis=-1
        ),
    }
    if DEVICE == "cuda":
        contenders["CFMNet, PyTorch, half"] = _in_pytorch(twins.CFMNet(paper), half=True)
    for name, checkpoint in (("CFMNet", paper), ("FFDNet", ffdnet)):
        ours = cfm_jax.load(checkpoint, tuned=False).network().predict(image[:64, :64], LEVEL)
        theirs = contenders[f"{name}, PyTorch"](image[:64, :64])
        np.testing.assert_allclose(
            theirs, ours, atol=1e-2 * ours.std() if DEVICE == "cuda" else 1e-4
        )

    kodak = Trials(small, Options(), "kodak24", open_dataset("kodak24"))

    def psnr(name: str) -> float | None:
        if name in PUBLISHED or any(word in name for word in ("base", "paper", "half")):
            return PUBLISHED.get(name)
        return float(
            np.mean(kodak.each(lambda t: quality(t.clean, contenders[name](t.noisy))[0], 50))
        )

    times = race({name: functools.partial(f, image) for name, f in contenders.items()}, 3)
    rows: list[Row] = [
        {
            "denoiser": name,
            "psnr": psnr(name),
            "source": "published" if name in PUBLISHED else None,
            "seconds": seconds,
            "times_faster_than_FFDNet": times["FFDNet, PyTorch"] / seconds,
            "times_faster_than_CFMNet": times["CFMNet, PyTorch"] / seconds,
        }
        for name, seconds in times.items()
    ]
    _plot(rows, out / "peers.png")
    yield "Peers", rows

    batch, twin = image.reshape(-1, 64, 64, 3)[:8], twins.CFMNet(paper).to(DEVICE)
    adam, x = torch.optim.Adam(twin.parameters(), 1e-4), twins.tensor(batch, DEVICE)

    def pytorch_step() -> float:
        adam.zero_grad()
        loss = ((twin(x, x[:, :1]) - x) ** 2).mean()
        loss.backward()
        adam.step()
        return loss.item()

    compute = Compute.tuned(jax.devices()[0], training=True)
    times = race({"ours": gradient_runner(paper, compute, batch), "PyTorch": pytorch_step}, 3)
    yield (
        "A training step of `paper` on 8 patches, seconds",
        [times | {"gain": times["PyTorch"] / times["ours"]}],
    )
