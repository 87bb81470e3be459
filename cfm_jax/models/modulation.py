"""The residual conditional feature modulation (RS-CFM) of Du et al., Eqs. 4 to 7."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from cfm_jax.models.config import CFMNetConfig
from cfm_jax.models.layers import RELU_GAIN, Compute, Conv, Images

# Features by branch: "image" (the paper's f) and, unless there is no CFM, "condition" (its g).
Branches = dict[str, Images]


class Operation(nn.Module):
    """One residual update of both branches, in which the condition modulates the image."""

    config: CFMNetConfig
    compute: Compute
    sees_image: bool

    @nn.compact
    def __call__(self, branches: Branches) -> Branches:
        config = self.config
        conv = functools.partial(Conv, compute=self.compute, batch_norm=config.batch_norm)

        def two_convs(x: Images, name: str) -> Images:
            x = nn.relu(conv(x.shape[-1], gain=RELU_GAIN, name=f"{name}0")(x))
            bias = not config.compact
            return conv(x.shape[-1], gain=config.gain(0.5), bias=bias, name=f"{name}1")(x)

        f = branches["image"]
        updates = {"image": two_convs(f, "image")}
        if config.modulation != "none":
            g = branches["condition"]
            if self.sees_image:
                merge = conv(g.shape[-1], gain=RELU_GAIN, name="merge")
                g = nn.relu(merge(jnp.concatenate([f, g], -1) if config.image_modulation else g))
            dg = updates["condition"] = two_convs(g, "condition")
            plain = functools.partial(Conv, f.shape[-1], self.compute, gain=config.gain(1.0))
            if config.modulation in ("scale", "affine"):
                updates["image"] *= nn.sigmoid(plain(name="scale")(dg))
            if config.modulation in ("shift", "affine"):
                updates["image"] += plain(name="shift")(dg)
        if not config.short_skips:
            return updates
        step = 0.5 if config.compact else 1.0
        # Without the barrier XLA repeats this sum, sigmoid and all, in every later operation.
        return lax.optimization_barrier({k: branches[k] + step * x for k, x in updates.items()})


class RSCFM(nn.Module):
    """A module: `config.operations` operations, of which the first looks at both branches."""

    config: CFMNetConfig
    compute: Compute

    @nn.compact
    def __call__(self, branches: Branches) -> Branches:
        for i in range(self.config.operations):
            branches = Operation(self.config, self.compute, i == 0, name=f"op{i}")(branches)
        return branches
