"""A small ONNX model, built one node at a time and run in a session of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu.runtime.threads import thread_count
from nd4py.core.errors import Unsupported

_OPSET, _IR_VERSION = 21, 10
_FATAL_ONLY = 4
_REFUSALS = (
    errors.NotImplemented,
    errors.InvalidGraph,
    errors.InvalidArgument,
    errors.Fail,
    errors.RuntimeException,
)


class RefusedModel(Unsupported):
    """ONNX Runtime makes no session for a model."""


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._feeds: dict[str, Array] = {}
        self.opset = _OPSET
        self.axes_of_result: tuple[int, ...] | None = None
        """How to view the first result, if it comes in another order than the logical one."""

    def node(
        self, kind: str, *operands: Array | str | None, results: int = 1, **attributes: Any
    ) -> Any:
        """Adds a node. An operand is an earlier result, or an array that is fed on every run."""
        names = [f"value{len(self._nodes)}_{index}" for index in range(results)]
        inputs = [self._name(operand) for operand in operands if operand is not None]
        domain = attributes.pop("domain", "")
        self._nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        return names[0] if results == 1 else names

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def sizes(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def cast(self, x: Array | str, dtype: Any) -> str:
        return self.node("Cast", x, to=_element_type(dtype))

    def compile(self, results: list[str]) -> Callable[[], Any]:
        inputs = [_info(name, array.dtype, array.shape) for name, array in self._feeds.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, results))
        graph = helper.make_graph(self._nodes, "op", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        run = partial(_session(model).run, results, self._feeds)
        axes = self.axes_of_result
        return run if axes is None else lambda: run()[0].transpose(axes)

    def _name(self, operand: Array | str) -> str:
        if isinstance(operand, str):
            return operand
        fed = next((name for name, array in self._feeds.items() if array is operand), None)
        name = fed or f"input{len(self._feeds)}"
        self._feeds[name] = np.asarray(operand, order="C")
        return name


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _info(name: str, dtype: DType, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)


def _session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = thread_count(), 1
    options.log_severity_level = _FATAL_ONLY
    # Threads that spun on after a run would take cores from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except _REFUSALS as error:
        reason = str(error).splitlines()[0].rpartition(" : ")[2]
        raise RefusedModel(f"the library refuses the model: {reason}") from None
