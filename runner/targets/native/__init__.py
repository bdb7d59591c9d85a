"""Kernels in C and C++, and in shared libraries."""
