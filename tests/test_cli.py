import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import assert_refused, noisy, opened, picture, psnr, to_8_bits
from PIL import Image

from cfm_jax.inference import compiled

CLEAN = picture()
NOISY = to_8_bits(noisy(CLEAN))


def save(name, pixels=NOISY):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def listing():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_a_file_with_no_options(cfm, denoiser):
    save("my photo é.PNG")
    status, out, _ = cfm("denoise", "my photo é.PNG")
    assert (
        status,
        bool(re.search(r"Noise: Gaussian, sigma [\d.]+.*\. Model: small\. Weight: 1\.", out)),
    ) == (0, True)
    np.testing.assert_array_equal(opened("my photo é-denoised.PNG"), denoiser(NOISY))
    before = Path("my photo é-denoised.PNG").read_bytes()
    assert_refused(cfm("denoise", "my photo é.PNG", "--weight", 0), "--overwrite")
    assert Path("my photo é-denoised.PNG").read_bytes() == before
    assert cfm("denoise", "my photo é.PNG", "--weight", 0, "--overwrite")[0] == 0
    assert Path("my photo é-denoised.PNG").read_bytes() != before


def test_a_batch_finishes_the_rest_and_a_rerun_skips(cfm):
    for name in ("in/a.png", "in/a.jpg", "in/deeper/a.png"):
        save(name)
    Path("in/0 broken.png").write_text("not an image")
    for expected in ("done", "skipped"):
        status, out, err = cfm("denoise", "in", "-o", "in/out", "--json")
        assert [json.loads(line)["status"] for line in out.splitlines()] == [
            "failed",
            *[expected] * 3,
        ]
        assert (status, err.count("\n"), "0 broken.png" in err) == (1, 1, True)
    assert [n for n in listing() if "out" in n] == [
        "in/out/a.jpg.png",
        "in/out/a.png",
        "in/out/deeper/a.png",
    ]
    os.utime("in/out/a.png", (0, 0))
    assert "in/out/a.png: exists already" in cfm("denoise", "in", "-o", "in/out")[2]


def test_a_glob_run_twice_does_not_denoise_its_results(cfm):
    save("a.png")
    Path("b.png").symlink_to("a.png")
    for _ in range(2):
        assert cfm("denoise", *listing(), "--confidence-map", "png")[0] == 0
    endings = ("-denoised.png", "-denoised.png-confidence.png", ".png")
    assert listing() == [name + ending for name in "ab" for ending in endings]


def test_maps(cfm, denoiser):
    save("a.png")
    assert (
        cfm("denoise", "a.png", "-o", "b.png", "--confidence-map", "c.tif", "--error-bound", "tif")[
            0
        ]
        == 0
    )
    result = denoiser.restore(NOISY)
    np.testing.assert_array_equal(tifffile.imread("c.tif"), result.confidence)
    np.testing.assert_allclose(tifffile.imread("b.png-error-bound.tif"), result.error_bound, 1e-6)
    assert cfm("denoise", "a.png", "--confidence-map", "c.png")[0] == 0
    red, green, _ = np.asarray(opened("c.png"), int)[4::8, 4::8].transpose(2, 0, 1)
    clear = abs(result.doubt - 0.026) > 0.0002
    np.testing.assert_array_equal((green > red)[clear], (result.doubt < 0.026)[clear])


def test_fluorescence_channels_are_denoised_alone(cfm, denoiser):
    gray = picture(gray=True)
    stack = np.array(
        [[noisy(gray, 20, z) + 200, 30 * noisy(gray[::-1], 10, z + 5) + 999] for z in range(3)],
        "u2",
    )
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    status, out, _ = cfm("denoise", "a.tif", "--json", "--confidence-map", "c.tif")
    assert status == 0
    assert [c["sigma"] for c in json.loads(out)["channels"]] == pytest.approx([20, 300], rel=0.15)
    np.testing.assert_array_equal(
        tifffile.imread("a-denoised.tif")[:, 1],
        denoiser(stack[:, 1], channel_axis=None, neighbours=12),
    )
    assert tifffile.imread("c.tif").shape == (3, 2, 12, 14)


def test_a_sigma_map_from_a_file(cfm, denoiser):
    save("a.png")
    tifffile.imwrite("map.tif", np.full(NOISY.shape[:2], 20, "f4"))
    assert cfm("denoise", "a.png", "--sigma", "map.tif")[0] == 0
    np.testing.assert_array_equal(opened("a-denoised.png"), denoiser(NOISY, sigma=20))


