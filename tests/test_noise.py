"""What is measured of an image's noise, and what then holds with default options."""

import io

import numpy as np
import pytest
import skimage.data
from helpers import noisy, psnr, to_8_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import integrate, ndimage, stats

from cfm_jax import noise
from cfm_jax.evaluation.stress import KINDS
from cfm_jax.noise.curve import variance_left

PHOTOS = [skimage.data.coffee(), skimage.data.chelsea(), skimage.data.astronaut()]
SEEDS = st.integers(0, 10**6)
few = settings(max_examples=6)


def crop(seed, side=128, *, gray=False):
    rng = np.random.default_rng(seed)
    photo = PHOTOS[seed % len(PHOTOS)]
    top, left = (rng.integers(n - side) for n in photo.shape[:2])
    part = 15 + 0.85 * photo[top : top + side, left : left + side]
    return part.mean(-1) if gray else part


def smooth_scene(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(256, 256)), 12)
    return (field - field.min()) / np.ptp(field)


def measure(image):
    return noise.measure(noise.sample_blocks(np.atleast_3d(image), 6000))[0]


@given(SEEDS, st.floats(0.5, 30))
def test_gain_and_read_noise_are_measured(seed, gain):
    rng, photons = np.random.default_rng(seed), 200 * smooth_scene(seed) ** 2
    found = measure(rng.normal(gain * rng.poisson(photons) + 500, 4 * gain))
    assert (found.kind, found.gain) == ("shot", pytest.approx(gain, rel=0.15))
    assert found.variance(500 + 40 * gain) == pytest.approx(56 * gain**2, rel=0.2)


@given(SEEDS)
def test_multiplicative_noise_is_measured(seed):
    scene = 1000 * smooth_scene(seed) ** 2
    found = measure(noisy(scene, np.hypot(5, 0.1 * scene), seed + 1))
    assert found.variance(600) == pytest.approx(60**2, rel=0.25)
    assert found.multiplicative > 0.07


@given(SEEDS)
def test_correlation_and_banding_are_measured(seed):
    rng, scene = np.random.default_rng(seed + 1), 30 * smooth_scene(seed)
    grain = ndimage.gaussian_filter(rng.normal(0, 20, scene.shape), 0.6)
    found = measure(scene + grain)
    expected = np.corrcoef(grain[1:].ravel(), grain[:-1].ravel())[0, 1]
    assert (found.correlation, found.sigma) == pytest.approx((expected, grain.std()), rel=0.15)
    found = measure(noisy(scene + rng.normal(0, 6, (256, 1)), 8, seed + 2))
    assert (found.row_noise, found.column_noise) == (pytest.approx(6, rel=0.25), 0)


@given(SEEDS, st.integers(8, 30))
def test_a_bright_box_leaves_white_noise_white(seed, side):
    scene = 100 * smooth_scene(seed)[:96, :112]
    scene[:side, :side] += 900
    found = measure(noisy(scene, 20, seed + 1))
    assert (found.kind, found.row_noise, found.column_noise) == ("white", 0, 0)
    assert found.sigma == pytest.approx(20, rel=0.1)


@given(SEEDS)
def test_clipped_noise_is_told_from_a_lack_of_photons(seed):
    scene = smooth_scene(seed) ** 2
    clipped = measure(to_8_bits(noisy(200 * scene, 30, seed + 1)))
    assert (clipped.clipped_below, clipped.sigma) == (0, pytest.approx(30, rel=0.05))
    assert measure(30 * np.random.default_rng(seed).poisson(6 * scene)).clipped_below is None


def test_the_variance_that_clipping_leaves_matches_scipy():
    low, high = stats.norm.ppf([0.3, 0.9])
    values = stats.norm.ppf(np.linspace(0, 1, 200_001)[1:-1]).clip(low, high)
    assert variance_left(0.3, 0.1) == pytest.approx(values.var(), rel=1e-3)


@given(st.floats(0, 2), st.floats(1e-9, 0.3), st.floats(0, 300))
def test_the_transform_is_the_integral_of_one_over_sigma(shot, growth, value):
    curve = noise.Curve(-2.0, 50.0, shot, growth)
    integral = integrate.quad(lambda x: (1 + shot * x + (growth * x) ** 2) ** -0.5, 0, value)[0]
    t = curve.stabilised(np.array([value, -3.0]))
    assert 50 * t[0] - 2 == pytest.approx(integral, abs=1e-5)
    assert curve.linear(t) == pytest.approx([value, -3], abs=1e-6)


