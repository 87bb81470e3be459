import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_refused, noisy, picture, to_8_bits

import cfm_jax
from cfm_jax import calibration, checkpoints
from cfm_jax.training import loop, recipes
from data_pipelines import pool
from data_pipelines.datasets import open_dataset
from data_pipelines.files import write_pixels

QUICK = [
    "--model",
    "dncnn",
    "--preset",
    "tiny",
    "--recipe",
    "paper",
    "--patch",
    "16",
    "--batch",
    "8",
]


def start(*arguments, **environment):
    command = [sys.executable, ROOT / "train.py", *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def finish(process, status=0):
    _, err = process.communicate(timeout=300)
    assert process.returncode == status, err
    return err


def test_the_fast_recipe_learns_and_its_run_loads(cfm, photos):
    shutil.copytree(photos, "data")
    Path("data/broken.png").write_text("no")
    write_pixels(Path("data/dot.png"), np.zeros((4, 4), "u1"))
    arguments = ["train", "--preset", "tiny", "--data", "data", "--patch", 32, "--steps", 200]
    status, _, err = cfm(*arguments)
    assert status == 0
    assert all(words in err for words in ("broken.png", "dot.png", "2 skipped"))
    run, clean = Path("runs/cfmnet-tiny"), picture() / 255
    assert {"curve.png", "samples.png", "tensorboard"} <= {path.name for path in run.iterdir()}
    out = cfm_jax.load(run).network().predict(noisy(clean, 0.1), 0.1)
    assert np.std(out - clean) < 0.06
    assert "finished already" in cfm(*arguments)[2]
    assert_refused(cfm(*arguments, "--seed", 1), "--seed=0")


def test_the_paper_recipe_goes_through_both_phases(cfm, photos):
    narrow = ["image_widths=[4,8]", "condition_widths=[4,8]", "modules=[1,1]", "operations=1"]
    arguments = [
        "--preset",
        "paper",
        "--config",
        *narrow,
        "--patch",
        16,
        "--batch",
        8,
        "--rate",
        0.01,
    ]
    status, _, err = cfm("train", *arguments, "--data", photos, "--steps", 850, "--out", "run")
    assert (status, "step 750: folding BatchNorm" in err) == (0, True)
    trained = checkpoints.restore("run")
    assert not trained.config.batch_norm
    assert trained.provenance["validation"]["psnr"] > 12


def test_the_paper_schedule():
    recipe = recipes.choose("paper", confidence=False, blind=False, accelerator=False)
    rates = [recipe.rate * recipe.schedule(epoch / 85) for epoch in (0, 37.5, 75, 85)]
    assert rates == pytest.approx([1e-4, 1e-5, 1e-6, 1e-7], rel=1e-4)
    assert (recipe.steps, recipe.batch, recipe.patch) == (85 * 4038, 64, 64)


def test_a_signal_and_a_kill_both_resume_bit_for_bit(cfm, photos):
    arguments = [*QUICK, "--data", photos, "--steps", 600]
    assert cfm("train", *arguments, "--out", "whole")[0] == 0
    for number, status in ((signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)):
        before = checkpoints.steps_of(Path("cut"))
        process = start(*arguments, "--out", "cut", "--interval", 0.01)
        while checkpoints.steps_of(Path("cut")) == before and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        finish(process, status)
    status, _, err = cfm("train", *arguments, "--out", "cut")
    assert (status, "resuming from step" in err) == (0, True)
    jax.tree.map(
        np.testing.assert_array_equal, *(checkpoints.restore(r).variables for r in ("whole", "cut"))
    )


def test_four_devices_and_two_hosts_give_the_single_device_update(cfm, photos):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Twenty steps would fold BatchNorm away; with two, its statistics are still there to compare.
    arguments = [*QUICK, "--data", photos, "--steps", 2]
    hosts = ["--out", "hosts", "--coordinator", f"127.0.0.1:{port}", "--hosts", 2, "--host-id"]
    for process in [start(*arguments, *hosts, i) for i in range(2)]:
        finish(process)
    finish(start(*arguments, "--out", "devices", JAX_NUM_CPU_DEVICES="4"))
    assert cfm("train", *arguments, "--out", "one")[0] == 0
    expected = checkpoints.restore("one").variables
    assert "batch_stats" in expected
    for run, count in (("devices", 4), ("hosts", 2)):
        other = checkpoints.restore(run)
        assert other.provenance["hardware"].startswith(f"{count} x")
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6), other.variables, expected
        )


def test_steps_that_are_not_finite_stop_the_run_and_keep_its_state(cfm, photos, monkeypatch):
    monkeypatch.setattr(
        recipes, "_paper_schedule", lambda progress: 1.0 if progress < 0.05 else np.inf
    )
    status, _, err = cfm("train", *QUICK, "--data", photos, "--steps", 100, "--out", "run")
    assert (status, "not finite" in err) == (1, True)
    kept = checkpoints.restore("run")
    assert kept.provenance["step"] == 5 + loop._MOST_BAD_STEPS
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(kept.variables))


def test_a_confidence_network_is_calibrated_on_its_denoiser(cfm, photos, untrained):
    arguments = [
        "--model",
        "confidence",
        "--config",
        "widths=[4,4,4]",
        "--patch",
        32,
        "--minutes",
        0.01,
    ]
    assert (
        cfm("train", *arguments, "--denoiser", untrained, "--data", photos, "--out", "run")[0] == 0
    )
    image = to_8_bits(noisy(picture()))
    result = cfm_jax.load(untrained, confidence="run").restore(image)
    assert 1 < result.error_bound.mean() / abs(result.deep - picture()).mean() < 3
    assert cfm_jax.load("small", confidence="run").network().calibration is None


def test_calibration_covers_each_kind_and_level():
    rng = np.random.default_rng(0)
    levels, gray = rng.random(4000), rng.random(4000) < 0.4
    ratios = rng.random((4000, 3, 3)) * np.where(gray, 2, 1 + (levels > 0.5))[:, None, None]
    tables = calibration.fit(ratios, levels, gray)
    cases = (0.1, True), (0.1, False), (0.9, False)
    factors = [calibration.factor(tables, level, gray=gray) for level, gray in cases]
    assert factors == pytest.approx([1.8, 0.9, 1.8], abs=0.03)


def test_a_set_larger_than_memory_streams_in_parts(photos, monkeypatch):
    monkeypatch.setattr(pool, "PART_BYTES", 96 * 112 * 3 * 2)
    examples = open_dataset(str(photos))
    pools = pool.Pools(pool.survey(examples, 8), lambda part: part, 10**6)
    seen = np.concatenate([pools.at(step).pixels.reshape(2, -1) for step in range(3)])
    assert {row.tobytes() for row in seen} == {example.clean().tobytes() for example in examples}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "kodak24"], "test set"),
        (["--preset", "huge"], "presets"),
        (["--patch", 30], "multiple of 8"),
        (["--steps", 5, "--minutes", 5], "not both"),
        (["--out", "."], "not a training run"),
    ],
)
def test_bad_settings_are_refused(cfm, arguments, words):
    Path("notes.txt").touch()
    assert_refused(cfm("train", *arguments), words)
