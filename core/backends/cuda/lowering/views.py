"""Numba types for `views`, and the instructions that index them."""

import operator
from collections.abc import Sequence
from typing import Any

from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic, models, overload, register_model
from numba.cuda.np.numpy_support import as_dtype, from_dtype

from nd4py.core.backends.cuda.conversions import decoder, encoder, stored_dtype
from nd4py.core.backends.cuda.lowering.primitives import instruction
from nd4py.core.backends.cuda.views import Constant, Layout, View


class LayoutType(types.Type):
    """Numba's type for a `Layout`."""

    def __init__(self, layout: Layout) -> None:
        self.ranks = tuple(map(len, layout.groups))
        self.index = types.int32 if layout.bits == 32 else types.int64
        super().__init__(f"Layout({self.ranks}, {self.index})")


class ViewType(types.Type):
    """Numba's type for a `View`."""

    def __init__(self, view: View) -> None:
        self.holds, self.reads, self.layout = view.array.dtype, view.reads, LayoutType(view.layout)
        self.cell = from_dtype(stored_dtype(self.holds))
        super().__init__(f"View({self.holds}, {self.reads}, {self.layout})")


class ConstantType(types.Type):
    """Numba's type for a `Constant`."""

    def __init__(self, constant: Constant) -> None:
        self.number = from_dtype(constant.value.dtype)
        super().__init__(f"Constant({self.number})")


@register_model(LayoutType)
class _LayoutModel(models.StructModel):
    def __init__(self, manager: Any, kind: LayoutType) -> None:
        count = sum(3 * rank - 2 for rank in kind.ranks)
        super().__init__(manager, kind, [("coefficients", types.UniTuple(kind.index, count))])


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        members = [("cells", types.CPointer(kind.cell)), ("layout", kind.layout)]
        super().__init__(manager, kind, members)


@register_model(ConstantType)
class _ConstantModel(models.StructModel):
    def __init__(self, manager: Any, kind: ConstantType) -> None:
        super().__init__(manager, kind, [("value", kind.number)])


def _offset(
    context: Any, builder: Any, kind: LayoutType, layout: Any, position_kind: Any, position: Any
) -> Any:
    """Evaluates `arguments.coefficients`. Sums may wrap on the way, but not in the end."""
    numbers = iter(cgutils.unpack_tuple(builder, builder.extract_value(layout, 0)))
    several = isinstance(position_kind, types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, position) if several else [position]
    kinds = position_kind if several else [position_kind]
    word = context.get_value_type(kind.index)

    def plus_product(total: Any, a: Any, b: Any) -> Any:
        # Left to itself, LLVM would spend a register on each offset that a loop steps through.
        return instruction(builder, f"mad.lo.s{word.width}", word, a, b, total)

    offset = word(0)
    for rank, index, index_kind in zip(kind.ranks, indices, kinds, strict=True):
        if not isinstance(index_kind, types.Integer):
            raise TypeError(f"a view is indexed by integers, not by {index_kind}")
        index = context.cast(builder, index, index_kind, kind.index)
        offset = plus_product(offset, index, next(numbers))
        for _ in range(rank - 1):
            high = instruction(builder, f"mul.hi.u{word.width}", word, index, next(numbers))
            index = builder.lshr(builder.add(high, index), next(numbers))
            offset = plus_product(offset, index, next(numbers))
    return offset


def address(context: Any, builder: Any, kinds: Sequence[Any], args: Sequence[Any]) -> Any:
    """Of an element, where the first two of `args` are a view and a position."""
    (kind, position_kind, *_), (view, position, *_) = kinds, args
    layout = builder.extract_value(view, 1)
    offset = _offset(context, builder, kind.layout, layout, position_kind, position)
    return builder.gep(builder.extract_value(view, 0), [offset], inbounds=True)


@intrinsic
def _locate(typing: Any, layout: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _offset(context, builder, layout, args[0], position, args[1])

    return layout.index(layout, position), emit


@intrinsic
def _load(typing: Any, view: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature.args, args))

    return view.cell(view, position), emit


@intrinsic
def _store(typing: Any, view: Any, position: Any, cell: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], address(context, builder, signature.args, args))

    return types.void(view, position, view.cell), emit


@intrinsic
def _number(typing: Any, constant: Any) -> Any:
    return constant.number(constant), lambda _, builder, __, args: builder.extract_value(args[0], 0)


@overload(operator.getitem, jit_options={"forceinline": True})
def _getitem(view, position):  # type: ignore[no-untyped-def]
    if isinstance(view, LayoutType):
        return lambda view, position: _locate(view, position)
    if isinstance(view, ConstantType):
        return lambda view, position: _number(view)
    if isinstance(view, ViewType):
        decode = decoder(view.holds, view.reads)
        return lambda view, position: decode(_load(view, position))
    return None


@overload(operator.setitem, jit_options={"forceinline": True})
def _setitem(view, position, value):  # type: ignore[no-untyped-def]
    if not isinstance(view, ViewType):
        return None
    encode = encoder(as_dtype(value), view.holds)
    return lambda view, position, value: _store(view, position, encode(value))
