"""Shrinks a trained network by dropping operations and its weakest channels (Li et al., 2017)."""

import re
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from cfm_jax import models

Layer = tuple[str, ...]


class _Group(NamedTuple):
    """Channels that are added to each other, and so are kept or dropped together.

    They are a branch's features at one scale or, with an `owner`, one inner layer's output.
    A confidence network has one branch, with no name.
    """

    branch: str
    scale: int
    owner: Layer = ()

    def width(self, config: models.Config) -> int:
        return getattr(config, f"{self.branch}_widths" if self.branch else "widths")[self.scale]


def _fits(large: models.Config, small: models.Config) -> bool:
    """Whether both are compact networks of one kind, and `small` is nowhere wider."""
    if isinstance(large, models.ConfidenceConfig) and isinstance(small, models.ConfidenceConfig):
        alike, widths = large.compact and small.compact, (large.widths, small.widths)
    elif isinstance(large, models.CFMNetConfig) and isinstance(small, models.CFMNetConfig):
        alike = (large.modulation, large.short_skips) == (small.modulation, small.short_skips)
        alike &= all(x.compact and x.image_modulation for x in (large, small))
        widths = (
            large.image_widths + large.condition_widths,
            small.image_widths + small.condition_widths,
        )
    else:
        return False
    alike &= large.channels == small.channels and len(widths[0]) == len(widths[1])
    return alike and all(old >= new for old, new in zip(*widths, strict=True))


def _confidence_groups(name: str, bottom: int) -> tuple[list[_Group], list[_Group]]:
    if name == "tail":
        return [_Group("", bottom)], []
    scale = int(re.findall(r"\d+", name)[0])
    trunk, inner = _Group("", scale), _Group("", scale, ("conv",))
    if name.startswith("down"):
        return [_Group("", scale - 1)] if scale else [], [trunk]
    return ([trunk], [inner]) if name.endswith("_0") else ([inner], [trunk])


def _groups(layer: Layer, config: Any) -> tuple[list[_Group], list[_Group]]:
    """The groups that a layer reads and writes, in its kernel's order. The image is in none."""
    if isinstance(config, models.ConfidenceConfig):
        return _confidence_groups(layer[0], len(config.widths) - 1)
    stage, _, branch = layer[0].partition("_")
    scale = len(config.modules) - 1 if stage == "bottleneck" else int(re.sub(r"\D", "", stage) or 0)
    if stage == "head":
        return [], [_Group(branch, 0)]
    if stage == "tail":
        return [_Group("image", 0)], []
    if stage.startswith("down"):
        return [_Group(branch, scale)], [_Group(branch, scale + 1)]
    if stage.startswith("up"):
        return [_Group(branch, scale + 1)], [_Group(branch, scale)] * 4
    image, condition = _Group("image", scale), _Group("condition", scale)
    inner_image, inner_condition = (x._replace(owner=layer[:2]) for x in (image, condition))
    merged = condition._replace(owner=(*layer[:2], "merge")) if layer[1] == "op0" else condition
    inner = {
        "merge": ([image, condition], [merged]),
        "image0": ([image], [inner_image]),
        "image1": ([inner_image], [image]),
        "condition0": ([merged], [inner_condition]),
        "condition1": ([inner_condition], [condition]),
    }
    return inner.get(layer[2], ([condition], [image]))


def _origin(path: Layer, large: Any, small: Any) -> Layer:
    """The parameter of `large` at the same place, counting operations from a stage's start."""
    stage, is_module, number = path[0].partition("_module")
    if not is_module:
        return path
    place = int(number) * small.operations + int(path[1].removeprefix("op"))
    module, operation = divmod(place, large.operations)
    return (f"{stage}_module{module}", f"op{operation}", *path[2:])


def prune(
    large: models.Config,
    trained: models.Variables,
    small: models.Config,
    untrained: models.Variables,
) -> models.Variables | None:
    """Variables for `small`, with the channels of `large` whose weights in and out are largest.

    Layers that `large` lacks stay `untrained`. None means that the networks are too unlike.
    """
    if not _fits(large, small):
        return None
    old, new = (traverse_util.flatten_dict(x["params"]) for x in (trained, untrained))
    origins = {path: origin for path in new if (origin := _origin(path, large, small)) in old}
    layers = {path[:-1]: _groups(path[:-1], large) for path in origins.values()}

    def spans(groups: list[_Group]) -> list[tuple[_Group, np.ndarray]]:
        ends = np.cumsum([group.width(large) for group in groups])
        return [
            (x, np.arange(end - x.width(large), end)) for x, end in zip(groups, ends, strict=True)
        ]

    energy: dict[tuple[_Group, int], np.ndarray] = {}
    for layer, sides in layers.items():
        for side, groups in enumerate(sides):
            of_channels = np.square(old[*layer, "kernel"]).sum((0, 1, 3 - side))
            for group, channels in spans(groups):
                energy[group, side] = energy.get((group, side), 0) + of_channels[channels]

    def kept(groups: list[_Group]) -> np.ndarray | slice:
        strongest = [
            channels[np.argsort(-energy.get((x, 0), 1) * energy[x, 1])[: x.width(small)]]
            for x, channels in spans(groups)
        ]
        return np.concatenate(strongest) if strongest else slice(None)

    for path, origin in origins.items():
        inputs, outputs = layers[origin[:-1]]
        values = np.asarray(old[origin])[..., kept(outputs)]
        new[path] = values[:, :, kept(inputs)] if values.ndim == 4 else values
    return {"params": traverse_util.unflatten_dict(new)}
