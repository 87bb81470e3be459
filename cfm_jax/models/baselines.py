"""DnCNN and FFDNet, the plain stacks of convolutions that both papers compare against."""

import flax.linen as nn
import jax.numpy as jnp

from cfm_jax.models.config import DnCNNConfig, FFDNetConfig
from cfm_jax.models.layers import RELU_GAIN, Compute, Conv, Images, depth_to_space, space_to_depth


def _stack(
    x: Images, features: int, config: DnCNNConfig | FFDNetConfig, compute: Compute
) -> Images:
    dtype = x.dtype
    for i in range(config.depth - 1):
        norm = config.batch_norm and i > 0
        conv = Conv(config.width, compute, gain=RELU_GAIN, batch_norm=norm, name=f"conv{i}")
        x = nn.relu(conv(x))
    return Conv(features, compute, gain=0.1, name=f"conv{config.depth - 1}")(x).astype(dtype)


class DnCNN(nn.Module):
    """`(noisy, sigma_map) -> clean` by predicting the noise. `sigma_map` is not used."""

    config: DnCNNConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, noisy: Images, sigma_map: Images) -> Images:
        return noisy - _stack(noisy, self.config.channels, self.config, self.compute)


class FFDNet(nn.Module):
    """`(noisy, sigma_map) -> clean` at half resolution, with the sigma map as one more channel."""

    config: FFDNetConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, noisy: Images, sigma_map: Images) -> Images:
        sigma_map = space_to_depth(sigma_map).mean(-1, keepdims=True)
        x = jnp.concatenate([space_to_depth(noisy), sigma_map], -1)
        return depth_to_space(_stack(x, 4 * self.config.channels, self.config, self.compute))
