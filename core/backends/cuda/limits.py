"""How much the simulator takes on."""

import os

from nd4py.core.errors import OpError, Unsupported

_VARIABLE = "ND4PY_SIMULATOR_CAP"
# Elements. Each simulated thread is Python, so a larger launch takes too long.
_DEFAULT_CAP = 32_768
_TABLE_ALLOWANCE = 8
"""An array may be this much larger than the cap, since a table is only looked into."""
PRODUCTS_PER_ELEMENT = 8
"""A simulated GEMM does about this many multiply-adds in the time that a map takes for one."""


def size_cap() -> int:
    text = os.environ.get(_VARIABLE) or str(_DEFAULT_CAP)
    if not text.isdecimal():
        raise OpError(f"{_VARIABLE} must be a number of elements, not {text!r}")
    return int(text)


def admit_launch(elements: int) -> None:
    if elements > size_cap():
        cap = f"the simulator's size cap of {size_cap()} elements in a launch"
        raise Unsupported(f"over {cap} ({_VARIABLE} raises it)")


def admit_array(elements: int) -> None:
    """Spares a case that is sure to be skipped the making of its arrays."""
    admit_launch(elements // _TABLE_ALLOWANCE)
