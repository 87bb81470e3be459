import dataclasses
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
import optax
import pytest
from helpers import ROOT, assert_refused, noisy, picture, psnr, random_variables, to_8_bits

import cfm_jax
from cfm_jax import checkpoints, models
from cfm_jax.confidence.calibration import Calibration, Observation
from cfm_jax.training import data, loop, pruning, recipes, run, step
from cfm_jax.training.muon import muon
from cfm_jax.training.settings import Settings
from data_pipelines.datasets import open_dataset, pool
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
    folder, clean = Path("runs/cfmnet-tiny"), picture() / 255
    assert {"curve.png", "samples.png", "tensorboard"} <= {path.name for path in folder.iterdir()}
    out = cfm_jax.load(folder).network().predict(noisy(clean, 0.1), 0.1)
    assert np.std(out - clean) < 0.06
    assert "finished already" in cfm(*arguments)[2]
    assert_refused(cfm(*arguments, "--seed", 1), "--seed=0")


def test_pruning_drops_the_channels_that_do_nothing():
    large = models.PRESETS["cfmnet"]["tiny"]
    small = dataclasses.replace(large, image_widths=(32, 31))
    variables = jax.tree.map(np.array, random_variables(large))
    bottom = variables["params"]["bottleneck_module0"]
    variables["params"]["up0_image"]["kernel"][:, :, 5] = 0
    bottom["op0"]["merge"]["kernel"][:, :, 5] = 0
    for operation in bottom.values():
        operation["image0"]["kernel"][:, :, 5] = operation["image1"]["kernel"][:, :, 9] = 0
    pruned = pruning.prune(large, variables, small, random_variables(small))
    x = np.random.default_rng(0).random((1, 16, 16, 3), "f4")
    before, after = (
        jax.jit(models.build(config).apply)(weights, x, x[..., :1])
        for config, weights in ((large, variables), (small, pruned))
    )
    np.testing.assert_allclose(after, before, atol=1e-5 * abs(before).max())
    assert pruning.prune(small, pruned, large, variables) is None


def test_pruning_a_confidence_network_drops_its_idle_channel():
    large = models.PRESETS["confidence"]["fast"]
    small = dataclasses.replace(large, widths=(12, 31, 64))
    variables = jax.tree.map(np.array, random_variables(large))
    for layer, channel in (("conv1_0", 3), ("down2", 3), ("conv1_1", 8)):
        variables["params"][layer]["kernel"][:, :, channel] = 0
    pruned = pruning.prune(large, variables, small, random_variables(small))
    images = np.random.default_rng(0).random((3, 1, 16, 16, 3), "f4")
    before, after = (
        jax.jit(models.build(config).apply)(weights, *images, images[0, ..., :1]).error
        for config, weights in ((large, variables), (small, pruned))
    )
    np.testing.assert_allclose(after, before, rtol=1e-4)


def test_starting_from_another_kind_of_network_is_refused(cfm, photos, untrained):
    for model in ("cfmnet", "dncnn"):
        arguments = "--model", model, "--preset=tiny", "--init", untrained, "--data", photos
        assert_refused(cfm("train", *arguments), "not the network")


def test_the_paper_recipe_goes_through_both_phases(cfm, photos):
    # From the paper's random start, thousands of steps would go on learning to do nothing.
    config = models.CFMNetConfig(3, (8, 8), (4, 4), (1, 1), 1)
    variables = jax.tree.map(np.array, models.initialise(config, jax.random.key(0)))
    variables["params"]["tail"]["kernel"][:] = 0
    checkpoints.save("idle", checkpoints.Checkpoint(config, variables))
    arguments = "--init=idle", "--recipe=paper", "--patch=16", "--batch=8", "--rate=0.015"
    status, _, err = cfm("train", *arguments, "--data", photos, "--steps=850", "--out=run")
    assert (status, "step 750: folding BatchNorm" in err) == (0, True)
    trained = checkpoints.restore("run")
    assert not trained.config.batch_norm
    image = noisy(picture(), 40)
    out = cfm_jax.load("run").network().predict(image / 255, 40 / 255)
    assert psnr(255 * out, picture()) > psnr(image, picture()) + 5


def test_the_paper_schedule():
    recipe = recipes.choose("paper", confidence=False, accelerator=False)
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
    for folder, count in (("devices", 4), ("hosts", 2)):
        other = checkpoints.restore(folder)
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


