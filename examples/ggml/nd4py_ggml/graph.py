"""A ggml graph over NumPy's memory, through ctypes. The struct is that of ggml 0.12."""

import ctypes
import os
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from functools import cache, partial

import numpy as np

from nd4py.core import Unsupported, thread_count
from nd4py.runner.targets.target import Unavailable

TYPES = {"float32": 0, "float16": 1, "int32": 26, "bfloat16": 30}
FORMATS = {"q4_0": 2, "q8_0": 8, "q4_k": 12, "q6_k": 14, "mxfp4": 39, "nvfp4": 40}
_MOST_AXES = 4
_CONTEXT_BYTES = 1 << 18  # For the descriptions of a few tensors and one graph, and no data.


class Tensor(ctypes.Structure):
    """The start of `struct ggml_tensor`. Its axes run from the fastest, the reverse of NumPy's."""

    _fields_ = (
        ("type", c_int32),
        ("buffer", c_void_p),
        ("ne", c_int64 * _MOST_AXES),
        ("nb", c_size_t * _MOST_AXES),
        ("op", c_int32),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
    )


class _Params(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


@cache
def library():
    """libggml-cpu, through which the names of libggml-base are found too."""
    path = os.path.join(os.environ.get("GGML_LIB", ""), "libggml-cpu.so")
    try:
        ggml = ctypes.CDLL(path)
    except OSError as error:
        raise Unavailable(f"ggml cannot be loaded ({error}): set GGML_LIB to its folder") from None
    ggml.ggml_version.restype = c_char_p
    ggml.ggml_nbytes.restype = c_size_t
    ggml.ggml_graph_node.restype = POINTER(Tensor)
    for function in (ggml.ggml_init, ggml.ggml_new_graph, ggml.ggml_backend_cpu_init):
        function.restype = c_void_p
    return ggml


@cache
def _backend():
    return c_void_p(library().ggml_backend_cpu_init())


def require(condition, what):
    """For the limits of a kernel that a declaration cannot state."""
    if not condition:
        raise Unsupported(f"ggml needs {what}")


class Graph:
    """`graph.add(x, y)` is `ggml_add(context, x, y)`, where a tensor may be a NumPy array."""

    def __init__(self):
        self._ggml, self._arrays = library(), []
        self._context = c_void_p(self._ggml.ggml_init(_Params(_CONTEXT_BYTES, None, True)))
        weakref.finalize(self, self._ggml.ggml_free, self._context)

    def __getattr__(self, name):
        return partial(self._node, getattr(self._ggml, f"ggml_{name}"))

    def computing(self, result, out):
        """The bare call. ggml writes straight into `out`, so that nd4py sees a stray write."""
        ggml, graph = self._ggml, c_void_p(self._ggml.ggml_new_graph(self._context))
        types = FORMATS.values() if out.dtype == np.uint8 else [TYPES.get(out.dtype.name)]
        require(result.contents.type in types, "another dtype of result")
        assert ggml.ggml_nbytes(result) == out.nbytes, "the mapping gives another shape"
        result.contents.data = out.ctypes.data
        ggml.ggml_build_forward_expand(graph, result)
        for index in range(ggml.ggml_graph_n_nodes(graph)):
            self._allocate(ggml.ggml_graph_node(graph, index))
        ggml.ggml_backend_cpu_set_n_threads(_backend(), thread_count())
        return partial(self._compute, graph, out)

    def _compute(self, graph, out):
        if status := self._ggml.ggml_backend_graph_compute(_backend(), graph):
            raise RuntimeError(f"ggml returned the status {status}")
        return out

    def _node(self, function, *arguments):
        function.restype = POINTER(Tensor)
        return function(self._context, *map(self._argument, arguments))

    def _argument(self, value):
        if isinstance(value, np.ndarray):
            return self.tensor(value)
        return {int: c_int64, float: c_float}.get(type(value), lambda same: same)(value)

    def tensor(self, array, format=None):
        """A tensor that shares the array's memory and strides, as one from `ggml_view_4d` would.

        With a `format`, the array holds the bytes of blocks.
        """
        require(array.ndim <= _MOST_AXES, "at most four axes")
        kind = FORMATS.get(format) if format else TYPES.get(array.dtype.name)
        require(kind is not None, f"another type than {format or array.dtype}")
        if format:  # The stride of ggml's first axis is that from one block to the next.
            array = array.view(f"V{self._ggml.ggml_type_size(kind)}")
            require(not any(step % array.itemsize for step in array.strides), "whole blocks")
        sizes = (*array.shape[::-1], *[1] * (_MOST_AXES - array.ndim))
        tensor = self.new_tensor_4d(kind, sizes[0] * self._ggml.ggml_blck_size(kind), *sizes[1:])
        view = tensor.contents
        for axis, size in enumerate(sizes):
            dense = view.nb[axis - 1] * sizes[axis - 1] if axis else array.itemsize
            view.nb[axis] = array.strides[-1 - axis] if size > 1 else dense
        view.data = array.ctypes.data
        self._arrays.append(array)
        return tensor

    def _allocate(self, tensor):
        node = tensor.contents
        if node.data is None and node.view_src:
            node.data = Tensor.from_address(node.view_src).data + node.view_offs
        elif node.data is None:
            self._arrays.append(np.empty(self._ggml.ggml_nbytes(tensor), np.uint8))
            node.data = self._arrays[-1].ctypes.data
