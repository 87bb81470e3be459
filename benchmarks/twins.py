"""The paper's CFMNet and FFDNet in PyTorch, running our checkpoints with BatchNorm folded."""

from collections.abc import Callable

import jax
import numpy as np
import torch
from flax import traverse_util
from torch import Tensor
from torch.nn import functional

from cfm_jax.checkpoints import Checkpoint

BRANCHES = ("image", "condition")
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
Denoise = Callable[[np.ndarray], np.ndarray]


def tensor(batch: np.ndarray, device: str) -> Tensor:
    """From NHWC to PyTorch's channels-last."""
    return torch.tensor(batch, device=device).permute(0, 3, 1, 2)


def on_arrays(module: torch.nn.Module, sigma: float, *, half: bool = False) -> Denoise:
    """A module of `(noisy, sigma_map)`, as a function on [height, width, channels] on the host."""
    module = module.eval().to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def denoise(image: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(DEVICE, enabled=half):
            x = tensor(image[None], DEVICE)
            deep = module(x, torch.full_like(x[:, :1], sigma))
            return deep[0].permute(1, 2, 0).float().cpu().numpy()

    return denoise


class Twin(torch.nn.Module):
    """Holds a checkpoint's parameters in PyTorch's layout, under their own names."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterDict()
        for name, array in traverse_util.flatten_dict(
            checkpoint.variables["params"], sep="/"
        ).items():
            x = torch.tensor(np.asarray(array))
            if x.ndim == 4:
                x = (
                    x.flip(0, 1).permute(2, 3, 0, 1)
                    if name.startswith("up")
                    else x.permute(3, 2, 0, 1)
                )
                x = x.contiguous(memory_format=torch.channels_last)
            self.weights[name] = torch.nn.Parameter(x)

    def layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}/kernel"], self.weights[f"{name}/bias"]

    def conv(self, name: str, *inputs: Tensor, relu: bool = False) -> Tensor:
        x = torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]
        x = functional.conv2d(x, *self.layer(name), padding=1)
        return x.relu_() if relu else x


class FFDNet(Twin):
    """`(noisy, level) -> clean`."""

    def forward(self, noisy: Tensor, level: Tensor) -> Tensor:
        n, channels, height, width = noisy.shape
        x = noisy.permute(0, 2, 3, 1).reshape(n, height // 2, 2, width // 2, -1).transpose(2, 3)
        x = x.reshape(n, height // 2, width // 2, -1).permute(0, 3, 1, 2)
        x = torch.cat([x, functional.avg_pool2d(level, 2)], 1).contiguous(
            memory_format=torch.channels_last
        )
        depth = len(self.weights) // 2
        for i in range(depth):
            x = self.conv(f"conv{i}", x, relu=i < depth - 1)
        x = x.permute(0, 2, 3, 1).reshape(n, height // 2, width // 2, 2, -1).transpose(2, 3)
        return x.reshape(n, height, width, channels).permute(0, 3, 1, 2)


class CFMNet(Twin):
    """`(noisy, level) -> clean`, for the `paper` preset."""

    def module(self, name: str, f: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        for op in (f"{name}/op0", f"{name}/op1"):
            seen = self.conv(f"{op}/merge", f, g, relu=True) if op.endswith("0") else g
            df, dg = (
                self.conv(f"{op}/{branch}1", self.conv(f"{op}/{branch}0", x, relu=True))
                for branch, x in zip(BRANCHES, (f, seen), strict=True)
            )
            f, g = f + df + self.conv(f"{op}/shift", dg), g + dg
        return f, g

    def both(self, name: str, *inputs: tuple[Tensor, ...]) -> list[Tensor]:
        return [
            self.conv(f"{name}_{b}", *x, relu=True) for b, *x in zip(BRANCHES, *inputs, strict=True)
        ]

    def forward(self, noisy: Tensor, level: Tensor) -> Tensor:
        x, skips = self.both("head", (noisy, level)), []
        for scale in (0, 1):
            skips.append(self.module(f"encoder{scale}_module0", *x))
            x = self.both(f"down{scale}", tuple(functional.max_pool2d(y, 2) for y in skips[-1]))
        x = self.both("bottleneck_between1", self.module("bottleneck_module0", *x))
        pair = self.module("bottleneck_module1", *x)
        for scale in (1, 0):
            up = tuple(
                functional.conv_transpose2d(y, *self.layer(f"up{scale}_{branch}"), stride=2)
                for branch, y in zip(BRANCHES, pair, strict=True)
            )
            pair = self.module(
                f"decoder{scale}_module0", *self.both(f"join{scale}", up, skips[scale])
            )
        return noisy + self.conv("tail", pair[0])