@few
@given(SEEDS, st.integers(2, 200), st.integers(0, 9000))
def test_the_container_does_not_matter(denoiser, seed, gain, offset):
    rng, clean = np.random.default_rng(seed), crop(seed, gray=seed % 2) * 0.6
    image = to_8_bits(noisy(clean, 12, seed) if seed % 4 < 2 else 3 * rng.poisson(clean / 3))
    scores = [
        psnr(denoiser(image), clean),
        psnr((denoiser(image.astype("u2") * gain + offset) - float(offset)) / gain, clean),
        psnr(255 * denoiser(image / np.float32(255)), clean),
    ]
    assert np.ptp(scores) < 0.1


@few
@given(SEEDS)
@pytest.mark.parametrize("photons", [0.1, 1, 10])
def test_intensity_is_kept_in_integers(denoiser, photons, seed):
    light = crop(seed, 256, gray=True) ** 2
    counts = np.random.default_rng(seed).poisson(light * photons / light.mean())
    out = denoiser((counts + 100).astype("u2"))
    assert (out - 100.0).sum() == pytest.approx(counts.sum(), rel=0.01)


@few
@given(SEEDS, st.floats(0.9, 1.6))
def test_spots_of_peak_snr_6_keep_their_flux(denoiser, seed, width):
    spots = np.zeros((128, 128))
    spots[12::26, 12::26] = 1
    spots = ndimage.gaussian_filter(spots, width)
    spots *= 60 / spots.max()
    image, near = noisy(100 + spots, 10, seed), ndimage.maximum_filter(spots, 3) > 5
    assert (denoiser(image) - 100)[near].sum() > 0.9 * (image - 100)[near].sum()


@few
@given(SEEDS)
def test_values_stay_under_a_12_bit_ceiling(denoiser, seed):
    clean = crop(seed, gray=True)
    image = noisy(clean * 4600 / clean.max(), 150, seed).clip(0, 4095).astype("u2")
    assert denoiser(image).max() <= 4095


@given(SEEDS, st.sampled_from(["clean text", "labels"]))
def test_an_image_without_noise_is_unchanged(denoiser, seed, kind):
    image = KINDS[kind](crop(seed), np.random.default_rng(seed)).noisy
    result = denoiser.restore(image)
    assert result.noise.kind == "none"
    np.testing.assert_array_equal(result.image, image)


@few
@given(SEEDS)
def test_borders_transparency_and_hot_pixels_change_little_elsewhere(denoiser, seed):
    rng, clean = np.random.default_rng(seed), crop(seed, 96)
    image = to_8_bits(noisy(clean, 15, seed))
    alone, inside = psnr(denoiser(image), clean), np.s_[16:-16, 16:-16, :3]
    framed = np.pad(image, ((16, 16), (16, 16), (0, 0)), constant_values=255 * (seed % 2))
    alpha = np.pad(np.full((96, 96), 255, "u1"), 16)
    for given_image in (framed, np.dstack([framed, alpha])):
        out = denoiser(given_image)
        assert psnr(out[inside], clean) > alone - 0.2
        np.testing.assert_array_equal(out[:14], given_image[:14])
    hot, speckled = rng.random(image.shape) < 0.001, image.astype("u2")
    speckled[hot] = rng.integers(600, 4000, hot.sum())
    out = denoiser(speckled)
    np.testing.assert_array_equal(out[hot], speckled[hot])
    assert psnr(out[~hot], clean[~hot]) > alone - 0.2
    assert psnr(denoiser(speckled, despeckle=True), clean) > alone - 0.2


