import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import noisy, picture, psnr, to_8_bits
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import cfm_jax
from cfm_jax import models
from cfm_jax.inference import graph, tiling

CLEAN, GRAY = picture(), picture(gray=True)
NOISY = to_8_bits(noisy(CLEAN))


@pytest.mark.parametrize("clean", [CLEAN, GRAY], ids=["colour", "gray"])
def test_white_noise_is_found_and_removed(denoiser, clean):
    image = to_8_bits(noisy(clean))
    result = denoiser.restore(image)
    assert (result.model, result.sigma) == ("small", pytest.approx(20, rel=0.08))
    assert psnr(result.image, clean) > max(psnr(image, clean) + 7, psnr(result.reliable, clean) + 2)
    assert psnr(result.image, clean) > psnr(denoiser(image, sigma=20), clean) - 0.25


def test_correlated_noise_goes_to_the_blind_model(denoiser):
    grain = ndimage.gaussian_filter(noisy(0 * CLEAN, 1), (0.8, 0.8, 0))
    image = to_8_bits(CLEAN + 10 * grain / grain.std())
    result = denoiser.restore(image)
    assert (result.model, result.sigma) == ("small-blind", pytest.approx(10, rel=0.35))
    assert psnr(result.image, CLEAN) > psnr(image, CLEAN) + 3


def test_clean_and_constant_images_survive(denoiser):
    assert psnr(denoiser(to_8_bits(CLEAN)), CLEAN) > 38
    for flat in (np.full((20, 30), 7, "u1"), np.full((20, 30), -1e-9), np.zeros((5, 5), "i2")):
        np.testing.assert_array_equal(denoiser(flat), flat)
    np.testing.assert_array_equal(denoiser(NOISY[..., 0], sigma=0), NOISY[..., 0])


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([(), (1,), (3,)]),
    st.sampled_from(["u1", "i1", "u2", ">u2", "i2", "i4", "u4", "i8", "f2", "f4", "f8"]),
)
def test_shape_type_and_level_come_back(denoiser, height, width, channels, dtype):
    image = noisy(np.full((height, width, *channels), 60), 8).astype(dtype)
    out = denoiser(image, sigma=8)
    assert (out.shape, out.dtype) == (image.shape, image.dtype)
    assert abs(out.astype(float).mean() - image.astype(float).mean()) < 1
    assert height * width < 100 or out.astype(float).std() < 4


@given(st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_a_float_image_may_be_scaled_and_shifted(denoiser, exponent, shift):
    image, factor = noisy(GRAY), 10**exponent
    np.testing.assert_allclose(
        denoiser((image + shift) * factor) / factor - shift, denoiser(image), atol=0.01
    )


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"), [(14, 200, "u2"), (0.5, 3000, "u2"), (40, -9000, "i2")]
)
def test_camera_ranges_and_hot_pixels(denoiser, gain, offset, dtype):
    image = np.rint(noisy(GRAY) * gain + offset).astype(dtype)
    image[10, 10] = image[50, 70] = np.iinfo(dtype).max
    usual = image < image.max()
    out = (denoiser(image).astype(float) - offset) / gain
    assert psnr(out[usual], GRAY[usual]) > psnr(denoiser(to_8_bits(noisy(GRAY))), GRAY) - 0.6


@pytest.mark.parametrize("weight", ["auto", 0, 0.5])
def test_means_are_kept(denoiser, weight):
    counts = np.random.default_rng(0).poisson((CLEAN / 100) ** 3).astype("f4")
    bias = (denoiser(counts, weight=weight) - counts).mean((0, 1))
    assert (abs(bias) < 0.01 * counts.std((0, 1))).all()


def test_nan_stays_and_does_not_spread(denoiser):
    image = noisy(GRAY).astype("f4")
    whole = denoiser(image)
    image[20:40, 30:60], image[70, 7], image[3, 3] = np.nan, np.inf, np.finfo("f4").min
    out, good = denoiser(image), abs(image) < 1e9
    np.testing.assert_array_equal(out[~good], image[~good])
    assert psnr(out[good], GRAY[good]) > psnr(whole[good], GRAY[good]) - 0.3