def test_fuse(cfm):
    save("small.png", np.asarray(Image.fromarray(to_8_bits(CLEAN)).reduce(2)))
    save("a.png")
    save("deep.png", to_8_bits(CLEAN))
    for source in ("a.png", "small.png"):
        status, out, _ = cfm("fuse", source, "--deep", "deep.png", "-o", f"out-{source}")
        assert (status, "not calibrated" in out) == (0, source == "small.png")
        assert psnr(opened(f"out-{source}"), CLEAN) > 35


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.png"], ["missing.png", "No such file"]),
        (["a.png", "--sigma=-3"], ["sigma", "-3"]),
        (["a.png", "--sigma", "high"], ["sigma", "high"]),
        (["a.png", "--sigma", "x/a.png"], ["a.png", "map has shape"]),
        (["a.png", "--weight", "2"], ["weight"]),
        (["a.png", "--fusion", "fft"], ["--fusion"]),
        (["a.png", "--model", "huge"], ["huge", "small"]),
        (["a.png", "-o", "b.gif"], ["b.gif", ".png"]),
        (["a.png", "-o", "a.png/b.png"], ["b.png", "cannot be written"]),
        (["a.png", "-o", "a.png"], ["exists already"]),
        (["a.png", "--confidence-map", "a.png", "--overwrite"], ["file of its own"]),
        (["a.png", "--confidence-map", "c.jpg"], ["c.jpg"]),
        (["a.png", "x/a.png", "-o", "out"], ["both be written"]),
        (["a.png", "x/a.png", "-o", "out.png"], ["need a folder"]),
        (["x", "-o", "x", "--overwrite"], ["another folder"]),
        (["\x1b[2J\n.png"], ["\\x1b[2J\\n.png"]),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cfm, arguments, words):
    save("a.png")
    save("x/a.png", NOISY[:9, :9, 0])
    assert_refused(cfm("denoise", *arguments), *words)
    assert listing() == ["a.png", "x/a.png"]


@pytest.mark.parametrize("output", ["b.png", "b.tif", "b.npy"])
def test_a_full_disk_leaves_no_partial_output(cfm, denoiser, output):
    save("a.png")
    denoiser(NOISY)  # Whatever must be compiled and cached is so now.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        outcome = cfm("denoise", "a.png", "-o", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(outcome, output, "cannot be written")
    assert [path.name for path in Path().iterdir()] == ["a.png"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cfm_jax", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_and_denoising_import_only_what_they_need(cfm):
    assert not {"jax", "numpy"} & imported_by("denoise", "--help")
    save("a.png")
    modules = imported_by("denoise", "a.png")
    assert "jax" in modules
    assert not {"tensorflow_datasets", "optax", "starlette", "matplotlib"} & modules


def test_tiles_spread_over_devices_and_a_second_run_compiles_nothing(cfm, untrained):
    save("a.png", to_8_bits(noisy(picture(64, 900))))
    arguments = ["denoise", "a.png", "--model", str(untrained), "--sigma", "20"]
    assert cfm(*arguments, "-o", "one.png")[0] == 0
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_EXPLAIN_CACHE_MISSES": "1"}
    command = [sys.executable, "-m", "cfm_jax", *arguments, "-o", "two.png", "--overwrite"]
    logs = [
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
        for _ in range(2)
    ]
    assert ["PERSISTENT COMPILATION CACHE MISS for 'jit_assess'" in log for log in logs] == [
        True,
        False,
    ]
    np.testing.assert_array_equal(opened("one.png"), opened("two.png"))


def test_a_second_run_traces_nothing_and_a_damaged_graph_is_traced_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CFM_CACHE_DIR", str(tmp_path))
    traced = []

    def scale(factor, x):
        traced.append(factor)
        return factor * x

    def in_a_new_process(factor):
        return compiled.Step(scale, static=1)(factor, np.ones(2, "f4")).tolist()

    assert (in_a_new_process(2), in_a_new_process(2), traced) == ([2, 2], [2, 2], [2])
    (graph,) = (tmp_path / "traced").iterdir()
    graph.write_bytes(graph.read_bytes()[:-9])
    assert (in_a_new_process(2), in_a_new_process(3), traced) == ([2, 2], [3, 3], [2, 2, 3])


def test_a_truncated_entry_of_the_compilation_cache_is_replaced(tmp_path):
    code = "import cfm_jax, jax; cfm_jax.runtime.use_compilation_cache(); jax.jit(abs)(1.0)"
    command, environment = (
        [sys.executable, "-c", code],
        os.environ | {"CFM_CACHE_DIR": str(tmp_path)},
    )
    subprocess.run(command, env=environment, check=True)
    (entry,) = (tmp_path / "compiled").glob("jit_abs*")
    entry.write_bytes(entry.read_bytes()[:50])
    done = subprocess.run(command, env=environment, check=True, capture_output=True)
    assert (done.stderr, entry.stat().st_size > 50) == (b"", True)


@pytest.mark.parametrize(
    ("name", "output"), [("a.png", "a-denoised.png.tif"), ("a.ome.tif", "a-denoised.ome.tif")]
)
def test_faint_counts_are_offered_float32(cfm, name, output):
    counts = np.random.default_rng(0).poisson(picture(gray=True) / 200).astype("u1")
    (tifffile.imwrite if "tif" in name else save)(name, counts)
    assert "--dtype float32" in cfm("denoise", name, "-o", f"rounded-{name}")[1]
    status, out, _ = cfm("denoise", name, "--dtype", "float32", "--json")
    assert (status, json.loads(out)["channels"][0]["noise_model"]["gain"]) == (
        0,
        pytest.approx(1, abs=0.15),
    )
    result = tifffile.imread(output)
    assert result.dtype == np.float32
    assert np.std(result - picture(gray=True) / 200) < 0.2


def test_a_batch_skips_only_what_this_input_and_these_options_made(cfm):
    save("day2/a.png", NOISY[::-1])
    save("day1/a.png")
    assert cfm("denoise", "day1", "-o", "out")[0] == 0
    assert_refused(cfm("denoise", "day2", "-o", "out"), "out/a.png", "another input")
    assert_refused(cfm("denoise", "day1", "-o", "out", "--weight", 0.5), "other options")
    assert_refused(cfm("denoise", "day1", "-o", "out", "--model", "small-blind"), "or weights")
    assert "done already" in cfm("denoise", "day1", "-o", "out")[1]
