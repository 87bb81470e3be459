"""An image denoiser that says how far to trust it: CFMNet and CCID in JAX.

JAX is imported on first use, so that `cfm --help` is quick.
"""

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfm_jax import runtime
from data_pipelines.errors import InputError

if TYPE_CHECKING:
    from cfm_jax.inference.denoiser import Denoiser
    from cfm_jax.inference.network import Source
    from cfm_jax.inference.result import Result
    from cfm_jax.noise import Noise
    from cfm_jax.tuning import tune

__all__ = [
    "SAMPLE",
    "Denoiser",
    "InputError",
    "Noise",
    "Result",
    "denoise",
    "load",
    "runtime",
    "tune",
    "wrap",
]

# NASA's public-domain portrait of Eileen Collins, with Gaussian noise of sigma 25.
SAMPLE = Path(__file__).parent / "sample.png"

_LAZY = {
    "Denoiser": "inference.denoiser",
    "Result": "inference.result",
    "Noise": "noise",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def load(
    model: "Source" = "auto", *, confidence: "Source | None" = None, tuned: bool = True
) -> "Denoiser":
    """A denoiser from a shipped name, a checkpoint or a training run's folder.

    Args:
        model: "auto" is the default shipped model.
        confidence: A confidence network trained for `model`, in place of the shipped one.
        tuned: False computes in plain float32, without Winograd or half precision.
    """
    from cfm_jax.inference.denoiser import Denoiser

    runtime.use_compilation_cache()
    return Denoiser(model, confidence=confidence, tuned=tuned)


def wrap(function: Callable[[Any, Any], Any], *, halo: int = 72, multiple: int = 8) -> "Denoiser":
    """Gives any denoiser our tiling, scaling, confidence, error bound and fusion.

    Args:
        function: `function(x, sigma)` denoises a NumPy array of [height, width, 1 or 3] on a 0..1
            scale. `sigma` is on that scale: a number, or [height, width] if a map was given. It
            is called from two threads at once.
        halo: How many pixels it needs around a pixel, and so the overlap of tiles.
        multiple: What the sides of its input must divide by: 1, 2, 4, 8, 16, 32 or 64.
    """
    from cfm_jax.inference.denoiser import Denoiser
    from cfm_jax.inference.predictor import Function

    if multiple not in [2**i for i in range(7)] or halo < 0:
        raise InputError("multiple must be a power of two up to 64, and halo 0 or more")
    runtime.use_compilation_cache()
    return Denoiser(other=Function(function, halo, multiple))


@functools.lru_cache(4)
def _loaded(model: "Source", version: object) -> "Denoiser":
    return load(model)


def denoise(image: Any, sigma: Any = "auto", *, model: "Source" = "auto", **options: Any) -> Any:
    """The image less its noise, with the same shape, type and units. See `Denoiser.restore`."""
    from cfm_jax import checkpoints

    stored = model != "auto" and isinstance(model, str | os.PathLike)
    # A run that has trained on since the last call is loaded again.
    version = checkpoints.version_of(model) if stored else None  # type: ignore[arg-type]
    return _loaded(model, version)(image, sigma=sigma, **options)  # type: ignore[arg-type]
