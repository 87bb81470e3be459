"""CFMNet: two U-Nets side by side, joined by RS-CFM modules. Images are NHWC on a 0..1 scale."""

import flax.linen as nn
import jax.numpy as jnp

from cfm_jax.models.config import CFMNetConfig
from cfm_jax.models.layers import (
    RELU_GAIN,
    Compute,
    Conv,
    Images,
    TransposedConv,
    depth_to_space,
    max_pool,
    space_to_depth,
)
from cfm_jax.models.modulation import RSCFM, Branches


class CFMNet(nn.Module):
    """`(noisy, sigma_map) -> clean`, where `sigma_map` has one channel and the size of `noisy`."""

    config: CFMNetConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, noisy: Images, sigma_map: Images) -> Images:
        config = self.config
        bottom = len(config.modules) - 1
        branches, skips = self._head(noisy, sigma_map), []
        for scale in range(bottom):
            skips.append(self._stage(branches, scale, f"encoder{scale}"))
            branches = {name: self._down(x, name, scale) for name, x in skips[scale].items()}
        branches = self._stage(branches, bottom, "bottleneck")
        for scale in reversed(range(bottom)):
            kept = skips[scale]
            branches = {name: self._up(x, kept[name], name, scale) for name, x in branches.items()}
            branches = self._stage(branches, scale, f"decoder{scale}")
        features = config.channels * (4 if config.compact else 1)
        tail = Conv(features, self.compute, gain=config.gain(0.1), name="tail")
        residual = tail(branches["image"]).astype(noisy.dtype)
        return noisy + (abs(sigma_map) * depth_to_space(residual) if config.compact else residual)

    @nn.nowrap
    def _width(self, branch: str, scale: int) -> int:
        return getattr(self.config, f"{branch}_widths")[scale]

    @nn.nowrap
    def _conv_relu(self, x: Images, features: int, name: str) -> Images:
        norm = self.config.batch_norm
        return nn.relu(Conv(features, self.compute, gain=RELU_GAIN, batch_norm=norm, name=name)(x))

    @nn.nowrap
    def _head(self, noisy: Images, sigma_map: Images) -> Branches:
        inputs = {"image": noisy, "condition": sigma_map}
        if self.config.compact:
            both = space_to_depth(jnp.concatenate([4 * (noisy - 0.5), 8 * sigma_map], -1))
            inputs = dict.fromkeys(inputs, both)
        elif self.config.modulation == "none":
            inputs["image"] = jnp.concatenate([noisy, sigma_map], -1)
        if self.config.modulation == "none":
            del inputs["condition"]
        branches = {}
        for name, x in inputs.items():
            linear = self.config.compact and name == "image"
            gain = 1.0 if linear else RELU_GAIN
            x = Conv(self._width(name, 0), self.compute, gain=gain, name=f"head_{name}")(x)
            branches[name] = x if linear else nn.relu(x)
        return branches

    @nn.nowrap
    def _stage(self, branches: Branches, scale: int, stage: str) -> Branches:
        for i in range(self.config.modules[scale]):
            if i and not self.config.compact:
                branches = {
                    name: self._conv_relu(x, x.shape[-1], f"{stage}_between{i}_{name}")
                    for name, x in branches.items()
                }
            branches = RSCFM(self.config, self.compute, name=f"{stage}_module{i}")(branches)
        return branches

    @nn.nowrap
    def _down(self, x: Images, branch: str, scale: int) -> Images:
        features, name = self._width(branch, scale + 1), f"down{scale}_{branch}"
        if self.config.compact:
            return Conv(features, self.compute, size=2, stride=2, bias=False, name=name)(x)
        return self._conv_relu(max_pool(x), features, name)

    @nn.nowrap
    def _up(self, x: Images, skip: Images, branch: str, scale: int) -> Images:
        features, name = self._width(branch, scale), f"up{scale}_{branch}"
        if self.config.compact:
            up = Conv(4 * features, self.compute, size=1, gain=0.5, bias=False, name=name)
            return skip + depth_to_space(up(x))
        x = TransposedConv(features, self.compute, name=name)(x)
        return self._conv_relu(jnp.concatenate([x, skip], -1), features, f"join{scale}_{branch}")
