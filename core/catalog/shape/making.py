"""Ops that make an array from sizes, or report the sizes of one."""

import math
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import (
    axis_index,
    axis_indices,
    broadcast_shape,
    reduced_shape,
    require_rank,
)
from nd4py.core.arrays.types import Array, Axes, DType, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import ones
from nd4py.core.catalog.shape.reshaping import ORDER, ORDER_CODES
from nd4py.core.declare import (
    ANY,
    INTEGER,
    STORED,
    AxisSet,
    Delegated,
    Drawn,
    Dtype,
    Flag,
    Input,
    Int,
    Ints,
    Like,
    Number,
    Picker,
    Positional,
    Real,
    declare,
    op,
    promotion,
)
from nd4py.core.declare.domain import along_axis
from nd4py.core.errors import require

DTYPE = Dtype(None, samples=("float64", "float16", "int32"))


def dtype_or(name: str | None, default: DType) -> DType:
    return default if name is None else np.dtype(name)


def counting(engine: Engine, count: int) -> Array:
    """0, 1, 2 ... in the target's memory."""
    numbers = engine.empty((count,), dtypes.INT64)
    engine.scan(SUM, numbers, ones(engine, (count,)), exclusive=True)
    return numbers


def _constant_like(names: str, value: int) -> None:
    name, *synonyms = names.split()
    declare(
        lambda x, dtype: np.full(x.shape, value),
        name,
        summary=f"An array of {value}s, shaped like x.",
        synonyms=tuple(synonyms),
        inputs={"x": ANY},
        args={"dtype": DTYPE},
        nd4j=Positional(dargs="[dtype]", output_dtypes=dtypes.ALL),
        infer=lambda x, dtype: Like(x.shape, dtype_or(dtype, x.dtype)),
        widen=False,
        kernel=lambda engine, out, x, dtype: engine.copy(out, value),
    )


_constant_like("zeros_as zeros_like zeroslike", 0)
_constant_like("ones_as ones_like", 1)


def _numbers_from_inputs(*names: str) -> Any:
    """An `adapt`: where ND4J gives these numbers as arrays, the first one sets the dtype."""

    def adapt(named: dict[str, Any]) -> None:
        for name in names:
            if (array := named.pop(f"{name}_array", None)) is not None:
                require(array.size == 1, f"{name} must be one number, not {list(array.shape)}")
                named.setdefault("dtype", array.dtype)
                named[name] = np.asarray(array).item()

    return adapt


def _read_fill(named: dict[str, Any]) -> None:
    """The value is an input, a real or an integer, in that order of preference."""
    if (integer := named.pop("integer", None)) is not None and "value" not in named:
        named["value"] = integer
        if "value_array" not in named:
            named["dtype"] = dtypes.INT32
    _numbers_from_inputs("value")(named)


def _infer_fill(shape: Shape, value: float, dtype: str | None) -> Like:
    return Like(shape, dtype_or(dtype, dtypes.default_dtype()))


@op(
    synonyms=("full",),
    inputs={},
    args={
        "shape": Ints(low=0, samples=[(3,), (2, 5), ()]),
        "value": Number(samples=(1, -2.5)),
        "dtype": DTYPE,
    },
    nd4j=Positional(
        inputs="shape [value_array]",
        targs="[value]",
        iargs="[integer]",
        adapt=_read_fill,
    ),
    infer=_infer_fill,
    widen=False,
    kernel=lambda engine, out, value, **args: engine.copy(out, engine.asarray(np.array(value))),
    domain=lambda pick: [],
)
def fill(shape: Shape, value: float, dtype: str | None) -> Array:
    """An array of one value."""
    return np.full(shape, value)


def _read_value(named: dict[str, Any]) -> None:
    if "integer" in named:
        named.setdefault("value", named.pop("integer"))


@op(
    synonyms=("fill_like", "filllike", "full_like"),
    inputs={"x": ANY},
    args={"value": Number(samples=(1, 2.5))},
    nd4j=Positional(inputs="x [value]", targs="[value]", iargs="[integer]", adapt=_read_value),
    widen=False,
    kernel=lambda engine, out, x, value: engine.copy(out, engine.asarray(np.array(value))),
)
def fill_as(x: Array, value: float) -> Array:
    """An array of one value, shaped and typed like x."""
    return np.full(x.shape, value)


