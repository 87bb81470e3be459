"""What researchers build on: the pure network, wrapped denoisers and ONNX."""

import dataclasses
import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import assert_refused, noisy, picture, psnr, random_variables, to_8_bits
from scipy import ndimage
from skimage import restoration

import cfm_jax
from cfm_jax import checkpoints, models
from cfm_jax.inference import tiling

CLEAN = picture()
IMAGE = (noisy(CLEAN) / 255).astype("f4")


def test_apply_works_under_jit_grad_and_vmap_at_any_size(denoiser):
    network, image = denoiser.network(), IMAGE[:21, :30]
    apply = jax.jit(network.apply)
    np.testing.assert_allclose(apply(image, 0.08), network.predict(image, 0.08), atol=1e-4)
    both = jax.jit(jax.vmap(network.apply))(np.stack([image, image]), np.float32([0.08, 0.02]))
    np.testing.assert_allclose(both[1], apply(image, 0.02), atol=1e-5)
    slope = jax.jit(jax.grad(lambda sigma: jnp.var(network.apply(image, sigma) - image)))(0.04)
    before, after = (np.var(apply(image, sigma) - image) for sigma in (0.039, 0.041))
    assert float(slope) == pytest.approx(float(after - before) / 0.002, rel=0.05)


def non_local_means(x, sigma):
    return restoration.denoise_nl_means(x, 5, 6, 0.5 * sigma, sigma=sigma, channel_axis=-1)


def test_a_wrapped_function_gets_our_scaling_and_a_bound():
    result = cfm_jax.wrap(non_local_means).restore(1000 + 40 * noisy(CLEAN), weight=1)
    direct = 255 * non_local_means(IMAGE, 20 / 255)
    assert psnr((result.image - 1000) / 40, CLEAN) == pytest.approx(psnr(direct, CLEAN), abs=0.15)
    error = abs(result.image - 1000 - 40 * CLEAN).reshape(12, 8, 14, 8, 3).mean((1, 3, 4))
    assert 0.85 < np.mean(error < result.error_bound) < 0.99
    assert result.model is None


def test_a_wrapped_function_is_tiled_without_seams(monkeypatch):
    def blur(x, sigma):
        assert max(x.shape) <= 256
        return ndimage.gaussian_filter(x, (2, 2, 0))

    monkeypatch.setattr(tiling, "SHAPES", [(256, 256)])
    image = noisy(picture(304, 272, gray=True))
    deep = cfm_jax.wrap(blur, halo=8)(image, weight=1)
    np.testing.assert_allclose(deep, ndimage.gaussian_filter(image, 2), atol=1e-3)


def test_a_wrapped_function_that_changes_the_shape_is_named():
    with pytest.raises(cfm_jax.InputError, match="wrapped function"):
        cfm_jax.wrap(lambda x, sigma: x[1:])(IMAGE)


def test_what_another_tool_pasted_in_or_erased_is_flagged(denoiser):
    clean = picture(gray=True)
    clean[66:70, 18:22] += 120
    deep = clean.copy()
    deep[66:70, 18:22] -= 120
    deep[24:32, 80:88] += 40 * np.resize([1, 1, -1, -1], (8, 8))
    confidence = denoiser.restore(noisy(clean, 10), deep=deep).confidence
    assert set(confidence.ravel().argsort()[:2]) == {8 * 14 + 2, 3 * 14 + 10}


NARROW = models.CFMNetConfig(image_widths=(4, 8), condition_widths=(4, 8), modules=(1, 2))


@pytest.mark.parametrize(
    "model",
    [
        "small",
        "small-blind",
        NARROW,
        dataclasses.replace(NARROW, channels=1),
        models.PRESETS["ffdnet"]["tiny"],
    ],
    ids=["small", "blind", "paper", "gray", "ffdnet"],
)
def test_onnx_runtime_matches_predict(cfm, model):
    if not isinstance(model, str):
        checkpoints.save("mine", checkpoints.Checkpoint(model, random_variables(model)))
        model = "mine"
    assert cfm("export", model, "-o", "a.onnx")[0] == 0
    assert_refused(cfm("export", model, "-o", "a.onnx"), "exists already")
    session, network = onnxruntime.InferenceSession("a.onnx"), cfm_jax.load(model).network()
    for height, width in ((96, 112), (37, 3)):
        images = np.stack([IMAGE[:height, :width], IMAGE[-height:, -width:]])
        sigma = np.full((2, 1, height, width), 0.08, "f4")
        (clean,) = session.run(None, {"image": images.transpose(0, 3, 1, 2), "sigma": sigma})
        expected = network.predict(images[1], 0.08)
        np.testing.assert_allclose(clean[1].transpose(1, 2, 0), expected, atol=1e-3)


def test_the_public_names_are_there_after_a_bare_import():
    code = (
        "import sys, cfm_jax; cfm_jax.runtime.keep_freed_memory(); assert 'jax' not in sys.modules;"
        "[getattr(cfm_jax, name) for name in cfm_jax.__all__]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_options_are_explicit_keywords(denoiser):
    for method in (denoiser.restore, denoiser.__call__):
        assert inspect.signature(method).parameters["weight"].kind is inspect.Parameter.KEYWORD_ONLY
        with pytest.raises(TypeError, match="wieght"):
            method(IMAGE, wieght=1)


def test_progress_is_reported_and_can_cancel(denoiser):
    stack, shares = to_8_bits(noisy(np.stack([CLEAN] * 40))), []
    denoiser(stack[:4], progress=shares.append)
    assert shares == [0.25, 0.5, 0.75, 1]

    def cancel(share):
        shares.append(share)
        if share > 0.05:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        denoiser(stack, progress=cancel)
    assert shares[-1] < 0.5


def test_a_named_model_is_loaded_once(monkeypatch):
    expected = cfm_jax.denoise(IMAGE, model="small")
    monkeypatch.setattr(checkpoints, "restore", None)
    np.testing.assert_array_equal(cfm_jax.denoise(IMAGE, model="small"), expected)
