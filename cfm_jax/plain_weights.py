"""Reads DnCNN and FFDNet weights from safetensors files, as their authors' can be converted."""

from pathlib import Path

from flax import traverse_util

from cfm_jax import models
from data_pipelines.errors import errors_naming


def read(path: Path) -> tuple[models.Config, models.Variables]:
    """Keys are `conv0/kernel`, `conv0/bias` and so on, HWIO, with BatchNorm folded."""
    import safetensors.numpy

    with errors_naming(
        path, "not a DnCNN or an FFDNet", KeyError, ValueError, safetensors.SafetensorError
    ):
        params = traverse_util.unflatten_dict(safetensors.numpy.load_file(path), sep="/")
        _, _, inputs, width = params["conv0"]["kernel"].shape
    # FFDNet takes 2x2 blocks of pixels, and the noise level.
    kind, channels = (
        (models.DnCNNConfig, inputs) if inputs < 5 else (models.FFDNetConfig, inputs // 4)
    )
    return kind(channels, len(params), width, batch_norm=False), {"params": params}
