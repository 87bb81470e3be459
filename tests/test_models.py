import dataclasses
import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_variables, shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from cfm_jax import models
from cfm_jax.models import winograd
from cfm_jax.models.confidence import block_error, confidence_of
from cfm_jax.models.layers import TransposedConv, depth_to_space, space_to_depth
from cfm_jax.models.modulation import RSCFM

NARROW = models.CFMNetConfig(image_widths=(4, 8), condition_widths=(4, 8), modules=(1, 2))


def count(config):
    return sum(x.size for x in jax.tree.leaves(shapes(config)["params"]))


def apply(config, variables, level=0.1):
    x = np.random.default_rng(1).random((1, 8, 8, config.channels), "f4")
    return jax.jit(models.build(config).apply)(variables, x, np.full((1, 8, 8, 1), level, "f4"))


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [
        ("small", 2_060_156),
        ("base", 7_786_604),
        # The released code's counts, less its 4x4 up-convolutions and its repeated level map.
        ("paper", 22_571_331 - 983_040 - 2 * 9 * 64),
        ("paper-gray", 22_567_873 - 983_040),
    ],
)
def test_parameter_counts(preset, parameters):
    assert count(models.PRESETS["cfmnet"][preset]) == parameters


def convolve(x, layer):
    outputs = range(layer["kernel"].shape[-1])
    planes = [
        sum(
            ndimage.correlate(x[..., c], layer["kernel"][..., c, o], mode="constant")
            for c in range(x.shape[-1])
        )
        for o in outputs
    ]
    return np.stack(planes, -1) + layer["bias"].reshape(1, 1, -1)


def by_the_papers_equations(config, params, f, g):
    """Eqs. 4 to 7 and the ablations of Tables V to VII, in SciPy."""
    for i in range(config.operations):
        op = params[f"op{i}"]
        df, dg = convolve(convolve(f, op["image0"]).clip(0), op["image1"]), 0 * g
        if config.modulation != "none":
            seen = np.dstack([f, g]) if config.image_modulation else g
            seen = g if i else convolve(seen, op["merge"]).clip(0)
            dg = convolve(convolve(seen, op["condition0"]).clip(0), op["condition1"])
        if config.modulation in ("scale", "affine"):
            df = df / (1 + np.exp(-convolve(dg, op["scale"])))
        if config.modulation in ("shift", "affine"):
            df = df + convolve(dg, op["shift"])
        f, g = (f + df, g + dg) if config.short_skips else (df, dg)
    return f


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"modulation": "none"},
        {"modulation": "scale"},
        {"modulation": "affine"},
        {"short_skips": False},
        {"image_modulation": False},
        {"operations": 1},
        {"operations": 4},
    ],
)
def test_each_ablation_follows_the_papers_equations(change):
    config = dataclasses.replace(NARROW, batch_norm=False, **change)
    params = random_variables(config)["params"]["encoder0_module0"]
    f, g = np.random.default_rng(0).standard_normal((2, 6, 7, 4), "f4")
    branches = {"image": f[None]} | ({} if config.modulation == "none" else {"condition": g[None]})
    out = jax.jit(RSCFM(config, models.Compute()).apply)({"params": params}, branches)
    np.testing.assert_allclose(
        out["image"][0], by_the_papers_equations(config, params, f, g), atol=1e-4
    )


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
    x = np.arange(32).reshape(1, 4, 4, 2)
    assert space_to_depth(x)[0, 0, 1].tolist() == [4, 5, 6, 7, 12, 13, 14, 15]
    assert space_to_depth(x)[0, 1, 0].tolist() == [16, 17, 18, 19, 24, 25, 26, 27]
    np.testing.assert_array_equal(depth_to_space(space_to_depth(x)), x)


def test_confidence_target():
    deep = np.zeros((1, 8, 24, 1))
    deep[:, :4, 8:16], deep[:, :, 16:] = 50 / 255, 1
    np.testing.assert_allclose(confidence_of(block_error(0 * deep, deep)), [[[1, 0.75, 0]]])


@pytest.mark.parametrize(("capability", "dtype"), [("7.5", "float32"), ("9.0", "bfloat16")])
def test_training_uses_bfloat16_only_where_the_card_has_it(capability, dtype):
    card = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    assert models.Compute.tuned(card, training=True).dtype == dtype


def test_plain_float32_is_never_rounded_to_tf32():
    x = np.zeros((1, 8, 8, 3), "f4")
    for config in (NARROW, models.PRESETS["cfmnet"]["tiny"]):
        text = str(jax.make_jaxpr(models.build(config).apply)(shapes(config), x, x[..., :1]))
        assert text.count("precision=(Precision.HIGHEST") == text.count("precision=") > 10


def test_the_transposed_convolution_is_flaxs():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 4)).astype("f4")
    theirs = nn.ConvTranspose(3, (2, 2), (2, 2), bias_init=nn.initializers.normal())
    variables = theirs.init(jax.random.key(0), x)
    ours = TransposedConv(3, models.Compute()).apply(variables, x)
    np.testing.assert_allclose(ours, theirs.apply(variables, x), atol=1e-5)