@few
@given(SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_of_input_gets_worse(denoiser, kind, seed):
    image, clean, _ = KINDS[kind](crop(seed), np.random.default_rng(seed))
    result = denoiser.restore(image)
    before, after, deep = (np.mean((x - clean) ** 2) for x in (image, result.image, result.deep))
    assert after <= 1.001 * before
    assert after <= 10**0.01 * deep
    assert result.noise.mosaic == (kind == "mosaic")


@few
@given(SEEDS, st.floats(2.2, 12))
def test_banding_is_removed_and_a_grating_is_not_taken_for_it(denoiser, seed, period):
    rng, clean = np.random.default_rng(seed), 60 + 120 * smooth_scene(seed)
    rows = rng.normal(0, 6, (256, 1))
    assert (denoiser(noisy(clean + rows, 8, seed + 1)) - clean).mean(1).std() < 0.45 * rows.std()
    grating = 10 * np.sin(2 * np.pi * np.arange(256) / period)[:, None]
    image = noisy(clean + grating, 8, seed + 1)[..., None]
    assert not noise.line_offsets(image, measure(image)).any()


@given(SEEDS, st.integers(60, 95))
def test_camera_noise_is_found_after_jpeg_and_beside_a_clipped_channel(seed, quality):
    rng, scene = np.random.default_rng(seed), smooth_scene(seed)
    grain = ndimage.gaussian_filter(rng.normal(size=(256, 256, 3)), (1.2, 1.2, 0))
    image = (
        np.dstack([60 + 100 * scene, 90 + 50 * scene, 400 * scene - 250]) + 5 * grain / grain.std()
    )
    file = io.BytesIO()
    Image.fromarray(to_8_bits(image)).save(file, "JPEG", quality=quality)
    for pixels in (to_8_bits(image), np.asarray(Image.open(file))):
        assert 2 < measure(pixels).sigma < 8


def objects(seed, kind):
    """Light from 0 to 1 that leaves most of the field empty."""
    rng = np.random.default_rng(seed)
    if kind == "beads":
        light = ndimage.gaussian_filter(1.0 * (rng.random((256, 256)) < 5e-4), 2)
    else:
        outline = smooth_scene(seed)
        inside = ndimage.gaussian_filter(rng.exponential(size=outline.shape), 1.5)
        light = inside * ((outline - np.quantile(outline, rng.uniform(0.4, 0.9))) * 20).clip(0, 1)
    return light / light.max()


@given(SEEDS, st.sampled_from(["beads", "cells"]), st.floats(1, 6), st.floats(0.3, 3))
def test_photon_noise_is_measured_over_an_empty_background(seed, kind, gain, read_noise):
    rng, photons = np.random.default_rng(seed + 1), 150 * objects(seed, kind)
    found = measure(np.rint(rng.normal(gain * rng.poisson(photons) + 20.3, read_noise)))
    assert found.variance(20.3 + 50 * gain) == pytest.approx(50 * gain**2 + read_noise**2, rel=0.3)
    assert found.offset == pytest.approx(20.3, abs=0.5 * read_noise + 0.3)


@few
@given(SEEDS, st.sampled_from(["beads", "cells"]))
def test_objects_on_a_quiet_background_are_denoised(denoiser, seed, kind):
    rng, clean = np.random.default_rng(seed + 1), 10 + 180 * objects(seed, kind)
    image = to_8_bits(rng.normal(10 + 4 * rng.poisson((clean - 10) / 4), 0.3))
    assert psnr(denoiser(image), clean) > psnr(image, clean) + 5


@given(SEEDS)
def test_speckle_is_measured_on_detailed_objects(seed):
    clean = 1 + 300 * objects(seed, "cells")
    found = measure(np.random.default_rng(seed + 1).gamma(9, clean / 9))
    # Detail within a block raises its mean square, so the measure runs high.
    assert found.variance(120) ** 0.5 == pytest.approx(40, rel=0.25)


@given(SEEDS, st.floats(2, 40))
def test_noise_is_not_white_once_the_image_has_been_rotated(seed, angle):
    turned = ndimage.rotate(noisy(100 * smooth_scene(seed), 10, seed + 1), angle, reshape=False)
    assert measure(turned[40:-40, 40:-40]).kind == "structured"


@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_faint_noise_on_texture_is_not_blurred(denoiser, name):
    gray = getattr(skimage.data, name)()[:256, :256]
    image = to_8_bits(noisy(gray[..., None] * np.array([[[0.9, 0.8, 0.5]]]), 2))
    assert denoiser.restore(image).weight == 1


@few
@given(SEEDS, st.sampled_from(["beads", "cells"]))
def test_speckled_objects_on_a_dark_background_keep_their_total(denoiser, seed, kind):
    clean = 1 + 3000 * objects(seed, kind) ** 2
    image = np.random.default_rng(seed + 1).gamma(2, clean / 2)
    out = denoiser(image)
    assert out.sum() == pytest.approx(image.sum(), rel=0.05)
    assert psnr(out, clean) > psnr(image, clean)


@given(SEEDS, st.floats(1.8, 2.6), st.floats(1.8, 2.6))
def test_a_fine_pattern_is_not_white_noise(seed, down, across):
    rows, columns = np.ogrid[:128, :128]
    weave = 30 * np.sin(down * rows + across * columns) + 20 * np.sin(1.2 * rows + 0.9 * columns)
    assert measure(noisy(128 + weave, 2, seed)).kind == "structured"


@pytest.mark.parametrize(("step", "is_linear"), [(1, True), (0.01, False)])
def test_structured_noise_is_stabilised_only_past_the_range_of_8_bits(step, is_linear):
    found = noise.Noise("structured", 5, gain=1, correlation=0.1)
    levels = noise.Levels(0, 255, 120, 15, 1, step=step)
    assert noise.choose_transform(found, levels).is_linear == is_linear
