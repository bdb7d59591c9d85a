"""A Numba type for `Packs`, and its vector loads and stores."""

import operator
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic, models, overload, register_model
from numba.cuda.np.numpy_support import as_dtype

from nd4py.core.backends.cuda.conversions import decoder, encoder
from nd4py.core.backends.cuda.lowering.views import address
from nd4py.core.backends.cuda.packs import Packs
from nd4py.core.backends.cuda.primitives import device_function, each

_WORD_BITS = 32
_PLACE = ir.IntType(32)


class PacksType(types.Type):
    """Numba's type for `Packs`."""

    def __init__(self, packs: Packs, firsts: Any) -> None:
        self.firsts, self.width, self.adjacent = firsts, packs.width, packs.adjacent
        super().__init__(f"Packs({firsts}, {self.width}, {self.adjacent})")


@register_model(PacksType)
class _PacksModel(models.StructModel):
    def __init__(self, manager: Any, kind: PacksType) -> None:
        super().__init__(manager, kind, [("firsts", kind.firsts)])


class _Run:
    """A run in memory, as a vector of words. Cells smaller than a register share a word."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, position = signature.args[:2]
        self.cell, bits = context.get_data_type(kind.firsts.cell), kind.firsts.cell.bitwidth
        per_word = min(max(_WORD_BITS // bits, 1), kind.width)
        self.word = self.cell if per_word == 1 else ir.IntType(per_word * bits)
        self.vector = ir.VectorType(self.word, kind.width // per_word)
        self.places = [(_PLACE(n // per_word), n % per_word * bits) for n in range(kind.width)]
        """For each cell, its word and its lowest bit there."""
        self.bytes = kind.width * bits // 8
        view = builder.extract_value(args[0], 0)
        first = address(context, builder, (kind.firsts, position), (view, args[1]))
        self.pointer = builder.bitcast(first, self.vector.as_pointer())


@intrinsic
def _load(typing: Any, packs: Any, position: Any) -> Any:
    result = types.UniTuple(packs.firsts.cell, packs.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run, cells = _Run(context, builder, signature, args), []
        words = builder.load(run.pointer, align=run.bytes)
        for place, shift in run.places:
            word = builder.extract_element(words, place)
            cells.append(
                builder.trunc(builder.lshr(word, run.word(shift)) if shift else word, run.cell)
            )
        return context.make_tuple(builder, result, cells)

    return result(packs, position), emit


@intrinsic
def _store(typing: Any, packs: Any, position: Any, cells: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = _Run(context, builder, signature, args)
        words, word = run.vector(None), None
        for cell, (place, shift) in zip(
            cgutils.unpack_tuple(builder, args[2]), run.places, strict=True
        ):
            wide = builder.zext(cell, run.word)
            word = builder.or_(word, builder.shl(wide, run.word(shift))) if shift else wide
            words = builder.insert_element(words, word, place)
        builder.store(words, run.pointer, align=run.bytes)

    return types.void(packs, position, types.UniTuple(packs.firsts.cell, packs.width)), emit


@intrinsic
def _firsts(typing: Any, packs: Any) -> Any:
    return packs.firsts(packs), lambda _, builder, __, args: builder.extract_value(args[0], 0)


@intrinsic
def _repeated(typing: Any, packs: Any, value: Any) -> Any:
    result = types.UniTuple(value, packs.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, [args[1]] * packs.width)

    return result(packs, value), emit


@overload(operator.getitem, jit_options={"forceinline": True})
def _getitem(packs, position):  # type: ignore[no-untyped-def]
    if not isinstance(packs, PacksType):
        return None
    if not packs.adjacent:
        return lambda packs, position: _repeated(packs, _firsts(packs)[position])
    decode = _as_function(decoder(packs.firsts.holds, packs.firsts.reads))
    return lambda packs, position: each(decode, _load(packs, position), ())


@overload(operator.setitem, jit_options={"forceinline": True})
def _setitem(packs, position, values):  # type: ignore[no-untyped-def]
    if not isinstance(packs, PacksType):
        return None
    if packs.width == 1:
        return lambda packs, position, values: operator.setitem(_firsts(packs), position, values[0])
    encode = _as_function(encoder(as_dtype(values[0]), packs.firsts.holds))
    return lambda packs, position, values: _store(packs, position, each(encode, values, ()))


def _as_function(convert: Any) -> Any:
    """`each` cannot call a NumPy type."""
    return device_function(lambda value: convert(value)) if isinstance(convert, type) else convert
