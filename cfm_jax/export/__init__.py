"""Writes a denoising network as ONNX, for images of any size."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper

from cfm_jax import models
from cfm_jax.export.translate import Graph
from cfm_jax.inference.network import Network
from data_pipelines.atomic import atomic

_OPSET, _IR_VERSION = 18, 8


def _mirrored(graph: Graph, x: str, axis: int, length: str, padded: str) -> str:
    """Pads an axis as NumPy's "symmetric" mode does, which ONNX lacks."""
    period = graph.node("Mul", length, graph.integers(2))
    places = graph.node(
        "Range", graph.integers(0), graph.node("Squeeze", padded), graph.integers(1)
    )
    places = graph.node("Mod", places, period)
    back = graph.node("Sub", graph.node("Sub", period, graph.integers(1)), places)
    return graph.node("Gather", x, graph.node("Min", places, back), axis=axis)


def to_onnx(network: Network) -> onnx.ModelProto:
    """Inputs `image` [n, 3, height, width] and `sigma` [n, 1, height, width]; output `clean`."""
    weights, graph, multiple = network.model.weights, Graph(), network.multiple

    def denoise(image: jax.Array, sigma_map: jax.Array) -> jax.Array:
        inputs = (jnp.moveaxis(x, 1, -1) for x in (image, network.sigma_map_for(sigma_map)))
        return jnp.moveaxis(
            models.run(weights.config, models.Compute(), weights.variables, *inputs), -1, 1
        )

    inputs, sides = ["image", "sigma"], []
    graph.sizes["n"] = graph.node("Shape", "image", end=1)
    for axis, name in ((2, "rows"), (3, "columns")):
        sides.append(side := graph.node("Shape", "image", start=axis, end=axis + 1))
        spare = graph.node("Add", side, graph.integers(multiple - 1))
        graph.sizes[name] = graph.node("Div", spare, graph.integers(multiple))
        padded = graph.node("Mul", graph.sizes[name], graph.integers(multiple))
        inputs = [_mirrored(graph, x, axis, side, padded) for x in inputs]
    n, height, width = jax.export.symbolic_shape(f"n, {multiple}*rows, {multiple}*columns")
    shapes = (jax.ShapeDtypeStruct((n, channels, height, width), np.float32) for channels in (3, 1))
    (clean,) = graph.translate(jax.make_jaxpr(denoise)(*shapes), inputs)
    bounds = graph.integers([0, 0]), graph.node("Concat", *sides, axis=0), graph.integers([2, 3])
    graph.nodes.append(helper.make_node("Slice", [clean, *bounds], ["clean"]))
    image, sigma, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", channels, "height", "width"])
        for name, channels in (("image", 3), ("sigma", 1), ("clean", 3))
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "denoiser", [image, sigma], [output], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="cfm-jax",
    )


def write(network: Network, path: Path, *, overwrite: bool = False) -> None:
    """Saves `to_onnx(network)` atomically."""
    with atomic(path, overwrite=overwrite) as draft:
        draft.write_bytes(to_onnx(network).SerializeToString())
