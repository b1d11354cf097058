"""Writes an ONNX graph one operator at a time. A tensor is its name."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from stream_svm import __version__
from stream_svm.errors import Fatal

Tensor = str

_OPSETS = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 2)]
_IR_VERSION = 7
_MOST_BYTES = 2_000_000_000
"""Of constants, leaving room for the rest: a protocol buffer must be under 2 GiB."""


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """No tensor is given one of the `reserved` names, which are for inputs and outputs."""
        taken = set(reserved)
        self._names = (name for i in count() if (name := f"_{i}") not in taken)
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._bytes = 0

    def input(self, name: str, kind: int, width: int | None) -> Tensor:
        """A `width` of None is any."""
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["N", width]))
        return name

    def output(self, name: str, kind: int, tensor: Tensor) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["N"]))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Apply an operator. An operand that is no tensor is made a constant, double or int64."""
        return self.several(1, operator, *operands, **attributes)[0]

    def several(self, results: int, operator: str, *operands: Any, **options: Any) -> list[Tensor]:
        inputs = [item if isinstance(item, Tensor) else self.constant(item) for item in operands]
        outputs = [next(self._names) for _ in range(results)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **options))
        return outputs

    def constant(self, value: Any) -> Tensor:
        array = np.asarray(value)
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise Fatal("ONNX cannot hold this model: its weights pass the format's limit of 2 GB")
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name

    def look_up(self, keys: Tensor, table: dict[Any, int]) -> Tensor:
        """Each key's number in a table of strings or of integers, and 0 for any other key."""
        kind = "strings" if isinstance(next(iter(table), ""), str) else "int64s"
        columns = {
            f"keys_{kind}": list(table) or [""],
            "values_int64s": list(table.values()) or [0],
        }
        return self("LabelEncoder", keys, domain="ai.onnx.ml", default_int64=0, **columns)

    def serialise(self, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(
            self._nodes, "stream-svm", self._inputs, self._outputs, self._constants
        )
        model = helper.make_model(
            graph,
            opset_imports=_OPSETS,
            ir_version=_IR_VERSION,
            producer_name="stream-svm",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        data: bytes = model.SerializeToString()
        return data
