"""Finds the kernels that a model writes in pieces, such as an RMS norm or eager attention."""

from nd4py.runner.record.pytorch.patterns import activations, attention, norms, rotary
from nd4py.runner.record.pytorch.patterns.trail import fused

__all__ = ["activations", "attention", "fused", "norms", "rotary"]
