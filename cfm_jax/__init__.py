"""An image denoiser that says how far to trust it: CFMNet and CCID in JAX.

JAX is imported on first use, so that `cfm --help` is quick.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_pipelines.errors import InputError

if TYPE_CHECKING:
    from cfm_jax.inference.denoiser import Denoiser
    from cfm_jax.inference.network import Source

__all__ = ["SAMPLE", "InputError", "denoise", "load"]

# NASA's public-domain portrait of Eileen Collins, with Gaussian noise of sigma 25.
SAMPLE = Path(__file__).parent / "sample.png"


def load(
    model: "Source" = "auto", *, confidence: "Source | None" = None, tuned: bool = True
) -> "Denoiser":
    """A denoiser from a shipped name, an Orbax checkpoint or a training run's folder.

    Args:
        model: "auto" takes whichever shipped model suits each image's noise.
        confidence: A confidence network trained for `model`, in place of the shipped one.
        tuned: False computes in plain float32, without Winograd or half precision.
    """
    from cfm_jax import runtime
    from cfm_jax.inference.denoiser import Denoiser

    runtime.use_compilation_cache()
    return Denoiser(model, confidence=confidence, tuned=tuned)


_default = functools.cache(load)


def denoise(image: Any, sigma: Any = "auto", *, model: "Source" = "auto", **options: Any) -> Any:
    """The image less its noise, with the same shape, type and units. See `Denoiser.restore`."""
    return (_default() if model == "auto" else load(model))(image, sigma=sigma, **options)
