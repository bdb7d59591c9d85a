"""Kernels for `nd4py check` to tell apart: faulty ones, each right on ordinary input, and sound."""
