import jax
import numpy as np
import pytest
import pywt
import scipy.fft
from helpers import noisy, picture
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import restoration

from cfm_jax import fusion
from cfm_jax.fusion import dct, filters, haar, weights
from cfm_jax.inference.options import FUSIONS

RNG = np.random.default_rng(0)
RELIABLE, DEEP = RNG.random((2, 3, 37, 50), "f4")
CONFIDENCE = RNG.random((5, 7), "f4")
IMAGE = (noisy(picture(40, 48, gray=True)) / 255).astype("f4")


@settings(max_examples=6)
@given(st.integers(1, 20), st.integers(1, 20))
def test_dct_matches_scipy(height, width):
    x = DEEP[:, :height, :width]
    expected = scipy.fft.dctn(x, axes=(1, 2), norm="ortho")
    np.testing.assert_allclose(jax.jit(dct.dct2)(x), expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(dct.idct2)(expected), x, atol=1e-5)


def test_haar_matches_pywavelets():
    x = DEEP[0, :32, :48]
    approximation, details = jax.jit(haar.dwt2)(x)
    for ours, theirs in zip(
        [approximation, *details], pywt.wavedec2(x, "haar", level=3), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(jax.jit(haar.idwt2)(approximation, details), x, atol=1e-6)


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("method", FUSIONS)
def test_ends_are_exact_and_the_way_between_is_continuous(method, guided):
    def at(weight):
        return np.asarray(
            fusion.fuse(
                RELIABLE, DEEP, float(weight), CONFIDENCE if guided else None, method=method
            )
        )

    np.testing.assert_array_equal(at(0), RELIABLE)
    compiled = fusion.fuse._cache_size()
    np.testing.assert_array_equal(at(1), DEEP)
    for weight in (0, 0.05, 0.5, 0.8, 1 - 1e-6):
        assert abs(at(weight + 1e-6) - at(weight)).max() < 2e-3
    assert fusion.fuse._cache_size() == compiled


def test_dct_fusion_is_a_blur_of_the_difference():
    sigma = 1 / (np.pi * np.sqrt(0.1 * 0.2 / 0.8))
    expected = RELIABLE + ndimage.gaussian_filter(DEEP - RELIABLE, (0, sigma, sigma), truncate=6)
    np.testing.assert_allclose(fusion.fuse(RELIABLE, DEEP, 0.2), expected, atol=1e-5)


def test_plain_dwt_fusion_blends_every_coefficient():
    a, b = (pywt.wavedec2(x[0], "haar", level=3) for x in (RELIABLE, DEEP))
    blend = [0.7 * a[0] + 0.3 * b[0]] + [
        tuple(0.7 * np.array(x) + 0.3 * np.array(y)) for x, y in zip(a[1:], b[1:], strict=True)
    ]
    np.testing.assert_allclose(
        fusion.fuse(RELIABLE, DEEP, 0.3, method="dwt")[0],
        pywt.waverec2(blend, "haar")[:37],
        atol=1e-5,
    )


def test_guidance_is_equation_8_until_it_fades():
    assert weights.guided_weight(np.float32(0.5), 0.3) == pytest.approx(0.5 * (1 + 0.3 - 0.8))
    assert weights.guided_weight(np.float32(1), 0.0) == 1


@pytest.mark.parametrize("method", FUSIONS)
def test_predicted_errors_are_those_of_really_fusing(method):
    reliable, deep = RELIABLE[:, :32, :48], DEEP[:, :32, :48]
    target = 0.6 * deep + 0.4 * reliable
    errors = jax.jit(fusion.squared_errors, static_argnums=5)(
        reliable, deep, target, np.ones((1, 32, 48), bool), None, method
    )
    real = np.array(
        [
            np.sum((fusion.fuse(reliable, deep, float(w), method=method) - target) ** 2)
            for w in fusion.CANDIDATES
        ]
    )
    np.testing.assert_allclose(errors - errors[0], real - real[0], atol=1e-2)


def filtered(name, strength, level=0.1):
    return np.asarray(jax.jit(filters.Filter(name, strength).__call__)(IMAGE[None], level)[0])


def test_gaussian_matches_scipy():
    np.testing.assert_allclose(
        filtered("gaussian", 2.0), ndimage.gaussian_filter(IMAGE, 2, radius=6), atol=1e-6
    )


@pytest.mark.parametrize("side", [3, 5, 7])
def test_median_matches_scipy(side):
    np.testing.assert_array_equal(filtered("median", side), ndimage.median_filter(IMAGE, side))


def test_bilateral_matches_its_formula_in_scipy():
    place = np.add.outer(*[np.arange(-4, 5) ** 2] * 2).ravel() / (2 * 1.8**2)

    def average(window):
        return np.average(
            window, weights=np.exp(-place - (window - window[40]) ** 2 / (2 * 0.2**2))
        )

    np.testing.assert_allclose(
        filtered("bilateral", 2.0), ndimage.generic_filter(IMAGE, average, 9), atol=1e-5
    )


def test_non_local_means_is_close_to_scikit_image():
    """Its fast mode sums over a patch one pixel narrower, so the two cannot agree exactly."""
    theirs = restoration.denoise_nl_means(IMAGE, 5, 5, h=0.6 * 0.08, sigma=0.08)
    assert np.std(filtered("nlm", 0.6, 0.08) - theirs) < 0.2 * np.std(IMAGE - theirs)


@pytest.mark.parametrize("name", ["gaussian", "bilateral", "nlm", "median"])
def test_strength_follows_the_noise(name):
    assert np.std(filtered(name, None, 0.2) - IMAGE) > np.std(filtered(name, None, 0.02) - IMAGE)
