"""Matrix products."""

from functools import reduce
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, like


def gemm(
    call: Caller,
    a: Array,
    b: Array,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    columns = b.shape[0 if transB else 1]
    if c is not None and c.shape in ((columns,), (1, columns)) and alpha == beta == 1:
        return call("xw_plus_b", a.T if transA else a, b, c, transpose_w=transB)
    product = call("matmul", a, b, alpha=alpha, transpose_a=transA, transpose_b=transB)
    return product if c is None or not beta else call.plus(product, call.times(c, beta))


class _Operand(NamedTuple):
    """An operand of an Einsum, with a letter for each axis."""

    array: Array
    letters: str

    def arranged(self, *groups: str) -> Array:
        """With the axes in the order of the groups, and those of each group merged."""
        sizes = dict(zip(self.letters, self.array.shape, strict=True))
        ordered = self.array.transpose([self.letters.index(one) for one in "".join(groups)])
        return ordered.reshape([prod(sizes[one] for one in group) for group in groups])

    def summed(self, call: Caller, kept: str) -> "_Operand":
        axes = tuple(axis for axis, one in enumerate(self.letters) if one not in kept)
        array = like(self.array, call("reduce_sum", self.array, axis=axes)) if axes else self.array
        return _Operand(array, "".join(one for one in self.letters if one in kept))


def _operands(equation: str, arrays: tuple[Array, ...]) -> tuple[list[_Operand], str]:
    """The operands without ellipses, diagonals or broadcasting, and the result's letters."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = list(zip(left.split(","), arrays, strict=True))
    spare = "".join(one for one in ascii_letters if one not in equation)
    hidden = [array.ndim - len(term.replace("...", "")) for term, array in terms]
    dots = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(
            sorted(one for one in left if left.count(one) == 1 and one.isalpha())
        )
    operands, sizes = [], dict[str, int]()
    for (term, array), count in zip(terms, hidden, strict=True):
        written = term.replace("...", dots[len(dots) - count :])
        letters = "".join(dict.fromkeys(written))
        operands.append(_Operand(np.einsum(f"{written}->{letters}", array), letters))
        for letter, size in zip(written, array.shape, strict=True):
            sizes[letter] = sizes.get(letter, 1) if size == 1 else size
    whole = [
        _Operand(np.broadcast_to(array, [sizes[one] for one in letters]), letters)
        for array, letters in operands
    ]
    return whole, result.replace("...", dots)


def _contracted(call: Caller, a: _Operand, b: _Operand, kept: str) -> _Operand:
    a, b = a.summed(call, kept + b.letters), b.summed(call, kept + a.letters)
    batch = "".join(one for one in a.letters if one in b.letters and one in kept)
    inner = "".join(one for one in a.letters if one in b.letters and one not in kept)
    rows, columns = ("".join(one for one in x.letters if one not in batch + inner) for x in (a, b))
    pair = a.arranged(*batch, rows, inner), b.arranged(*batch, inner, columns)
    sizes = dict(zip(a.letters + b.letters, a.array.shape + b.array.shape, strict=True))
    product, letters = call("matmul" if inner else "multiply", *pair), batch + rows + columns
    return _Operand(product.reshape([sizes[one] for one in letters]), letters)


def _einsum(call: Caller, *arrays: Array, equation: str) -> Array:
    operands, result = _operands(equation, arrays)

    def step(total: _Operand, index: int) -> _Operand:
        needed = "".join(later.letters for later in operands[index + 1 :])
        return _contracted(call, total, operands[index], result + needed)

    array, letters = reduce(step, range(1, len(operands)), operands[0]).summed(call, result)
    order = [letters.index(one) for one in result]
    return array if order == sorted(order) else call("permute", array, axes=order)


MAPPINGS: Mappings = {
    "MatMul": lambda call, a, b: call("matmul", a, b),
    "Gemm": gemm,
    "Einsum": _einsum,
    "Det": lambda call, x: call("matrix_determinant", x),
}