@op(
    inputs={},
    args={"shape": Ints(low=0, samples=[(3,), (2, 5), ()]), "order": ORDER, "dtype": DTYPE},
    nd4j=Positional(
        inputs="shape",
        iargs="order dtype",
        adapt=lambda named: named.update(order=ORDER_CODES.get(named["order"], "?")),
    ),
    infer=lambda shape, order, dtype: _infer_fill(shape, 0, dtype)._replace(order=order.upper()),
    widen=False,
    kernel=lambda engine, out, **args: engine.copy(out, 0),
    domain=lambda pick: [],
)
def create(shape: Shape, order: str, dtype: str | None) -> Array:
    """An array of zeros. Unless an output is supplied, it is stored in `order`."""
    return np.zeros(shape)


def _steps(start: float, stop: float, step: float) -> int:
    require(math.isfinite(start + stop + step), "start, stop and step must be finite")
    require(step != 0, "step cannot be 0")
    is_whole = isinstance(start + stop + step, int)
    return max(int(-((start - stop) // step)) if is_whole else math.ceil((stop - start) / step), 0)


def _infer_range(start: float, stop: float, step: float, dtype: str | None) -> Like:
    natural = dtypes.INT64 if isinstance(start + stop + step, int) else dtypes.default_float_dtype()
    return Like((_steps(start, stop, step),), dtype_or(dtype, natural))


def _term(index: int, start: float, step: float) -> float:
    return start + index * step


def _progression(engine: Engine, out: Array, start: float, step: float) -> None:
    """Integers are exact. Floats are worked out in float64, and rounded once."""
    if isinstance(start + step, int):
        engine.map(_term, out, counting(engine, out.size), start, step)
    else:
        engine.map(_term, out, counting(engine, out.size), np.float64(start), np.float64(step))


def _read_range(named: dict[str, Any]) -> None:
    """ND4J takes (stop), (start, stop) or (start, stop, step), from inputs, iargs or targs."""
    _numbers_from_inputs("first", "second", "third")(named)
    integers, reals = named.pop("integers", ()), named.pop("reals", ())
    given = [named.pop(name) for name in ("first", "second", "third") if name in named]
    if not given and integers:
        named.setdefault("dtype", "int32" if max(map(abs, integers)) < 2**31 else "int64")
    given = given or list(integers or map(float, reals))
    require(given, "needs at least a limit")
    names = ("start", "stop", "step") if len(given) > 1 else ("stop",)
    named.update(zip(names, given, strict=False))


def _progression_bound(rounding: Any, start: float, stop: float, **args: Any) -> float:
    return 4 * rounding.unit * (abs(start) + abs(stop))


@op(
    synonyms=("arange",),
    inputs={},
    args={
        "start": Number(0, samples=(-3, 0.5)),
        "stop": Number(samples=(7, 40)),
        "step": Number(1, samples=(3, 0.25, -1)),
        "dtype": DTYPE,
    },
    nd4j=Positional(
        inputs="[first_array] [second_array] [third_array]",
        targs="*reals",
        iargs="*integers",
        dargs="[dtype]",
        adapt=_read_range,
    ),
    infer=_infer_range,
    bound=_progression_bound,
    kernel=lambda engine, out, start, stop, step, dtype: _progression(engine, out, start, step),
    domain=lambda pick: [],
)
def range_(start: float, stop: float, step: float, dtype: str | None) -> Array:
    """start, start + step, ... up to but not including stop."""
    return start + step * np.arange(_steps(start, stop, step))


def _lin_space(engine: Engine, out: Array, start: float, stop: float, num: int, **_: Any) -> None:
    _progression(engine, out, start, (stop - start) / max(num - 1, 1))


@op(
    synonyms=("linspace",),
    inputs={},
    args={
        "start": Real(samples=(0.0, -1.5)),
        "stop": Real(samples=(1.0, 100.0)),
        "num": Int(50, low=0, samples=(1, 2, 0)),
        "dtype": Dtype(None, samples=("float64", "float16")),
    },
    nd4j=Positional(
        inputs="[start_array] [stop_array] [num]",
        targs="[start] [stop]",
        iargs="[num]",
        dargs="[dtype]",
        adapt=_numbers_from_inputs("start", "stop"),
    ),
    infer=lambda num, dtype, **ends: Like((num,), dtype_or(dtype, dtypes.default_float_dtype())),
    bound=_progression_bound,
    kernel=_lin_space,
    domain=lambda pick: [],
)
def lin_space(start: float, stop: float, num: int, dtype: str | None) -> Array:
    """`num` evenly spaced numbers from start to stop, both included."""
    return np.linspace(start, stop, num)


def _describes(**fields: Any) -> Any:
    return op(**{"inputs": {"x": STORED}, "widen": False, "kernel": Delegated.SHAPE_ONLY, **fields})


@_describes(
    infer=lambda x: Like.indices((), usual=dtypes.INT32),
    synonyms=("ndim",),
    nd4j=Positional(output_dtypes=dtypes.NUMBERS),
)
def rank(x: Array) -> int:
    """The number of axes."""
    return x.ndim


@_describes(
    infer=lambda x: Like.indices(()),
    synonyms=("numel",),
    nd4j=Positional(output_dtypes=dtypes.NUMBERS),
)
def size(x: Array) -> int:
    """The number of elements."""
    return x.size


@_describes(
    synonyms=("shape",),
    args={"dtype": Dtype("int64", samples=("int32",))},
    nd4j=Positional(iargs="[dtype]", output_dtypes=dtypes.INTEGERS),
    infer=lambda x, dtype: Like.indices((x.ndim,), dtype),
)
def shape_of(x: Array, dtype: str) -> Array:
    """The shape, as a vector."""
    return np.array(x.shape, dtypes.INT64)


@_describes(
    synonyms=("shape_n",),
    inputs={"arrays": Input(dtypes.STORABLE, "own").many},
    nd4j=Positional(output_dtypes=dtypes.INTEGERS),
    infer=lambda arrays: [Like.indices((x.ndim,)) for x in arrays],
)
def shapes_of(arrays: list[Array]) -> list[Array]:
    """The shape of each array."""
    return [np.array(x.shape, dtypes.INT64) for x in arrays]


def _infer_broadcast_shape(x: Array, y: Array) -> Like:
    require_rank("x", x.shape, 1, 1)
    require_rank("y", y.shape, 1, 1)
    return Like(broadcast_dynamic_shape(np.asarray(x), np.asarray(y)).shape, x.dtype)


@_describes(
    inputs={"x": INTEGER, "y": INTEGER},
    promote=promotion.none_allowed,
    infer=_infer_broadcast_shape,
    domain=lambda pick: [Drawn((pick.size(f"rank of {name}", 0, 5),), (1, 2)) for name in "xy"],
)
def broadcast_dynamic_shape(x: Array, y: Array) -> Array:
    """The shape that two shapes broadcast to."""
    return np.array(broadcast_shape(tuple(x.tolist()), tuple(y.tolist())), x.dtype)


def _infer_size_at(x: Array, axis: int) -> Like:
    axis_index(axis, x.ndim)
    return Like.indices(())


@_describes(
    args={"axis": Int()}, nd4j=Positional(iargs="axis"), infer=_infer_size_at, domain=along_axis
)
def size_at(x: Array, axis: int) -> int:
    """The size of one axis."""
    return x.shape[axis]


def _infer_reduction_shape(shape: Array, **args: Any) -> Like:
    require_rank("shape", shape.shape, 1, 1)
    return Like.indices(evaluate_reduction_shape(np.asarray(shape), **args).shape)


def _reduction_shape_domain(pick: Picker) -> list[Drawn]:
    pick.axes(count := pick.size("axes", 0, 5))
    pick.arg("keepdims", [True, False])  # The defaults leave nothing to judge.
    return [Drawn((count,), (0, 100))]


@_describes(
    inputs={"shape": INTEGER},
    args={"axis": AxisSet(), "keepdims": Flag(), "as_matrix": Flag()},
    nd4j=Positional(inputs="shape axis", bargs="[keepdims] [as_matrix]"),
    infer=_infer_reduction_shape,
    domain=_reduction_shape_domain,
)
def evaluate_reduction_shape(shape: Array, axis: Axes, keepdims: bool, as_matrix: bool) -> Array:
    """What a reduction leaves of `shape`. `as_matrix` pads that to two axes, as old ND4J did."""
    left = reduced_shape(tuple(shape.tolist()), axis, keepdims)
    if as_matrix and len(left) < 2:
        is_row = 0 in axis_indices(axis, len(shape))
        left = (1, 1, *left)[-2:] if is_row else (*left, 1, 1)[:2]
    return np.array(left, dtypes.INT64)
