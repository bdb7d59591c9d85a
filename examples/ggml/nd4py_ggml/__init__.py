"""ggml's CPU back end as a target: `kernels` maps the ops, and `graph` calls the library."""

from types import MappingProxyType

from nd4py.runner.targets.target import Target
from nd4py_ggml.graph import Graph, library
from nd4py_ggml.kernels import KERNELS


class Ggml(Target):
    has_engine = False
    # ggml would start a debugger at a failed assertion, and its idle threads would spin.
    environment = MappingProxyType({"GGML_NO_BACKTRACE": "1", "OMP_WAIT_POLICY": "PASSIVE"})

    def probe(self):
        return {"ggml": library().ggml_version().decode()}

    def declare(self, op):
        return KERNELS[op.name].declared if op.name in KERNELS else None

    def prepare(self, request):
        graph, (out,) = Graph(), request.outputs
        result = KERNELS[request.call.op.name].build(graph, *request.call.inputs, **request.args)
        return graph.computing(result, out)
