"""OME-Zarr, Dask arrays and clusters."""

import json
import os
import signal
import threading
from pathlib import Path

import dask.array
import distributed
import numpy as np
import pytest
import tensorstore
import zarr
from helpers import assert_refused, noisy, picture, psnr

from cfm_jax.inference import blocks, pipeline

CLEAN = 8 * picture(64, 80, gray=True) + 500
MOVIE = noisy(np.broadcast_to(CLEAN, (24, 2, 64, 80)), 160).astype("u2")
OPTIONS = "--neighbours", 2


def write_zarr(name, version=3):
    group = zarr.open_group(name, mode="w", zarr_format=version)
    for level, data in enumerate((MOVIE, MOVIE[..., ::2, ::2])):
        group.create_array(str(level), data=np.array(data), chunks=(1, 2, 32, 32))
    group.create_group("labels").create_array("cells", data=np.arange(6))
    kinds = {"t": "time", "c": "channel", "y": "space", "x": "space"}
    levels = [
        {"path": str(i), "coordinateTransformations": [{"type": "scale", "scale": [3, 1, s, s]}]}
        for i, s in enumerate((0.2, 0.4))
    ]
    axes = [{"name": axis, "type": kind} for axis, kind in kinds.items()]
    description = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group.attrs.update({"ome": description} if version == 3 else description)


def read_zarr(name, version=3):
    spec = {
        "driver": "zarr3" if version == 3 else "zarr",
        "kvstore": Path(name).absolute().as_uri() + "/",
    }
    return tensorstore.open(spec).result().read().result()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_VALUES_A_BLOCK", 1)
    monkeypatch.setattr(blocks, "_WINDOWS_A_BLOCK", 1)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_keeps_its_layout_and_gets_a_new_pyramid(cfm, version):
    write_zarr("a.ome.zarr", version)
    assert cfm("denoise", "a.ome.zarr", *OPTIONS)[0] == 0
    full, half = (read_zarr(f"a-denoised.ome.zarr/{i}", version) for i in (0, 1))
    assert psnr(full, CLEAN[None, None], 2040) > 33
    np.testing.assert_allclose(half, full.reshape(24, 2, 32, 2, 40, 2).mean((3, 5)), atol=0.5)
    old, new = (zarr.open_group(name, mode="r") for name in ("a.ome.zarr", "a-denoised.ome.zarr"))
    assert (dict(new.attrs), new["0"].chunks) == (dict(old.attrs), old["0"].chunks)
    assert new["labels/cells"][:].tolist() == list(range(6))
    assert_refused(cfm("denoise", "a.ome.zarr"), "exists already")
    assert cfm("denoise", "a.ome.zarr", "--sigma=0", "--overwrite")[0] == 0
    np.testing.assert_array_equal(read_zarr("a-denoised.ome.zarr/0", version), MOVIE)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_consolidated_zarr_describes_its_new_type(cfm, version):
    write_zarr("a.ome.zarr", version)
    zarr.consolidate_metadata("a.ome.zarr")
    assert cfm("denoise", "a.ome.zarr", "--sigma=0", "--dtype=float32")[0] == 0
    result = zarr.open_consolidated("a-denoised.ome.zarr", mode="r")["0"]
    np.testing.assert_array_equal(result, MOVIE.astype("f4"), strict=True)


def test_an_interrupted_zarr_resumes_and_never_looks_finished(cfm, monkeypatch):
    write_zarr("a.zarr")
    assert cfm("denoise", "a.zarr", "-o", "whole.zarr", *OPTIONS)[0] == 0
    frame, asked, failing = pipeline.Pipeline.frame, [], {40}

    def counted(self, index, progress):
        asked.append(index)
        if index in failing:
            raise OSError("the disk is full")
        return frame(self, index, progress)

    monkeypatch.setattr(pipeline.Pipeline, "frame", counted)
    assert cfm("denoise", "a.zarr", "-o", "b.zarr", *OPTIONS)[0] == 1
    assert not Path("b.zarr").exists()
    failing.clear()
    asked.clear()
    assert cfm("denoise", "a.zarr", "-o", "b.zarr", *OPTIONS)[0] == 0
    assert min(asked) == 40
    np.testing.assert_array_equal(read_zarr("b.zarr/0"), read_zarr("whole.zarr/0"))
    assert not list(Path().glob(".cfm*"))


def test_a_dask_array_stays_lazy_and_gives_the_same_result(denoiser, small_blocks):
    read, movie = set(), np.concatenate([MOVIE] * 2)

    def noting(chunk, block_id=None):
        read.add(block_id[0])
        return chunk

    lazy = dask.array.from_array(movie, (1, 2, 64, 80)).map_blocks(noting, meta=movie[:0])
    result = denoiser(lazy, channel_axis=1, neighbours=2)
    assert isinstance(result, dask.array.Array)
    assert len(read) < len(movie) / 2
    np.testing.assert_array_equal(result, denoiser(movie, channel_axis=1, neighbours=2))
    assert isinstance(denoiser(zarr.array(MOVIE[:, 0]), channel_axis=None), dask.array.Array)


@pytest.mark.filterwarnings("ignore")  # Dask reports the lost worker in many ways.
def test_a_cluster_gives_the_same_result_although_a_worker_dies(cfm, small_blocks):
    write_zarr("a.zarr")
    assert cfm("denoise", "a.zarr", "-o", "alone.zarr", *OPTIONS)[0] == 0
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        killed, over = [], threading.Event()

        def kill_one():
            while not over.wait(0.02):
                for worker in list(cluster.scheduler.workers.values()):
                    if worker.processing and not killed:
                        killed.append(os.kill(worker.pid, signal.SIGKILL))

        (killer := threading.Thread(target=kill_one)).start()
        arguments = "--scheduler", cluster.scheduler_address, "--json", *OPTIONS
        status, out, _ = cfm("denoise", "a.zarr", "-o", "b.zarr", *arguments)
        over.set()
        killer.join()
    assert (status, json.loads(out)["status"], len(killed)) == (0, "done", 1)
    np.testing.assert_array_equal(read_zarr("b.zarr/0"), read_zarr("alone.zarr/0"))