def test_calibration_covers_each_kind_and_sigma():
    rng = np.random.default_rng(0)
    calibration = Calibration.fit(
        [
            Observation(rng.random(9) * (2 if gray else 1 + (sigma > 0.5)), sigma, gray)
            for sigma, gray in zip(rng.random(4000), rng.random(4000) < 0.4, strict=True)
        ]
    )
    cases = (0.1, True), (0.1, False), (0.9, False)
    factors = [calibration.factor(sigma, gray=gray) for sigma, gray in cases]
    assert factors == pytest.approx([1.8, 0.9, 1.8], abs=0.03)


def test_a_set_larger_than_memory_streams_in_parts(photos, monkeypatch):
    monkeypatch.setattr(pool, "PART_BYTES", 96 * 112 * 3 * 2)
    examples = open_dataset(str(photos))
    pools = pool.Pools(pool.survey(examples, 8).usable, lambda part: part, 10**6)
    parts = [pools.at(number) for number in range(3)]
    assert [np.count_nonzero(part.sizes[:, 0]) for part in parts] == [2, 2, 2]
    seen = np.concatenate([part.pixels[: 2 * 96 * 112].reshape(2, -1) for part in parts])
    assert {row.tobytes() for row in seen} == {example.clean().tobytes() for example in examples}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--init", "fast", "--data", "kodak24"], "test set"),
        (["--preset", "huge"], "presets"),
        (["--init", "fast", "--patch", 30], "multiple of 8"),
        (["--steps", 5, "--minutes", 5], "not both"),
        (["--out", "."], "not a training run"),
    ],
)
def test_bad_settings_are_refused(cfm, arguments, words):
    Path("notes.txt").touch()
    assert_refused(cfm("train", *arguments), words)


def test_stacked_muon_gives_optaxs_updates_and_state():
    params = random_variables(
        models.CFMNetConfig(3, (4, 8), (4, 4), (1, 1), 1, compact=True, batch_norm=False)
    )["params"]

    def axes(tree):
        matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
        return jax.tree.map_with_path(
            lambda path, x: (
                matrix if x.ndim == 4 and path[0].key[:4] not in ("head", "tail") else None
            ),
            tree,
        )

    options = {
        "weight_decay": 0.1,
        "adam_b2": 0.99,
        "adam_learning_rate": 0.5,
        "consistent_rms": 0.2,
    }
    outcomes = []
    for optimizer in (
        muon(),
        optax.contrib.muon(1.0, muon_weight_dimension_numbers=axes, **options),
    ):
        state, update = optimizer.init(params), jax.jit(optimizer.update)
        for function in (np.sin, np.exp):
            updates, state = update(
                jax.tree.map(lambda x, f=function: f(30 * x), params), state, params
            )
        outcomes.append(jax.tree.leaves((updates, state)))
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def test_a_held_out_image_is_never_trained_on(photos, data_dir):
    for specs, count in ((["bsds500", "bsds500:val"], 400), ([str(photos)] * 2, 10)):
        found, held_out = data.split(specs, 8, data_dir, print)
        assert len(found.usable) == count
        assert not {x.example.name for x in held_out} & {x.example.name for x in found.usable}


