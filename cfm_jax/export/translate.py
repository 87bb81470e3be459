"""Translates the few JAX primitives that our networks use into ONNX nodes.

jax2onnx would do this, but its releases that run on today's JAX need an older Orbax than ours.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal
from onnx import NodeProto, TensorProto, helper, numpy_helper

_ELEMENTWISE = {
    "abs": "Abs",
    "add": "Add",
    "div": "Div",
    "logistic": "Sigmoid",
    "max": "Max",
    "mul": "Mul",
    "sub": "Sub",
}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_sum": "ReduceSum"}
_WITHOUT_EFFECT = ("optimization_barrier", "convert_element_type", "stop_gradient")


class Graph:
    """ONNX nodes in the making. Values are known by name, and `sizes` has the symbolic sizes'."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.sizes: dict[str, str] = {}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node, and gives its output."""
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def integers(self, values: int | Sequence[int]) -> str:
        """A constant of the type that ONNX has for shapes and axes."""
        return self._constant(np.array(values, np.int64))

    def _shape(self, shape: Sequence[Any]) -> str:
        """Each symbolic size here is a product, which JAX writes as in "4*rows"."""

        def size(text: str) -> str:
            factors = (self.sizes.get(x) or self.integers([int(x)]) for x in text.split("*"))
            return functools.reduce(functools.partial(self.node, "Mul"), factors)

        return self.node("Concat", *(size(str(n)) for n in shape), axis=0)

    def _convolution(self, x: str, kernel: str, options: dict[str, Any]) -> str:
        """From NHWC and HWIO. ONNX Runtime cancels the transpositions between layers."""
        x = self.node("Transpose", x, perm=[0, 3, 1, 2])
        kernel = self.node("Transpose", kernel, perm=[3, 2, 0, 1])
        x = self.node("Conv", x, kernel, pads=np.transpose(options["padding"]).ravel().tolist())
        return self.node("Transpose", x, perm=[0, 2, 3, 1])

    def _primitive(self, equation: Any, inputs: list[str]) -> str:
        name, options, shape = (
            equation.primitive.name,
            equation.params,
            equation.outvars[0].aval.shape,
        )
        if name in _ELEMENTWISE:
            return self.node(_ELEMENTWISE[name], *inputs)
        if name in _REDUCTIONS:
            return self.node(_REDUCTIONS[name], *inputs, self.integers(options["axes"]), keepdims=0)
        match name:
            case "conv_general_dilated":
                return self._convolution(inputs[0], inputs[1], options)
            case "dot_general":
                return self.node("MatMul", *inputs)
            case "concatenate":
                return self.node("Concat", *inputs, axis=options["dimension"])
            case "transpose":
                return self.node("Transpose", *inputs, perm=options["permutation"])
            case "rev":
                axes = options["dimensions"]
                first, end, step = (self.integers([n] * len(axes)) for n in (-1, -(2**31), -1))
                return self.node("Slice", inputs[0], first, end, self.integers(axes), step)
            case "reshape" | "squeeze":
                return self.node("Reshape", inputs[0], self._shape(shape))
            case "broadcast_in_dim":
                new_axes = sorted(set(range(len(shape))) - set(options["broadcast_dimensions"]))
                x = (
                    self.node("Unsqueeze", inputs[0], self.integers(new_axes))
                    if new_axes
                    else inputs[0]
                )
                return self.node("Expand", x, self._shape(shape))
        raise NotImplementedError(f"no ONNX translation for {name}")

    def translate(self, closed: Any, inputs: Sequence[str]) -> list[str]:
        """Adds the nodes of a closed jaxpr of floats, and gives its outputs."""
        jaxpr, constants = (
            closed.jaxpr,
            [self._constant(np.asarray(x, "f4")) for x in closed.consts],
        )
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def name_of(x: Any) -> str:
            return self._constant(np.asarray(x.val, "f4")) if isinstance(x, Literal) else names[x]

        for equation in jaxpr.eqns:
            values = [name_of(x) for x in equation.invars]
            if inner := equation.params.get("jaxpr") or equation.params.get("call_jaxpr"):
                values = self.translate(inner, values)
            elif equation.primitive.name not in _WITHOUT_EFFECT:
                values = [self._primitive(equation, values)]
            names.update(zip(equation.outvars, values, strict=True))
        return [name_of(x) for x in jaxpr.outvars]
