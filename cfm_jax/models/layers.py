"""The convolution that every model shares, and the reshapes around it. Arrays are NHWC."""

import contextlib
import dataclasses
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax.numpy as jnp
from flax import traverse_util
from jax import Array, lax

from cfm_jax.models import winograd

if TYPE_CHECKING:
    from jaxtyping import Float

Variables = dict[str, Any]
type Images = Float[Array, "n h w c"]

RELU_GAIN = 2**0.5
_EPSILON = 1e-5
# Below this width the transforms cost as much as the multiplications that they save.
_WINOGRAD_MIN_CHANNELS = 48


@dataclasses.dataclass(frozen=True)
class Compute:
    """How convolutions are computed. It changes speed and rounding, never the parameters."""

    dtype: str = "float32"
    winograd: bool = False

    @classmethod
    def tuned(cls, device: Any, *, training: bool = False) -> "Compute":
        """The fastest choice on a JAX device.

        Gradients need bfloat16's range. NVIDIA cards before Ampere, such as the T4, lack that type.
        """
        if device.platform == "cpu":
            return cls(winograd=True)
        if device.platform == "gpu" and not training:
            return cls("float16")
        generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return cls("float32" if generation.isdigit() and int(generation) < 8 else "bfloat16")

    @property
    def precision(self) -> str | None:
        """By default a GPU would round float32 to TF32, and a TPU to bfloat16."""
        return "highest" if self.dtype == "float32" else None


class Conv(nn.Module):
    """A zero-padded convolution with a bias, or with BatchNorm in the bias's place.

    Kernels start normal, with variance `gain**2 / fan_in`. BatchNorm uses the batch's own
    statistics exactly when the `batch_stats` collection is mutable.
    """

    features: int
    compute: Compute
    size: int = 3
    stride: int = 1
    gain: float = 1.0
    bias: bool = True
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Images, needed_rows: Array | None = None) -> Images:
        dtype, precision, channels = self.compute.dtype, self.compute.precision, x.shape[-1]
        init = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
        kernel = self.param("kernel", init, (self.size, self.size, channels, self.features))
        x, kernel = x.astype(dtype), kernel.astype(dtype)
        wide = min(channels, self.features) >= _WINOGRAD_MIN_CHANNELS
        if self.size == self.stride:
            matrix = kernel.reshape(-1, self.features)
            x = jnp.dot(space_to_depth(x, self.size), matrix, precision=precision)
        elif self.compute.winograd and wide and (self.size, self.stride) == (3, 1):
            x = winograd.convolve(x, kernel, needed_rows)
        else:
            layout = ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(
                x, kernel, (self.stride,) * 2, "SAME", dimension_numbers=layout, precision=precision
            )
        if self.batch_norm:
            frozen = not self.is_mutable_collection("batch_stats") or self.is_initializing()
            return nn.BatchNorm(frozen, momentum=0.9, epsilon=_EPSILON, dtype=dtype, name="norm")(x)
        if not self.bias:
            return x
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return x + bias.astype(dtype).reshape(1, 1, 1, -1)


class TransposedConv(nn.Module):
    """`nn.ConvTranspose` of size and stride 2, as a matrix product, which trains far faster."""

    features: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Images) -> Images:
        dtype, shape = self.compute.dtype, (2, 2, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape).astype(dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(dtype)
        matrix = jnp.moveaxis(kernel[::-1, ::-1], 2, 0).reshape(x.shape[-1], -1)
        x = jnp.dot(x.astype(dtype), matrix, precision=self.compute.precision)
        return depth_to_space(x) + bias.reshape(1, 1, 1, -1)


def within(extent: Array, size: tuple[int, ...]) -> contextlib.AbstractContextManager[None]:
    """Makes networks treat all but the top left `extent` of an input of `size` as zero padding.

    One compiled shape then serves every smaller image, with the result of its own shape. The
    output outside `extent` means nothing.
    """

    def mask(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        conv = context.module
        if isinstance(conv, Conv) and context.method_name == "__call__" and conv.size > conv.stride:
            (x,) = args
            scale = size[0] // x.shape[1]
            rows, columns = (lax.broadcasted_iota(int, x.shape, axis) * scale for axis in (1, 2))
            inside = (rows < extent[0]) & (columns < extent[1])
            args = jnp.where(inside, x, 0), -(-extent[0] // scale)
        return call(*args, **kwargs)

    return nn.intercept_methods(mask)


def fold_batch_norm(variables: Variables) -> Variables:
    """Variables for the same model built with `batch_norm=False`, giving the same output."""
    params = traverse_util.flatten_dict(variables["params"])
    stats = traverse_util.flatten_dict(variables.get("batch_stats", {}))
    for norm in {path[:-1] for path in stats}:
        conv = norm[:-1]
        factor = params.pop((*norm, "scale")) / (stats[*norm, "var"] + _EPSILON) ** 0.5
        params[*conv, "kernel"] = params[*conv, "kernel"] * factor.reshape(1, 1, 1, -1)
        params[*conv, "bias"] = params.pop((*norm, "bias")) - factor * stats[*norm, "mean"]
    return {"params": traverse_util.unflatten_dict(params)}


def space_to_depth(x: Images, size: int = 2) -> Images:
    """Moves pixel (row, col) of each block to channel `(row * size + col) * C + c`."""
    n, height, width, _ = x.shape
    x = x.reshape(n, height // size, size, width // size, -1).swapaxes(2, 3)
    return x.reshape(n, height // size, width // size, -1)


def depth_to_space(x: Images) -> Images:
    """The inverse of `space_to_depth` with 2x2 blocks."""
    n, height, width, _ = x.shape
    return x.reshape(n, height, width, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)


def max_pool(x: Images) -> Images:
    """The largest value of each 2x2 block."""
    n, height, width, channels = x.shape
    return x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