@pytest.mark.parametrize(("marker", "dtype"), [(-3.4e38, "f4"), (-9999, "f4"), (65535, "u2")])
def test_no_data_values_are_kept_and_do_not_set_the_scale(denoiser, marker, dtype):
    image = (noisy(GRAY) + 100).astype(dtype)
    image[:12] = marker
    out = denoiser(image)
    np.testing.assert_array_equal(out[:12], image[:12])
    assert psnr(out[12:], GRAY[12:] + 100) > psnr(image[12:], GRAY[12:] + 100) + 7


def test_noise_is_found_between_scattered_nans(denoiser):
    image = noisy(GRAY)
    image[::6, ::6] = np.nan
    assert denoiser.restore(image).sigma == pytest.approx(20, rel=0.15)


def test_floats_are_never_clamped(denoiser):
    out = denoiser(noisy(np.linspace(-0.2, 1.2, 112) * np.ones((96, 1)), 0.1), data_range=1)
    assert out.min() < -0.05
    assert out.max() > 1.05


def test_gray_as_rgb_stays_gray_and_an_empty_channel_empty(denoiser):
    gray = NOISY[..., 0]
    np.testing.assert_array_equal(denoiser(np.dstack([gray] * 3)), np.dstack([denoiser(gray)] * 3))
    np.testing.assert_array_equal(
        denoiser(np.dstack([0 * gray, gray, 0 * gray])),
        np.dstack([0 * gray, denoiser(gray), 0 * gray]),
    )


def test_kinds_of_input(denoiser):
    expected = denoiser(NOISY)
    on_device = denoiser(jnp.asarray(NOISY))
    assert isinstance(on_device, jax.Array)
    np.testing.assert_array_equal(on_device, expected)
    np.testing.assert_array_equal(
        denoiser(NOISY.transpose(2, 0, 1), channel_axis=0), expected.transpose(2, 0, 1)
    )
    out = denoiser(Image.fromarray(np.dstack([NOISY, NOISY[..., 0]])))
    assert out.mode == "RGBA"
    np.testing.assert_array_equal(out, np.dstack([expected, NOISY[..., 0]]))
    np.testing.assert_array_equal(cfm_jax.denoise(NOISY), expected)


def test_a_stack_is_scaled_as_one(denoiser):
    frame = noisy(GRAY)
    brighter = frame.copy()
    brighter[:10, :10] += 900
    result = denoiser.restore(np.stack([frame, brighter]), channel_axis=None)
    assert result.confidence.shape == (2, 12, 14)
    np.testing.assert_allclose(result.image[0, 80:, 90:], result.image[1, 80:, 90:], atol=0.02)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((3, 20, 20)), {}, "ambiguous"),
        (np.eye(4)[None].repeat(9, 0), {}, "four channels"),
        (np.zeros(9), {}, "no rows"),
        (np.zeros((0, 9)), {}, "no pixels"),
        (np.zeros((9, 9), complex), {}, "integers or floats"),
        (GRAY, {"sigma": -1}, "sigma must"),
        (GRAY, {"sigma": np.nan}, "sigma must"),
        (GRAY, {"sigma": np.ones((4, 4))}, "map has shape"),
        (GRAY, {"sigma": -GRAY}, "negative"),
        (GRAY, {"weight": 1.5}, "weight must"),
        (GRAY, {"fusion": "fft"}, "fusion must"),
        (GRAY, {"filter": "bicubic"}, "larger than"),
        (GRAY, {"deep": GRAY[1:]}, "1, 2, 3 or 4"),
        (GRAY, {"deep": 30 * GRAY}, "same units"),
    ],
)
def test_bad_input_is_named(denoiser, image, options, message):
    with pytest.raises(cfm_jax.InputError, match=message):
        denoiser(image, **options)


def test_a_map_of_sigma_is_followed(denoiser):
    sigma = np.broadcast_to(np.linspace(1, 50, 112), GRAY.shape)
    image = noisy(GRAY, sigma)
    assert psnr(denoiser(image, sigma=sigma), GRAY) > psnr(denoiser(image, sigma=25), GRAY) + 1


def test_another_weight_needs_no_network_and_compiles_nothing(denoiser, monkeypatch):
    direct, compiled = denoiser(NOISY, weight=0.4), len(graph.assess.programs)
    result = denoiser.restore(NOISY, weight=0.7)
    assert len(graph.assess.programs) == compiled
    monkeypatch.setattr(graph, "denoise", None)
    np.testing.assert_array_equal(result.fuse(weight=0.4), direct)
    assert not np.array_equal(result.image, direct)


