"""The true error from imperfect references, and `cfm calibrate`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import assert_refused, noisy, picture, to_8_bits
from scipy import ndimage

import cfm_jax
from cfm_jax.confidence.calibration import Calibration, covering_factor
from cfm_jax.confidence.references import block_means, error_ratios, matched
from cfm_jax.training import captures
from data_pipelines.files import write_pixels


def coverage(model, pairs):
    results = [(cfm_jax.load(model).restore(y), x) for y, x in pairs]
    errors = [(block_means(abs(r.image - 1.0 * x)[..., None]), r) for r, x in results]
    return np.mean([error < r.error_bound for error, r in errors])


def test_a_reference_is_matched_in_gain_and_offset():
    clean = picture()
    for gain in (0.1, 0.8, 4, 257):
        assert abs(matched(gain * clean + 9, noisy(clean)) - clean).max() < 1.5
    flat = noisy(np.full((96, 96, 1), 50.0), 1)
    assert np.ptp(matched(flat, noisy(flat * 0 + 60, seed=1)) - flat) < 1e-9


@pytest.mark.parametrize("repeats", [2, 4, 16])
def test_the_references_own_noise_is_allowed_for(repeats):
    rng, clean = np.random.default_rng(0), np.zeros((512, 512, 1))
    sizes = 0.4 * np.exp(rng.normal(0, 0.3, (64, 64, 1))).repeat(8, 0).repeat(8, 1)
    result, bound = rng.normal(0, sizes), np.ones((64, 64))
    frames = rng.normal(size=(repeats, 512, 512, 1))
    true = covering_factor([error_ratios(result, bound, frames[0], clean, 0)])
    found = error_ratios(result, bound, frames[0], frames[1:].mean(0), 1 / repeats)
    assert covering_factor([found]) == pytest.approx(true, rel=0.08)


def test_a_correction_multiplies_the_factors_at_every_sigma():
    rising = Calibration(*[{"levels": [0.0, 0.2], "factors": [1.0, 2.0]}] * 2)
    correction = Calibration({"levels": [0.1], "factors": [3.0]}, rising.colour)
    product = rising.times(correction)
    assert [product.factor(x, gray=True) for x in (0, 0.1, 0.5)] == [3, 4.5, 6]
    assert [product.factor(x, gray=False) for x in (0, 0.2)] == [1, 4]


def test_the_noise_of_a_pairs_clean_image_is_measured(tmp_path):
    clean = ndimage.gaussian_filter(picture(192, 192, gray=True), 2)
    for name, sigma in (("a", 0), ("b", 10)):
        write_pixels(tmp_path / f"noisy/{name}.tif", noisy(clean, 20))
        write_pixels(tmp_path / f"clean/{name}.tif", noisy(clean, sigma, seed=1))
    assert [x.share for x in captures.read([tmp_path])] == pytest.approx([0, 0.17], abs=0.05)


def test_calibrate_mends_the_bound_for_an_instrument(cfm):
    def pair(i):
        clean = picture(gray=True, left=40 * i)
        pattern = ndimage.gaussian_filter(noisy(0 * clean, 40, 100 + i), 2.5)
        return to_8_bits(noisy(clean + pattern, 6, i)), to_8_bits(clean)

    for i in range(8):
        for folder, image in zip(("noisy", "clean"), pair(i), strict=True):
            write_pixels(Path(f"pairs/{folder}/{i}.png"), image)
        if i == 3:
            assert_refused(cfm("calibrate", "pairs", "-o", "mine"), "needs 5 pairs", "4 were found")
    status, out, _ = cfm("calibrate", "pairs", "-o", "mine")
    assert (status, "on 8 scenes" in out, Path("mine/coverage.png").exists()) == (0, True, True)
    assert_refused(cfm("calibrate", "pairs", "-o", "mine"), "exists already")
    others = list(map(pair, (8, 9, 10)))
    assert coverage("auto", others) < 0.7 < 0.84 < coverage("mine", others) < 0.96
    grain = noisy(picture(), 5) + ndimage.gaussian_filter(noisy(0 * picture(), 40, 1), (1, 1, 0))
    np.testing.assert_array_equal(cfm_jax.load("mine")(grain), cfm_jax.load()(grain))


def test_calibrate_needs_only_repeats(cfm):
    scenes = [picture(128, 128, gray=True, left=45 * i) for i in range(9)]
    Path("repeats").mkdir()
    for i, scene in enumerate(scenes[:6]):
        frames = to_8_bits([noisy(scene, 12, 10 * i + n) for n in range(4)])
        if i < 3:
            tifffile.imwrite(f"repeats/{i}.tif", frames, imagej=True, metadata={"axes": "TYX"})
        for n, frame in enumerate(frames if i >= 3 else []):
            write_pixels(Path(f"repeats/shot{4 * i + n}.png"), frame)
    assert [x.share for x in captures.read([Path("repeats")])] == [0.25] * 6
    assert cfm("calibrate", "repeats", "-o", "mine")[0] == 0
    others = [(to_8_bits(noisy(x, 12, i)), x) for i, x in enumerate(scenes[6:])]
    assert 0.8 < coverage("mine", others) < 0.97


def test_repeats_are_found_for_each_channel_of_numbered_files(tmp_path):
    scene = np.stack([picture(gray=True, left=left) for left in (0, 300)])
    for i in range(3):
        tifffile.imwrite(tmp_path / f"{i}.tif", to_8_bits(noisy(scene, 12, i)), imagej=True)
    assert [x.share for x in captures.read([tmp_path])] == [1 / 3] * 2
    np.save(tmp_path / "a.npy", [noisy(scene[0], 12, i) for i in range(4)])
    assert [x.share for x in captures.read([tmp_path / "a.npy"], None)] == [1 / 4]
