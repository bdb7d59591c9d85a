"""Learns what a kernel compiles for, so that a hunt prefers the calls that it has paid for.

A call's kind is its dtypes, ranks and layouts, which every compiler specialises on. Its form adds
the shapes and the arguments' values, which some do.
"""

from collections.abc import Hashable

from nd4py.runner.check.generate.example import OUT, Example
from nd4py.runner.check.hazards import memory, storage

# Looking up a kernel that is loaded already counts as compiling too, and takes far less.
_LEAST_COMPILATION = 0.008
# A kernel with a few paths by size may compile twice in a row, but seldom more.
_TELLING_STREAK = 3
# Below this share most new forms are free, as once torch.compile has made its sizes dynamic.
_SELDOM = 0.25
# A kernel that seldom compiles will soon have compiled all that it needs.
_ALLOWANCES_IF_SELDOM = 3


class Forms:
    """The shapes, layouts and arguments that a kernel has compiled for, and what that cost."""

    def __init__(self) -> None:
        self.compiles_each = False
        """Whether a new shape is enough to have the kernel compiled again."""
        self.form_seconds = 0.0
        """Spent on compiling for new forms of a known kind."""
        self._kind_seconds = 0.0
        self._kinds: set[Hashable] = set()
        self._forms: set[Hashable] = set()
        self._new = self._compiled = self._streak = 0

    def is_new(self, example: Example) -> bool:
        return _form(example) not in self._forms

    def is_affordable(self, example: Example, allowance: float) -> bool:
        """Whether it needs no compiling, or that has taken no more than `allowance` so far."""
        if _kind(example) not in self._kinds:
            return self._kind_seconds + self.form_seconds <= allowance
        if self._compiled < _SELDOM * self._new:
            allowance *= _ALLOWANCES_IF_SELDOM
        return self.form_seconds <= allowance or not self.is_new(example)

    def record(self, example: Example, compile_seconds: float) -> None:
        """Notes the form and the compile time of a call that the kernel did not refuse."""
        compile_seconds *= compile_seconds > _LEAST_COMPILATION
        if (kind := _kind(example)) not in self._kinds:
            self._kinds.add(kind)
            self._kind_seconds += compile_seconds
        elif self.is_new(example):
            self.form_seconds += compile_seconds
            self._new += 1
            self._compiled += compile_seconds > 0
            self._streak = self._streak + 1 if compile_seconds else 0
            self.compiles_each |= self._streak >= _TELLING_STREAK
        self._forms.add(_form(example))

    def forget(self) -> None:
        """Forgets the compiled forms, after the worker was replaced."""
        self._kinds.clear()
        self._forms.clear()


def _kind(example: Example) -> Hashable:
    def layout(name: str) -> str:
        way = example.storage.get(name, storage.CONTIGUOUS)
        return "C" if storage.is_contiguous(way) else "F" if way == storage.FORTRAN else "any"

    arrays = tuple((one.dtype, one.ndim, layout(name)) for name, one in example.data.items())
    width = example.memory.get(memory.WIDTH)
    return arrays, width, layout(OUT), tuple(map(type, example.sketch.args.values()))


def _form(example: Example) -> Hashable:
    arrays = tuple((one.dtype, one.shape) for one in example.data.values())
    width = example.memory.get(memory.WIDTH)
    return arrays, width, tuple(example.storage.items()), repr(example.sketch.args)
