"""Texture that passes for noise is put back, and noise is not."""

import functools

import numpy as np
import pytest
import scipy
import skimage.data
from helpers import grainy, noisy, psnr, to_8_bits
from hypothesis import given
from hypothesis import strategies as st

import cfm_jax
from cfm_jax.inference import texture
from cfm_jax.inference.texture import network, rule
from cfm_jax.training import texture as training
from data_pipelines.datasets import open_dataset

SIGMAS = st.floats(1e-3, 0.2)
load = functools.cache(cfm_jax.load)


def sand_beside_grass():
    clean = skimage.data.grass()[:256, :256] * 0.6 + 50
    clean[:, :80] = to_8_bits(grainy(np.full((256, 80), clean.mean()), 14, 0.7))
    return clean, to_8_bits(noisy(clean, 2))


def gray_photo(data_dir, number):
    return open_dataset("bsds500/val", data_dir)[number].clean() @ [0.299, 0.587, 0.114]


@pytest.fixture(scope="module")
def unguarded(denoiser):
    return denoiser.with_texture_finder(lambda _: None)


@pytest.fixture(scope="module")
def evidence(denoiser):
    found = []
    denoiser.with_texture_finder(found.append)(sand_beside_grass()[1])
    return found[0]


@given(SIGMAS, st.integers(4, 16))
def test_what_is_removed_in_only_one_of_two_like_places_is_put_back(sigma, columns):
    removed = np.where(np.arange(40) < columns, sigma**2, 1e-4 * sigma**2) * np.ones((30, 1))
    share = rule.shares(removed, np.full((30, 40), 2 * sigma**2), sigma)
    assert (share[:, :columns] > 0.9).all()