def test_the_automatic_weight_notices_leftover_noise(denoiser):
    image = noisy(GRAY, 30)
    assert denoiser.restore(image, sigma=30).weight > 0.9
    result = denoiser.restore(image, sigma=15)
    assert psnr(result.image, GRAY) > max(
        psnr(result.deep, GRAY) + 1, psnr(result.reliable, GRAY) - 0.1
    )


def test_the_bound_is_in_the_images_units_and_only_promised_when_calibrated(denoiser, untrained):
    result = denoiser.restore(100 * noisy(CLEAN), sigma=2000)
    error = abs(result.deep - 100 * CLEAN).reshape(12, 8, 14, 8, 3).mean((1, 3, 4))
    assert 0.75 < np.mean(error < result.error_bound) < 0.99
    assert np.corrcoef(result.confidence.ravel(), error.ravel())[0, 1] < -0.6
    assert cfm_jax.load(untrained).restore(NOISY).error_bound is None


def test_another_tools_result_is_fused_in_its_own_units(denoiser):
    image, deep = NOISY[..., 0], to_8_bits(CLEAN[..., 0])
    result = denoiser.restore(image, deep=deep / 255)
    np.testing.assert_array_equal(result.deep, deep)
    assert result.model is None


def test_the_deep_images_scale_is_found_on_sparse_spots_or_else_stated(denoiser):
    spots = np.zeros(GRAY.shape)
    spots[20::30, 20::30] = 1
    spots = ndimage.gaussian_filter(spots, 1.2)
    spots *= 233 / spots.max()
    image = to_8_bits(noisy(spots, 10))
    assert denoiser.restore(image, deep=spots / 255).deep.max() == 233
    with pytest.raises(cfm_jax.InputError, match="deep_scale"):
        denoiser(image, deep=spots / 1000)
    assert denoiser.restore(image, deep=spots / 1000, deep_scale=1e-3).deep.max() == 233


def test_a_masked_array_keeps_its_mask_and_masked_values_do_not_count(denoiser):
    image = np.ma.array(noisy(GRAY), fill_value=-1)
    image[20:40, 30:60] = noisy(np.full((20, 30), 900), 300)
    image[20:40, 30:60] = np.ma.masked
    out = denoiser(image)
    assert out.fill_value == -1
    np.testing.assert_array_equal(out.mask, image.mask)
    np.testing.assert_array_equal(out.data[out.mask], image.data[out.mask])
    assert psnr(out.compressed(), GRAY[~out.mask]) > psnr(denoiser(noisy(GRAY)), GRAY) - 0.3


@pytest.mark.parametrize("size", [(96, 112), (33, 2)])
def test_eight_passes_beat_one(denoiser, size):
    clean = CLEAN[: size[0], : size[1]]
    one, eight = (denoiser(noisy(clean, 40), sigma=40, best=best) for best in (False, True))
    assert psnr(eight, clean) > psnr(one, clean) + 0.02


def test_grain_puts_back_luminance_noise_and_no_colour_noise(denoiser):
    image, luma = noisy(CLEAN), np.array([0.299, 0.587, 0.114])
    plain = denoiser(image)
    added = denoiser(image, grain=0.4) - plain
    np.testing.assert_allclose(added, np.dstack([0.4 * (image - plain) @ luma] * 3), atol=1e-2)


def test_the_bound_follows_the_weight(denoiser):
    for weight in (0, 0.3):
        result = denoiser.restore(noisy(CLEAN), weight=weight)
        error = abs(result.image - CLEAN).reshape(12, 8, 14, 8, 3).mean((1, 3, 4))
        assert 0.8 < np.mean(error < result.error_bound) < 0.995


