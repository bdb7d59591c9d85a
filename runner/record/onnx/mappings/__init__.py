"""ONNX's nodes as calls of our ops.

A mapping gets a `Caller`, then the node's inputs by position and its attributes by name, and gives
the node's outputs. NumPy only makes views and indices there: all else is a call. A mapping refuses
with `OpError`, and an input or attribute that it has no parameter for is a refusal too. A node that
is refused, or is not here, is recorded as the function that defines it in ONNX, if there is one.
"""

from nd4py.runner.record.onnx.mappings import (
    attention,
    drawing,
    elementwise,
    images,
    indexing,
    microsoft,
    norms,
    optimizers,
    products,
    quantization,
    recurrent,
    reductions,
    shapes,
    windows,
)
from nd4py.runner.record.onnx.mappings.caller import Mappings

MAPPINGS: Mappings = {
    **attention.MAPPINGS,
    **drawing.MAPPINGS,
    **elementwise.MAPPINGS,
    **images.MAPPINGS,
    **indexing.MAPPINGS,
    **microsoft.MAPPINGS,
    **norms.MAPPINGS,
    **optimizers.MAPPINGS,
    **products.MAPPINGS,
    **quantization.MAPPINGS,
    **recurrent.MAPPINGS,
    **reductions.MAPPINGS,
    **shapes.MAPPINGS,
    **windows.MAPPINGS,
}
