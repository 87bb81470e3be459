"""Correlated noise that the blind network leaves in places goes to the other one, whitened."""

import itertools

import numpy as np
import pytest
import skimage.data
from helpers import psnr, to_8_bits
from scipy import fft, ndimage

from cfm_jax.inference import tiling
from cfm_jax.inference.predictor import Place
from cfm_jax.inference.whitened import Whitened, Whitening
from cfm_jax.tuning import check, lessons, sources

CLEAN = 40 + 0.7 * skimage.data.camera()[256:, 256:]
SIGMA = 12


def blurred_noise(blur, size=CLEAN.shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=size), blur)
    return noise / noise.std()


def exact_spectrum(blur):
    impulse = np.zeros((64, 64))
    impulse[32, 32] = 1
    power = abs(np.fft.fft2(ndimage.gaussian_filter(impulse, blur))[:32, :32]) ** 2
    return power / power.mean()


@pytest.fixture(scope="module")
def noisy():
    return to_8_bits(CLEAN + SIGMA * blurred_noise(0.5))


@pytest.mark.parametrize("blur", [0.5, 0.9, (0, 0.8)])
def test_whitening_flattens_the_spectrum_and_can_be_undone(blur):
    noise, whitening = blurred_noise(blur)[None], Whitening(exact_spectrum(blur), CLEAN.shape)
    white = whitening.apply(0.5 + noise, np.random.default_rng(1).normal(size=noise.shape))
    bands = (fft.dctn(white[0] - 0.5, norm="ortho") ** 2).reshape(4, 64, 4, 64).mean((1, 3))
    np.testing.assert_allclose(bands**0.5, whitening.gain, rtol=0.1)
    np.testing.assert_allclose(whitening.undo(whitening.apply(noise, 0)), noise, atol=1e-4)


def test_no_noise_is_left_on_texture(denoiser, noisy):
    result, blind = denoiser.restore(noisy), denoiser.network(known=False)
    assert (result.model, result.noise.kind) == ("small", "structured")
    alone = 255 * blind.predict(noisy[..., None] / 255, 0)[..., 0]
    assert psnr(result.image, CLEAN) > psnr(alone, CLEAN) + 0.4
    assert result.image.mean() == pytest.approx(noisy.mean(), rel=2e-3)


def test_tuning_has_to_beat_the_whitened_result(denoiser, noisy):
    blind, ((planes, level, _),) = sources.read(denoiser, [noisy], "auto")
    pair = lessons.Pair(planes[0], planes[0], float(level.sigmas[0])).cut(np.s_[128:])
    slope, offset = np.polyfit(planes.ravel(), noisy.ravel(), 1)
    judged = offset + slope * check.as_in_use(blind, denoiser.network(), pair)(pair.noisy)[0]
    used, clean = denoiser(noisy, dtype="float32")[:, 128:], CLEAN[:, 128:]
    assert psnr(judged, clean) == pytest.approx(psnr(used, clean), abs=0.1)
    alone = offset + slope * blind.predict_planes(pair.noisy, 0)[0]
    assert psnr(judged, clean) > psnr(alone, clean) + 0.3


def test_the_bound_holds_on_average(denoiser):
    photos, covered = (skimage.data.camera(), skimage.data.astronaut().mean(-1)), []
    for photo, top, left in itertools.product(photos, (0, 256), (0, 256)):
        clean = 40 + 0.7 * photo[top : top + 256, left : left + 256]
        result = denoiser.restore(to_8_bits(clean + SIGMA * blurred_noise(0.5)))
        if result.model == "small":
            errors = abs(result.image - clean).reshape(32, 8, 32, 8).mean((1, 3))
            covered.append(np.mean(errors <= result.error_bound))
    assert len(covered) >= 3
    assert np.mean(covered) > 0.88


def test_the_container_does_not_matter(denoiser, noisy):
    wide = (denoiser(noisy.astype("u2") * 37 + 500) - 500.0) / 37
    assert psnr(wide, CLEAN) == pytest.approx(psnr(denoiser(noisy), CLEAN), abs=0.1)


@pytest.mark.parametrize("name", ["grass", "gravel", "brick"])
def test_clean_texture_is_not_taken_for_such_noise(denoiser, name):
    assert denoiser.restore(getattr(skimage.data, name)()[:256, :256]).model == "small-blind"


def test_tiles_leave_no_seam(denoiser):
    planes = ((CLEAN + SIGMA * blurred_noise(0.9)) / 255).astype("f4")[None]
    predictor = Whitened(denoiser.network(), exact_spectrum(0.9))

    def tile_from(start):
        tile = tiling.Tile(tiling.Span(0, 256, 0, 256, 256), tiling.Span(start, 256, 0, 256, 256))
        sigma = tile.cut_map(np.array(SIGMA / 255))
        return predictor(tile.cut(planes), sigma, Place(tile, None))

    halo = predictor.halo
    difference = tile_from(0)[..., 64 + halo :] - tile_from(64)[..., halo:192]
    assert abs(difference).max() < 1 / 255
