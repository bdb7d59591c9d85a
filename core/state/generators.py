"""The generators of random numbers that foreign code shares with the whole process."""

import ctypes
import random
import sys

import numpy as np

_C_LIBRARY = ctypes.CDLL(None)


def seed_global_generators(seed: int) -> None:
    """Python's, NumPy's, the C library's `rand`, and PyTorch's if that has been imported."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    _C_LIBRARY.srand(seed % 2**31)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed % 2**63)
