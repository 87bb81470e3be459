"""Texture that passes for noise is put back, and noise is not."""

import numpy as np
import pytest
import skimage.data
from helpers import grainy, noisy, psnr, to_8_bits
from hypothesis import given
from hypothesis import strategies as st

from cfm_jax.inference import texture
from data_pipelines.datasets import open_dataset

SIGMAS = st.floats(1e-3, 0.2)


@given(SIGMAS, st.integers(4, 16))
def test_what_is_removed_in_only_one_of_two_like_places_is_put_back(sigma, columns):
    removed = np.where(np.arange(40) < columns, sigma**2, 1e-4 * sigma**2) * np.ones((30, 1))
    share = texture.share_to_put_back(removed, np.full((30, 40), 2 * sigma**2), sigma)
    assert (share[:, :columns] > 0.9).all()


@given(SIGMAS, st.integers(4, 36), st.sampled_from([0, 0.1, 100]))
def test_borders_and_strong_detail_need_not_lose_any_noise(sigma, columns, elsewhere):
    is_noisy = np.broadcast_to(np.arange(40) < columns // 2 * 2, (30, 40))
    variance = sigma**2 * np.where(is_noisy, 1.2, elsewhere)
    assert texture.share_to_put_back(sigma**2 * is_noisy, variance, sigma) is None


def test_sand_beside_grass_is_mostly_kept_and_its_bound_holds(denoiser, monkeypatch):
    clean = skimage.data.grass()[:256, :256] * 0.6 + 50
    clean[:, :80] = to_8_bits(grainy(np.full((256, 80), clean.mean()), 14, 0.7))
    image = to_8_bits(noisy(clean, 2))
    result = denoiser.restore(image, dtype="float32")
    error = abs(result.image - clean).reshape(32, 8, 32, 8).mean((1, 3))
    assert np.mean(error[:, :10] <= result.error_bound[:, :10]) > 0.9
    assert result.image[:, :72].std() > 0.7 * 14
    monkeypatch.setattr(texture, "share_to_put_back", lambda *_: None)
    assert denoiser(image)[:, :72].std() < 0.5 * 14


@pytest.mark.parametrize(("sigma", "blur"), [(3, 0), (6, 0.9), (12, 0.9)])
@pytest.mark.parametrize("number", [8, 27])
def test_photos_of_granite_and_gravel_get_no_worse(denoiser, data_dir, number, sigma, blur):
    photo = open_dataset("bsds500/val", data_dir)[number].clean()
    clean = photo[:320, :320] @ [0.299, 0.587, 0.114]
    image = to_8_bits(grainy(clean, sigma, blur))
    assert psnr(denoiser(image), clean) > psnr(image, clean) - 0.05
