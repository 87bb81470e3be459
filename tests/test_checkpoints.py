import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_refused

import cfm_jax
from cfm_jax import checkpoints
from cfm_jax.training import recipes
from cfm_jax.training.run import restore_optimizer


@pytest.fixture
def copy(untrained, tmp_path):
    return shutil.copytree(untrained, tmp_path / "my weights é")


def edit(folder, change):
    description = json.loads((folder / "cfm.json").read_text())
    change(description)
    (folder / "cfm.json").write_text(json.dumps(description))


def test_round_trip_keeps_identity_in_half_precision(copy, tmp_path):
    first = checkpoints.restore(copy)
    checkpoints.save(tmp_path / "half", first, dtype="float16")
    stored = b"".join(p.read_bytes() for p in (tmp_path / "half").rglob("*") if p.is_file())
    assert tmp_path.name.encode() not in stored
    second = checkpoints.restore(tmp_path / "half")
    assert (second.config, second.identity) == (first.config, first.identity)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-7), first.variables, second.variables
    )
    with pytest.raises(cfm_jax.InputError, match="exists already"):
        checkpoints.save(tmp_path / "half", first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=3), "version 3 is newer"),
        (lambda d: d["config"].update(width=17), "has shape"),
        (lambda d: d.pop("config"), "damaged"),
        (lambda d: d["sha256"].update(variables="0"), "checksum"),
    ],
)
def test_a_wrong_description_is_refused(copy, change, message):
    edit(copy, change)
    with pytest.raises(cfm_jax.InputError, match=message):
        cfm_jax.load(copy)


def test_truncated_arrays_are_refused(copy):
    largest = max((p for p in copy.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(cfm_jax.InputError, match="damaged"):
        cfm_jax.load(copy)


def test_damage_is_one_line_on_the_command_line(tmp_path):
    folder = shutil.copytree(checkpoints.locate("small"), tmp_path / "small")
    max(folder.rglob("*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    command = [sys.executable, "-m", "cfm_jax", "denoise", "a.png", "--model", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert_refused((done.returncode, done.stdout, done.stderr), "damaged")


@pytest.mark.parametrize(
    ("name", "message"),
    [("nothing", "fast, fast-blind, small, small-blind"), ("small-confidence", "not a denoiser")],
)
def test_other_things_are_refused(name, message):
    with pytest.raises(cfm_jax.InputError, match=message):
        cfm_jax.load(name)


@pytest.mark.parametrize("name", checkpoints.shipped_names())
def test_each_shipped_model_has_a_confidence_network_calibrated_on_it(name):
    network = cfm_jax.load(name).network()
    if not network.blind:
        assert network.calibration.colour["factors"] == pytest.approx([1] * 4, abs=0.3)
    # Real noise, on which the other factors were measured, errs more than simulated noise does.
    real = network.calibration_for(cfm_jax.Noise("structured"))
    assert all(1 < factor < 2 for factor in real.colour["factors"])


def test_shipped_weights_are_small():
    assert sum(p.stat().st_size for p in checkpoints.SHIPPED.rglob("*")) < 40e6


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_opens_whole(version):
    run = ROOT / f"tests/stored/format-{version}"
    stored = np.load(run / "expected.npz")
    np.testing.assert_allclose(
        cfm_jax.load(run).network().predict(stored["noisy"], 0.1), stored["clean"], atol=1e-5
    )
    optimizer = recipes.choose("fast", confidence=False, accelerator=False).optimizer
    like = optimizer.init(checkpoints.restore(run).variables["params"])
    arrays = checkpoints.read_arrays(checkpoints.locate(run), "optimizer")
    restored = jax.tree.leaves(restore_optimizer(run, like))
    assert sorted(x.tobytes() for x in restored) == sorted(x.tobytes() for x in arrays.values())


def test_format_1_keeps_its_blind_sigma_and_its_calibration(copy, tmp_path):
    table = {"levels": [0.1], "factors": [1.25]}
    confidence = shutil.copytree(checkpoints.locate("small-confidence"), tmp_path / "confidence")
    tables = {"denoiser": checkpoints.restore(copy).identity, "gray": table, "colour": table}
    edit(copy, lambda d: d.update(format_version=1, blind=True) or d.pop("blind_sigma"))
    edit(
        confidence,
        lambda d: d.update(format_version=1, calibration=tables) or d.pop("blind_sigma", 0),
    )
    network = cfm_jax.load(copy, confidence=confidence).network()
    assert network.sigma_map_for(0.3) == 25 / 255
    assert network.calibration.factor(0.2, gray=True) == 1.25


def test_one_file_holds_a_checkpoint(copy, tmp_path):
    first, path = checkpoints.restore(copy), tmp_path / "a.npz"
    checkpoints.save(path, first, dtype="float16")
    assert checkpoints.restore(path).identity == first.identity
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(cfm_jax.InputError, match="damaged"):
        cfm_jax.load(path)
