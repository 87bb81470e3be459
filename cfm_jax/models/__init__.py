"""The networks, as pure Flax Linen modules. Images are float NHWC on a 0..1 scale."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cfm_jax.models.baselines import DnCNN, FFDNet
from cfm_jax.models.cfmnet import CFMNet
from cfm_jax.models.confidence import ConfidenceNet, Rating
from cfm_jax.models.config import (
    PRESETS,
    CFMNetConfig,
    ConfidenceConfig,
    Config,
    DnCNNConfig,
    FFDNetConfig,
)
from cfm_jax.models.layers import Compute, Images, Variables, fold_batch_norm

__all__ = [
    "PRESETS",
    "CFMNet",
    "CFMNetConfig",
    "Compute",
    "ConfidenceConfig",
    "ConfidenceNet",
    "Config",
    "DnCNN",
    "DnCNNConfig",
    "FFDNet",
    "FFDNetConfig",
    "Images",
    "Rating",
    "Variables",
    "build",
    "fold",
    "initialise",
    "run",
    "run_any_size",
]

# The constant sigma map that says "unknown". Being negative, it cannot be taken for a real sigma.
UNKNOWN_SIGMA = -25 / 255

MODELS: dict[str, tuple[Any, Any]] = {
    "cfmnet": (CFMNetConfig, CFMNet),
    "confidence": (ConfidenceConfig, ConfidenceNet),
    "dncnn": (DnCNNConfig, DnCNN),
    "ffdnet": (FFDNetConfig, FFDNet),
}


def name_of(config: Config) -> str:
    """The key of `MODELS` that a config belongs to."""
    return next(name for name, (kind, _) in MODELS.items() if isinstance(config, kind))


def make_config(model: str, fields: dict[str, Any]) -> Config:
    """A config from its fields as JSON holds them."""
    frozen = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
    return MODELS[model][0](**frozen)


def build(config: Config, compute: Compute = Compute()) -> nn.Module:
    """The module that a config describes."""
    return MODELS[name_of(config)][1](config, compute)


def initialise(config: Config, key: jax.Array) -> Variables:
    """Untrained variables."""
    image = jnp.zeros((1, config.multiple, config.multiple, config.channels))
    images = [image] * (3 if isinstance(config, ConfidenceConfig) else 1)
    return dict(build(config).lazy_init(key, *images, image[..., :1]))


def fold(config: Config, variables: Variables) -> tuple[Config, Variables]:
    """The same function with BatchNorm folded into the convolutions."""
    return dataclasses.replace(config, batch_norm=False), fold_batch_norm(variables)


def run(
    config: Config, compute: Compute, variables: Variables, noisy: Images, sigma_map: Images
) -> Images:
    """Applies a denoising network to gray or colour images, whichever it was built for.

    A colour network sees gray three times over, and a gray network sees each colour alone.
    """
    n, height, width, channels = noisy.shape

    def apply(noisy: Images, sigma_map: Images) -> Any:
        return build(config, compute).apply(variables, noisy, sigma_map)

    if channels == config.channels:
        return apply(noisy, sigma_map)
    if channels == 1:
        return apply(noisy.repeat(config.channels, -1), sigma_map).mean(-1, keepdims=True)
    planes = jnp.moveaxis(noisy, -1, 1).reshape(-1, height, width, 1)
    clean = apply(planes, sigma_map.repeat(channels, 0))
    return jnp.moveaxis(clean.reshape(n, channels, height, width), 1, -1)


def run_any_size(config: Config, variables: Variables, noisy: Images, sigma_map: Images) -> Images:
    """`run` in plain float32, on images that it mirrors out to a size that the network takes."""
    _, height, width, _ = noisy.shape
    padding = (0, 0), (0, -height % config.multiple), (0, -width % config.multiple), (0, 0)
    inputs = (jnp.pad(x, padding, "symmetric") for x in (noisy, sigma_map))
    return run(config, Compute(), variables, *inputs)[:, :height, :width]
