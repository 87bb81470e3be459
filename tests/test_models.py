import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from cfm_jax import models
from cfm_jax.models import winograd
from cfm_jax.models.confidence import block_error, confidence_of
from cfm_jax.models.layers import depth_to_space, space_to_depth

NARROW = models.CFMNetConfig(image_widths=(4, 8), condition_widths=(4, 8), modules=(1, 2))


def shapes(config):
    return jax.eval_shape(lambda: models.initialise(config, jax.random.key(0)))


def count(config):
    return sum(x.size for x in jax.tree.leaves(shapes(config)["params"]))


def random_variables(config):
    rng = np.random.default_rng(0)

    def draw(path, x):
        low = 0.5 if path[-1].key in ("var", "scale") else -0.2
        return rng.uniform(low, low + 0.4, x.shape).astype("f4")

    return jax.tree.map_with_path(draw, shapes(config))


def apply(config, variables, level=0.1):
    x = np.random.default_rng(1).random((1, 8, 8, config.channels), "f4")
    return jax.jit(models.build(config).apply)(variables, x, np.full((1, 8, 8, 1), level, "f4"))


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [
        ("small", 2_060_156),
        ("base", 7_039_500),
        # The released code's counts, less its 4x4 up-convolutions and its repeated level map.
        ("paper", 22_571_331 - 983_040 - 2 * 9 * 64),
        ("paper-gray", 22_567_873 - 983_040),
    ],
)
def test_parameter_counts(preset, parameters):
    assert count(models.PRESETS["cfmnet"][preset]) == parameters


@pytest.mark.parametrize(
    "change",
    [
        {"modulation": "none"},
        {"modulation": "scale"},
        {"modulation": "affine"},
        {"short_skips": False},
        {"image_modulation": False},
        {"operations": 1},
        {"operations": 4},
    ],
)
def test_each_ablation_is_another_function_of_the_level(change):
    config = dataclasses.replace(NARROW, **change)
    variables = random_variables(config)
    out = apply(config, variables)
    assert not np.array_equal(out, apply(NARROW, random_variables(NARROW)))
    assert not np.array_equal(out, apply(config, variables, level=5.0))


@pytest.mark.parametrize(
    "config", [NARROW, models.PRESETS["dncnn"]["tiny"], models.PRESETS["ffdnet"]["tiny"]]
)
def test_folding_batch_norm_changes_nothing(config):
    variables = random_variables(config)
    folded_config, folded = models.fold(config, variables)
    assert list(folded) == ["params"]
    np.testing.assert_allclose(apply(folded_config, folded), apply(config, variables), atol=1e-5)


@settings(max_examples=5)
@given(st.integers(1, 13), st.integers(1, 13))
def test_winograd_matches_scipy(height, width):
    rng = np.random.default_rng(height)
    x, kernel = (
        rng.standard_normal((height, width, 3), "f4"),
        rng.standard_normal((3, 3, 3, 2), "f4"),
    )
    expected = [ndimage.correlate(x, kernel[..., o], mode="constant")[..., 1] for o in range(2)]
    np.testing.assert_allclose(
        winograd.convolve(x[None], kernel)[0], np.stack(expected, -1), atol=1e-4
    )


def test_winograd_in_strips_and_its_gradients_match_xla():
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal((2, 90, 128, 48), "f4"),
        rng.standard_normal((3, 3, 48, 8), "f4"),
    )

    def plain(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )

    def results(convolve):
        gradients = jax.jit(jax.grad(lambda *a: jnp.sum(convolve(*a) ** 2), (0, 1)))(x, kernel)
        return convolve(x, kernel), *gradients

    for ours, theirs in zip(results(winograd.convolve), results(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())


def test_space_to_depth_order():
    x = np.arange(8).reshape(1, 2, 2, 2)
    assert space_to_depth(x).ravel().tolist() == list(range(8))
    np.testing.assert_array_equal(depth_to_space(space_to_depth(x)), x)


def test_confidence_target():
    deep = np.zeros((1, 8, 24, 1))
    deep[:, :4, 8:16], deep[:, :, 16:] = 50 / 255, 1
    np.testing.assert_allclose(confidence_of(block_error(0 * deep, deep)), [[[1, 0.75, 0]]])