@pytest.mark.parametrize(("factor", "method"), [(2, "bicubic"), (4, "bilinear")])
def test_super_resolution(denoiser, factor, method):
    small = Image.fromarray(GRAY.astype("f4")).resize((112 // factor, 96 // factor))
    result = denoiser.restore(np.asarray(small), deep=GRAY.astype("f4"), filter=method)
    np.testing.assert_allclose(
        result.reliable, small.resize((112, 96), Image.Resampling[method.upper()]), atol=1e-3
    )
    np.testing.assert_allclose(result.image, GRAY, atol=1e-3)


@given(st.integers(1, 5000), st.integers(1, 5000), st.sampled_from([0, 72, 150, 384, 1000]))
@example(2000, 2000, 384)
def test_tiles_cover_each_pixel_once_and_far_from_their_edges(height, width, halo):
    tiles = tiling.plan((height, width), halo, 512**2)
    for spans, length in zip(zip(*tiles, strict=True), (height, width), strict=True):
        spans = sorted(set(spans))
        assert [s.first for s in spans] + [length] == [0] + [s.last for s in spans]
        assert all(s.first - s.start >= halo for s in spans[1:])
        assert all(s.start + s.side - s.last >= halo for s in spans[:-1])
    shape = tiles[0].rows.side, tiles[0].columns.side
    assert halo > 128 or shape in tiling.SHAPES or height * width > 2_500_000
    assert all(span.start % 16 == 0 for tile in tiles for span in tile)


@pytest.mark.parametrize("size", [(3000, 4000), (4000, 6000), (3456, 5184), (2048, 2048)])
def test_a_large_photo_gets_tiles_that_fit_it(size):
    tiles = tiling.plan(size, 72, 1120**2)
    assert sum(x.rows.side * x.columns.side for x in tiles) < 1.35 * size[0] * size[1]


def test_many_planes_get_a_shape_that_fits_them_and_the_same_result(denoiser, monkeypatch):
    def shape(size, frames):
        return {(x.rows.side, x.columns.side) for x in tiling.plan(size, 72, frames=frames)}

    assert shape((300, 300), 3) == {(512, 384)}
    assert shape((300, 300), 100) == {(320, 320)}
    stack = np.stack([noisy(picture(40, 90)[..., 1] + i) for i in range(3)])
    how = {"channel_axis": None, "neighbours": 0, "dtype": "float32"}
    usual = denoiser(stack, **how)
    monkeypatch.setattr(tiling, "_NEW_SHAPE_COST", 0)
    assert shape((40, 90), 3) == {(64, 96)}
    np.testing.assert_allclose(denoiser(stack, **how), usual, atol=0.5)


@pytest.mark.parametrize(("model", "sigma"), [("small", 60), ("small-blind", 20)])
def test_tiles_agree_with_the_whole(model, sigma, monkeypatch):
    image, denoiser = noisy(picture(250, 381), sigma), cfm_jax.load(model)
    monkeypatch.setattr(tiling, "SHAPES", [(384, 512)])
    whole = denoiser.restore(image, sigma=sigma, data_range=255)
    half_way = whole.fuse(0.05)
    monkeypatch.setattr(tiling, "SHAPES", [(256, 256)])
    tiled = denoiser.restore(image, sigma=sigma, data_range=255)
    np.testing.assert_allclose(tiled.deep, whole.deep, atol=0.5)
    np.testing.assert_allclose(tiled.fuse(0.05), half_way, atol=0.5)
    assert tiled.weight == pytest.approx(whole.weight, abs=0.021)


def test_rows_that_are_skipped_leave_no_trace():
    network, image = cfm_jax.load("small").network(), noisy(picture(264, 400)) / np.float32(255)
    expected = network.apply(image, 20 / 255)
    np.testing.assert_allclose(network.predict(image, 20 / 255), expected, atol=1e-4)


@pytest.mark.parametrize("compute", [models.Compute(winograd=True), models.Compute("float16")])
def test_tuned_and_padded_paths_agree_with_plain_float32(compute):
    network, image = cfm_jax.load("small").network(), (noisy(CLEAN) / 255).astype("f4")
    plain = jax.jit(models.build(network.checkpoint.config).apply)
    expected = plain(network.checkpoint.variables, image[None], np.full((1, 96, 112, 1), 20 / 255))
    network.compute = compute
    out = network.predict(image, 20 / 255)
    assert psnr(255 * out, CLEAN) == pytest.approx(psnr(255 * expected[0], CLEAN), abs=0.01)
    np.testing.assert_allclose(out, expected[0], atol=1e-4 if compute.winograd else 3e-3)