@given(SIGMAS, st.integers(4, 36), st.sampled_from([0, 0.1, 100]))
def test_borders_and_strong_detail_need_not_lose_any_noise(sigma, columns, elsewhere):
    is_noisy = np.broadcast_to(np.arange(40) < columns // 2 * 2, (30, 40))
    variance = sigma**2 * np.where(is_noisy, 1.2, elsewhere)
    blocks = texture.Blocks(None, None, variance, sigma**2 * is_noisy)
    assert texture.share_to_put_back(texture.Evidence(blocks, sigma, False, False)) is None


def test_blocks_are_described_as_scipy_would():
    image, deep = np.random.default_rng(0).random((2, 3, 16, 24), "f4")
    error = np.full((2, 3), 0.5, "f4")
    describe = functools.partial(texture.describe_blocks, image, deep, error, image >= 0)
    maps = describe(with_powers=True)[:, 1, 2]
    np.testing.assert_allclose(describe(with_powers=False)[:, 1, 2], maps[:4], rtol=1e-6)
    block, removed = image[:, 8:, 16:], (image - deep)[:, 8:, 16:]
    np.testing.assert_allclose(
        maps[:4], [1, block.mean(), block.var((1, 2)).mean(), np.mean(removed**2)], rtol=1e-4
    )
    highest = np.indices((8, 8)).sum(0) >= 11
    for found, planes in zip(maps[11::5], (block, removed, block - removed), strict=True):
        power = scipy.fft.dctn(planes.mean(0), norm="ortho") ** 2
        assert found == pytest.approx(power[highest].mean(), rel=1e-4)


@given(st.floats(0.01, 100))
def test_only_the_powers_over_the_noise_matter(evidence, factor):
    seen, light, *squares = evidence.blocks
    blocks = texture.Blocks(seen, light, *(factor**2 * np.array(x) for x in squares))
    scaled = evidence._replace(blocks=blocks, sigma=factor * evidence.sigma)
    np.testing.assert_allclose(*map(texture.share_to_put_back, (scaled, evidence)), atol=1e-3)


def test_a_large_picture_is_judged_as_a_small_one(evidence):
    *maps, powers = evidence.blocks
    blocks = texture.Blocks.of([np.pad(x, (0, 9 * 32 - 1), "symmetric") for x in (*maps, *powers)])
    large = texture.share_to_put_back(evidence._replace(blocks=blocks))
    assert large.shape == blocks.seen.shape
    assert abs(large[:32, :32] - texture.share_to_put_back(evidence)).mean() < 0.03


def test_sand_beside_grass_is_mostly_kept_and_its_bound_holds(denoiser, unguarded):
    clean, image = sand_beside_grass()
    result = denoiser.restore(image, dtype="float32")
    error = abs(result.image - clean).reshape(32, 8, 32, 8).mean((1, 3))
    assert np.mean(error[:, :10] <= result.error_bound[:, :10]) > 0.9
    assert result.image[:, :72].std() > 0.7 * 14
    assert unguarded(image)[:, :72].std() < 0.5 * 14


@pytest.mark.parametrize("model", ["auto", "small-blind"])
@pytest.mark.parametrize("border", [0, 3])
@pytest.mark.parametrize("columns", [64, 160, 256])
def test_grain_on_a_plain_sky_is_removed_beside_a_quiet_border_too(model, border, columns):
    clean = skimage.data.camera()[:256, 256:] * 0.8 + 20
    image = grainy(clean, 10, 0.7)
    image[:, columns:] = noisy(np.full_like(clean, 30), border)[:, columns:]
    both = (denoiser := load(model)), denoiser.with_texture_finder(lambda _: None)
    ours, alone = (psnr(x(to_8_bits(image))[:, :columns], clean[:, :columns]) for x in both)
    assert ours > alone - 0.2


@pytest.mark.parametrize(("sigma", "blur"), [(3, 0), (6, 0.9), (12, 0.9)])
@pytest.mark.parametrize("number", [8, 27])
def test_photos_of_granite_and_gravel_get_no_worse(denoiser, data_dir, number, sigma, blur):
    clean = gray_photo(data_dir, number)[:320, :320]
    image = to_8_bits(grainy(clean, sigma, blur))
    assert psnr(denoiser(image), clean) > psnr(image, clean) - 0.05


def test_a_soft_photo_of_beans_keeps_them(denoiser, data_dir):
    clean = 30 + 0.8 * scipy.ndimage.gaussian_filter(gray_photo(data_dir, 15), 0.7)[:320, :320]
    image = to_8_bits(grainy(clean, 6.6, 0.9))
    by_rule = denoiser.with_texture_finder(
        lambda found: texture.share_to_put_back(found._replace(blind=False))
    )
    assert psnr(denoiser(image), clean) > psnr(image, clean) > psnr(by_rule(image), clean) + 1


def test_a_lessons_terms_give_the_real_gain(denoiser, unguarded):
    clean, image = (x[..., None].astype("f4") for x in sand_beside_grass())
    lesson = training.observe(denoiser, image, clean)
    halfway = (image + unguarded.restore(image).deep) / 2
    expected = psnr(halfway, clean) - psnr(image, clean)
    assert training.gain(lesson.terms, 0.5) == pytest.approx(expected, abs=0.05)


def test_training_learns_what_only_the_rest_of_the_picture_tells():
    """The left half is the same in both lessons. It is noise if the right half is like it."""
    is_left, features = np.arange(8)[None] < 4, np.zeros((2, 8, 8, 4), "f2")
    features[1, ..., 2:] = np.where(is_left, 0, -3)[..., None]
    terms = np.full((2, 8, 8, 3), 1 / 64) * np.array([[1, 0.8, 0.8], [1, 0, 4]])[:, None, None]
    terms[1, :, 4:, 2] = 0
    counted = np.ones((2, 8, 8), bool)
    weights = training.fit(training.Lesson(features, counted, terms, np.ones(2)), 150)
    kept, back = (
        network.run(weights, x.astype("f4").reshape(64, -1), counted[0].ravel()) for x in features
    )
    assert kept.max() < 0.1 < 0.8 < back.reshape(8, 8)[:, :4].min()
