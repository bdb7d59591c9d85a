"""Compiles the kernels that a call would launch, with no GPU, and looks at their code."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda import compiling
from nd4py.core.backends.cuda.arguments import flatten
from nd4py.core.backends.cuda.device import Allocation, Device, HostMemory, Kernel
from nd4py.core.backends.scalars import Dialect

ARCHITECTURES = ((8, 0), (9, 0))


class Build(NamedTuple):
    """One kernel, compiled for one architecture."""

    name: str
    capability: compiling.Capability
    ptx: str
    cubin: bytes
    log: str

    @property
    def float64_instructions(self) -> list[str]:
        return re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.]*\.f64\b\S*)", self.ptx, re.MULTILINE)

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"[Uu]sed (\d+) registers", self.log)))

    @property
    def spilled_bytes(self) -> int:
        return self._total("spill stores") + self._total("spill loads")

    @property
    def stack_bytes(self) -> int:
        """Local arrays that did not become registers, and spills."""
        return self._total("stack frame")

    @property
    def parameters(self) -> int:
        declaration = self.ptx.partition(".entry")[2].partition(")")[0]
        return declaration.count(".param")

    def _total(self, what: str) -> int:
        # A routine of NVIDIA's that is not inlined, as in lgamma, saves its caller's registers.
        ours = re.sub(r"properties for __internal_.*\n.*", "", self.log)
        figures = re.findall(rf"(\d+) bytes {what}", ours)
        if not figures:
            raise ValueError(f"the assembler's log does not give the {what}: {self.log!r}")
        return sum(map(int, figures))


class Launch(NamedTuple):
    kernel: Kernel
    args: tuple[Any, ...]

    def build(self, capability: compiling.Capability) -> Build:
        ptx = compiling.to_ptx(self.kernel, self.args, capability)
        name = self.kernel.function.__name__
        return Build(name, capability, ptx, *compiling.to_cubin(ptx, capability))


class Recorder(HostMemory, Device):
    """A device of a GPU's geometry that runs nothing, and notes each different launch."""

    target = name = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[Hashable] = set()
        self._new: list[Launch] = []

    def allocate(self, size: int) -> Allocation:
        # Whatever the host reads back to plan the next launch is zero.
        host = np.zeros(size, np.uint8)
        return Allocation(host.ctypes.data, size, host)

    def launch(self, kernel: Kernel, tiles: int, *args: Any, work: int) -> None:
        key = kernel, flatten(args, [])
        if key not in self._seen:
            self._seen.add(key)
            self._new.append(Launch(kernel, args))

    def take(self) -> list[Launch]:
        """The launches that are new since the last call."""
        taken, self._new = self._new, []
        return taken

    def _dialect(self, real: DType, unsigned: bool) -> Dialect:
        return compiling.dialect(real, unsigned)