def test_a_copied_run_resumes_without_its_lock_and_a_claimed_one_is_refused(cfm, photos):
    arguments = ["train", *QUICK, "--data", photos, "--steps", 600]
    assert cfm(*arguments, "--out", "first", "--stop-after", 1e-6)[0] == 0
    shutil.copytree("first", "copy", ignore=shutil.ignore_patterns(".*"))
    with run.claim(Path("copy")):
        assert_refused(cfm(*arguments, "--out", "copy"), "another command")
    Path("copy/.lock").unlink()
    status, _, err = cfm(*arguments, "--out", "copy")
    assert (status, "resuming from step 1\n" in err) == (0, True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_noisy_images_are_refused_as_clean_ones(cfm, suffix):
    for i in range(3):
        image = noisy(picture(left=60 * i), 8, i)
        write_pixels(
            Path(f"data/{i}.{suffix}"), to_8_bits(image) if suffix == "png" else image.astype("f4")
        )
    assert_refused(cfm("train", *QUICK, "--data", "data"), "data: these images are noisy")


def test_the_clock_does_not_count_compilation(cfm, photos, monkeypatch):
    def slow_to_compile(*arguments):
        compiled, waits = step.make_step(*arguments), [2.0]
        return lambda *inputs: time.sleep(waits.pop() if waits else 0) or compiled(*inputs)

    monkeypatch.setattr(loop, "make_step", slow_to_compile)
    assert cfm("train", *QUICK, "--data", photos, "--minutes", 1 / 60, "--out", "run")[0] == 0
    assert checkpoints.restore("run").provenance["step"] > 2


ONLY_JAXS_STACK = """
import sys
absent = "tensorflow_datasets dm_pix pyvips imagecodecs platformdirs tensorboardX tifffile pooch"
sys.modules.update(dict.fromkeys(f"{absent} jaxtyping safetensors tabulate cachetools".split()))
from cfm_jax.cli import main
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_a_pack_trains_in_pieces_with_only_jaxs_stack(cfm, photos):
    assert cfm("train", "--data", photos, "--pack", "images.npz", "--parts", 2)[1].split() == [
        "images-1.npz",
        "images-2.npz",
    ]
    arguments = [
        *QUICK,
        "--steps",
        "20",
        "--scenes",
        "1",
        "--piece",
        "piece.npz",
        "--data",
        "images-1.npz",
    ]
    environment = {k: v for k, v in os.environ.items() if k != "CFM_CACHE_DIR"}
    command = [
        sys.executable,
        "-c",
        ONLY_JAXS_STACK,
        *arguments,
        "--stop-after",
        "1e-6",
        "--out",
        "a",
    ]
    subprocess.run(command, env=environment, check=True)
    assert np.load("piece.npz")["params/conv0/kernel"].dtype == np.float16
    status, _, err = cfm("train", *arguments, "images-2.npz", "--out", "b")
    assert (status, "resuming from step 1\n" in err, "step 18: folding" in err) == (0, True, True)
    assert checkpoints.restore("piece.npz").identity == checkpoints.restore("b").identity
    assert_refused(cfm("train", *arguments, "--seed", 1, "--out", "c"), "piece.npz", "--seed=0")


def striped_pair(left):
    clean = 50 * picture(gray=True, left=left)
    return clean.astype("u2"), (clean + 600 * np.resize([1, -1], 112)[None]).astype("u2")


@pytest.fixture
def on_pairs(tmp_path):
    """Arguments for unknown noise. Its graph is slow to compile, so tests share these."""
    for i in range(4):
        for folder, image in zip(("clean", "noisy"), striped_pair(50 * i), strict=True):
            write_pixels(tmp_path / f"pairs/{folder}/{i}.tif", image)
    return "--noise=camera", "--data", tmp_path / "pairs", "--patch=32"


def test_one_network_learns_both_kinds_of_noise_and_init_goes_on_from_it(cfm, photos, on_pairs):
    arguments = "--preset=tiny", "--noise=both", "--data", photos, "--patch=32", "--steps=250"
    assert cfm("train", *arguments, "--out=both")[0] == 0
    assert cfm("train", "--init=both", *on_pairs, "--steps=3", "--out=blind")[0] == 0
    image, both, blind = (
        noisy(picture()) / 255,
        cfm_jax.load("both"),
        cfm_jax.load("blind").network(),
    )
    for network in (both.network(), both.network(known=False), blind):
        assert psnr(255 * network.predict(image, 20 / 255), picture()) > 26
    np.testing.assert_array_equal(blind.predict(image, 0.01), blind.predict(image, 0.3))
    assert not np.array_equal(*(both.network().predict(image, sigma) for sigma in (0.01, 0.3)))


def test_fine_tuning_on_pairs_learns_their_noise(cfm, on_pairs):
    assert cfm("train", "--preset=tiny", *on_pairs, "--steps=60", "--out=run")[0] == 0
    clean, striped = (x[..., None] / 11000 for x in striped_pair(300))
    assert psnr(cfm_jax.load("run").network().predict(striped, 0), clean) > psnr(striped, clean) + 8


def test_the_papers_confidence_preset_rates_a_denoiser_fixed_at_sigma_25(cfm, photos):
    narrow = {"widths": [4, 4, 4, 4]}
    settings, network = Settings("confidence", "paper", narrow, data=(str(photos),)).completed()
    images = data.load(settings, None, print).training.at(0)
    batch = step.make_batches(loop.choose_task(settings, network), 64)(images, 0, 0)
    np.testing.assert_allclose(batch.sigma_map, 25 / 255)
    sigmas = 255 * np.std(batch.noisy - batch.clean, (1, 2, 3))
    assert sigmas.min() < 10 < 60 < sigmas.max()
    arguments = [
        "--model=confidence",
        "--preset=paper",
        "--config",
        "widths=[4,4,4,4]",
        "--batch=8",
    ]
    arguments += ["--data", photos, "--patch=24", "--rate=0.01"]
    for steps in (1, 150):
        assert cfm("train", *arguments, f"--steps={steps}", f"--out={steps}")[0] == 0
    before, after = (checkpoints.restore(x).provenance["validation"] for x in ("1", "150"))
    assert after["confidence_error"] < 0.6 * before["confidence_error"]
