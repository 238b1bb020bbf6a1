"""Writing ONNX nodes as expressions, under names that cannot meet a host model's."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Fragment(NamedTuple):
    """Nodes in running order, and the constants they read."""

    nodes: list[NodeProto]
    initializers: list[TensorProto]


@dataclass
class Nodes:
    """Collects a fragment. Each method returns the name of the tensor that it adds."""

    prefix: str
    opset: int
    fragment: Fragment = field(default_factory=lambda: Fragment([], []))
    _uses: Counter[str] = field(default_factory=Counter)

    def _name(self, role: str) -> str:
        self._uses[role] += 1
        return f"{self.prefix}{role}{self._uses[role]}"

    def constant(self, role: str, values: ArrayLike, dtype: str = "int64") -> str:
        name = self._name(role)
        self.fragment.initializers.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        # Some readers look nodes up by name, so every node has one.
        name = self._name(operator)
        node = helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes)
        self.fragment.nodes.append(node)
        return f"{name}_out"

    def cast(self, tensor: str, dtype: str) -> str:
        return self.add("Cast", tensor, to=element_type(dtype))

    def reshape(self, tensor: str, *shape: int) -> str:
        return self.add("Reshape", tensor, self.constant("shape", shape))

    def reshape_like(self, tensor: str, original: str) -> str:
        """The tensor in the shape of `original`, which has as many elements, perhaps none."""
        shape = self.add("Shape", original)
        if self.opset >= 14:
            return self.add("Reshape", tensor, shape, allowzero=1)
        # In older opsets a 0 in a shape means "as the input has it", so the input must get its
        # zeros first, by broadcasting. An added last axis, of length 1 or 0, makes the sizes agree.
        empty = self.cast(self.add("Equal", shape, self.constant("zero", [0])), "int64")
        filled = self.add("Add", shape, empty)
        for operator, leading, last in (("Reshape", filled, -1), ("Expand", shape, 1)):
            longer = self.add("Concat", leading, self.constant("axis", [last]), axis=0)
            tensor = self.add(operator, tensor, longer)
        return self.add("Reshape", tensor, shape)

    def finish(self, output: str) -> Fragment:
        """The fragment, with its last node writing to `output`."""
        self.fragment.nodes[-1].output[0] = output
        return self.fragment


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
