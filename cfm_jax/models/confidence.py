"""CCID's confidence network, which rates each 8x8 block of a denoised image.

Images are NHWC on a 0..1 scale, gray or colour, with sides that divide by 8.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from cfm_jax.barrier import materialize
from cfm_jax.models.config import ConfidenceConfig
from cfm_jax.models.layers import RELU_GAIN, Compute, Conv, Images, max_pool, space_to_depth

if TYPE_CHECKING:
    from jaxtyping import Float

BLOCK = 8
_WORST_ERROR = 100 / 255  # Eq. 5's sigma_max.
_TYPICAL_ERROR = 0.015

type Blocks = Float[Array, "n h/8 w/8"]


class Rating(NamedTuple):
    """What is predicted of a deep image, without the clean one.

    Attributes:
        error: Each block's mean absolute error.
        bound: What that error stays under nine times in ten, before calibration.
        correction: The part of `clean - deep` that filtered copies of the inputs explain.
    """

    error: Blocks
    bound: Blocks
    correction: Images


def confidence_of(error: Any, *, clip: bool = True) -> Any:
    """Eq. 5: `clip(1 - error / (100 / 255), 0, 1)`."""
    confidence = 1 - error / _WORST_ERROR
    return confidence.clip(0, 1) if clip else confidence


def whole_blocks(image: Any) -> Any:
    """[height, width, channels] as a batch of one, less the rows and columns that fill no block."""
    return image[None, : len(image) // BLOCK * BLOCK, : image.shape[1] // BLOCK * BLOCK]


def block_error(clean: Any, deep: Any) -> Any:
    """The mean absolute error of each block, over all channels. For NumPy or JAX arrays."""
    return space_to_depth(abs(clean - deep), BLOCK).mean(-1)


def _smooth(planes: Array, step: int) -> Array:
    """The binomial filter [1, 2, 1] / 4 on the last two axes, with its taps `step` apart."""
    x = materialize(
        jnp.pad(materialize(planes), ((0, 0), (0, 0), (step, step), (step, step)), "edge")
    )
    x = x[..., : -2 * step, :] + 2 * x[..., step:-step, :] + x[..., 2 * step :, :]
    return materialize((x[..., : -2 * step] + 2 * x[..., step:-step] + x[..., 2 * step :]) / 16)


class ConfidenceNet(nn.Module):
    """`(noisy, reliable, deep, sigma_map) -> Rating`.

    `sigma_map` is what the denoiser was given, or zero if its result does not depend on that.
    CCID's own network does not use it.
    """

    config: ConfidenceConfig
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, noisy: Images, reliable: Images, deep: Images, sigma_map: Images) -> Rating:
        # As planes, images vectorise far better than with three channels last.
        planes = [jnp.moveaxis(x, -1, 1) for x in (noisy, reliable, deep, sigma_map)]
        if self.config.compact:
            return self._compact(*planes)
        x = self._join(planes[0], planes[1], planes[0] - planes[2])
        for scale, width in enumerate(self.config.widths):
            x = self._two_convs(max_pool(x) if scale else x, width, scale)
        confidence = Conv(1, self.compute, size=1, gain=0.1, name="tail")(x)[..., 0]
        error = _TYPICAL_ERROR - _WORST_ERROR * confidence.astype(noisy.dtype)
        return Rating(error, error.clip(1e-3), jnp.zeros_like(deep))

    @nn.nowrap
    def _join(self, *images: Array) -> Images:
        """Joins NCHW images as NHWC, each made gray or colour as this network expects."""
        shape = (len(images[0]), self.config.channels, *images[0].shape[2:])
        if self.config.channels == 1:
            images = tuple(x.mean(1, keepdims=True) for x in images)
        planes = jnp.concatenate([materialize(jnp.broadcast_to(x, shape)) for x in images], 1)
        return materialize(jnp.moveaxis(materialize(planes), 1, -1))

    @nn.nowrap
    def _two_convs(self, x: Images, width: int, scale: int) -> Images:
        norm = self.config.batch_norm
        for i in range(2):
            conv = Conv(
                width, self.compute, gain=RELU_GAIN, batch_norm=norm, name=f"conv{scale}_{i}"
            )
            x = nn.relu(conv(x))
        return x

    @nn.nowrap
    def _compact(self, noisy: Array, reliable: Array, deep: Array, sigma_map: Array) -> Rating:
        """Takes NCHW images."""
        removed, detail = noisy - deep, deep - reliable
        # The correction is a mixture of these, with weights for each block.
        parts = [removed, _smooth(removed, 1), detail]
        for step in (1, 2, 4):
            parts.append(_smooth(parts[-1], step))

        def companded(x: Array, knee: float) -> Array:
            """A square root past the knee lets one network cover weak and strong noise."""
            return x / knee * lax.rsqrt(1 + jnp.abs(x) / knee)

        sharp = companded(deep - _smooth(deep, 1), 0.008)
        seen = companded(removed, 0.04), companded(detail, 0.03), sharp, 3 * deep - 1.5
        # A denoiser that is given the true sigma removes about that much.
        surplus = jnp.where(
            sigma_map > 0, jnp.minimum((removed / (sigma_map + 1e-5)) ** 2, 9) - 1, 0
        )
        x = self._join(*seen, surplus, 3 * jnp.sqrt(sigma_map))
        for scale, width in enumerate(self.config.widths):
            x = Conv(width, self.compute, size=2, stride=2, name=f"down{scale}")(x)
            x = nn.relu(x) + self._two_convs(x, width, scale)
        x = Conv(2 + len(parts), self.compute, size=1, gain=0.1, name="tail")(x).astype(noisy.dtype)
        error = _TYPICAL_ERROR * jnp.exp(x[..., 0])
        gains = jnp.moveaxis(x[..., 2:], -1, 1).repeat(BLOCK, 3)[:, :, None, :, None]
        rows = (*detail.shape[:2], -1, BLOCK, detail.shape[3])
        correction = sum(gains[:, i] * part.reshape(rows) for i, part in enumerate(parts))
        bound = lax.stop_gradient(error) * (1 + nn.softplus(x[..., 1]))
        return Rating(error, bound, jnp.moveaxis(jnp.reshape(correction, detail.shape), 1, -1))
