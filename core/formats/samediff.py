"""Variables and graphs as SameDiff stores them: FlatVariable, FlatNode and FlatGraph."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from nd4py.core.arrays.types import DType
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.core.formats.flat_array import (
    CODES,
    dtype_of_code,
    read_flat_array,
    stored_dtype,
    write_flat_array,
)
from nd4py.core.formats.flat_table import Table
from nd4py.core.formats.variable import Kind, Variable

Pair = tuple[int, int]

# The slots of a FlatVariable.
_ID, _NAME, _DTYPE, _SHAPE, _ARRAY, _DEVICE, _KIND = range(7)

_OP_TYPES = dict(
    enumerate(
        """TRANSFORM_FLOAT TRANSFORM_SAME TRANSFORM_BOOL TRANSFORM_STRICT TRANSFORM_ANY
        REDUCE_FLOAT REDUCE_SAME REDUCE_LONG REDUCE_BOOL INDEX_REDUCE SCALAR SCALAR_BOOL BROADCAST
        BROADCAST_BOOL PAIRWISE PAIRWISE_BOOL REDUCE_3 SUMMARYSTATS SHAPE AGGREGATION RANDOM CUSTOM
        GRAPH""".split()  # noqa: SIM905
    )
) | {40: "VARIABLE", 60: "BOOLEAN", 119: "LOGIC"}


@dataclass(frozen=True)
class Node:
    """One op of a graph. Each input is the id and index of a variable."""

    id: int
    name: str
    op_type: str
    op_number: int
    op_name: str
    inputs: tuple[Pair, ...]
    output_names: tuple[str, ...]
    targs: tuple[float, ...]
    iargs: tuple[int, ...]
    bargs: tuple[bool, ...]
    dargs: tuple[DType | None, ...]
    dimensions: tuple[int, ...]
    scalar: float | None = None
    """The second operand of a legacy scalar op."""


@dataclass(frozen=True)
class Graph:
    """A SameDiff graph, as a `.fb` file holds it."""

    id: int
    variables: list[Variable]
    nodes: list[Node]
    outputs: tuple[Pair, ...]
    placeholders: tuple[str, ...]
    loss_variables: tuple[str, ...]


def read_variable(data: bytes) -> Variable:
    """The variable in bytes whose root is a FlatVariable."""
    return _read_variable(Table.root(data))


def write_variable(variable: Variable) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_write_variable(builder, variable))
    return bytes(builder.Output())


def read_graph(data: bytes) -> Graph:
    """The graph in bytes whose root is a FlatGraph, as those of a `.fb` file are."""
    root = Table.root(data)
    graph = Graph(
        id=root.number(0, "<q"),
        variables=[_read_variable(table) for table in root.tables(1)],
        nodes=[_read_node(table) for table in root.tables(2)],
        outputs=tuple(map(_read_pair, root.tables(3))),
        placeholders=root.texts(5),
        loss_variables=root.texts(6),
    )
    # The settings and updater state are not used, but a file that ends within them is truncated.
    root.table(4), root.text(7), root.tables(8)
    return graph


def stored_arrays(data: bytes) -> dict[str, Table]:
    """The FlatArray of each variable of a graph that has one, unread."""
    arrays = {}
    for variable in Table.root(data).tables(1):
        if (pair := variable.table(_ID)) and (array := variable.table(_ARRAY)):
            arrays[variable.text(_NAME) or "{}:{}".format(*_read_pair(pair))] = array
    return arrays


def write_graph(variables: Iterable[Variable]) -> bytes:
    """A FlatGraph that holds these variables and no nodes."""
    builder = flatbuffers.Builder()
    tables = [_write_variable(builder, variable) for variable in variables]
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    vector = builder.EndVector()
    builder.StartObject(9)
    builder.PrependUOffsetTRelativeSlot(1, vector, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def _read_pair(table: Table) -> Pair:
    return table.number(0, "<i"), table.number(1, "<i")


def _read_variable(table: Table) -> Variable:
    if (pair := table.table(_ID)) is None:
        raise FormatError("a variable has no id")
    (id, index), name = _read_pair(pair), table.text(_NAME) or ""
    try:
        kind = table.number(_KIND, "<b")
        require_format(0 <= kind < len(Kind), f"{kind} is not a kind of variable")
        stored = table.table(_ARRAY)
        variable = Variable(
            read_flat_array(stored) if stored else None,
            name=name,
            id=id,
            index=index,
            kind=Kind(kind),
            dtype=dtype_of_code(table.number(_DTYPE, "<b"), is_array=False),
            shape=table.listed(_SHAPE, "<i8") if table.has(_SHAPE) else None,
            external=True,
        )
        _require_whole(variable)
    except FormatError as error:
        raise FormatError(f"the variable <{name or id}:{index}>: {error}") from None
    return variable


def _require_whole(variable: Variable) -> None:
    shape = variable.shape
    require_format(
        variable.kind != Kind.CONSTANT or variable.has_array, "a constant needs an array"
    )
    if variable.kind == Kind.PLACEHOLDER:
        require_format(shape is not None, "a placeholder needs a shape or an array")
    require_format(min(shape or [0]) >= -1, "its shape has a negative size other than -1")


def _write_variable(builder: Any, variable: Variable) -> int:
    _require_whole(variable)
    fits = all(-(2**31) <= number < 2**31 for number in (variable.id, variable.index))
    require_format(fits, f"the id and index of {variable.label} must fit int32")
    builder.StartObject(2)
    builder.PrependInt32Slot(0, variable.id, 0)
    builder.PrependInt32Slot(1, variable.index, 0)
    offsets = {_ID: builder.EndObject()}
    if variable.name:
        offsets[_NAME] = builder.CreateString(variable.name)
    dtype = variable.dtype
    if variable.has_array:
        dtype = stored_dtype(variable.array)
        offsets[_ARRAY] = write_flat_array(builder, variable.array)
    elif variable.shape is not None:
        offsets[_SHAPE] = builder.CreateNumpyVector(np.array(variable.shape, "<i8"))
    require_format(dtype is None or dtype in CODES, f"ND4J has no dtype {dtype}")
    builder.StartObject(10)
    for slot, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.PrependInt8Slot(_DTYPE, 0 if dtype is None else CODES[dtype], 0)
    builder.PrependInt8Slot(_KIND, variable.kind, 0)
    return int(builder.EndObject())


def _read_node(table: Table) -> Node:
    id, op_type = table.number(0, "<i"), table.number(2, "<b")
    require_format(op_type in _OP_TYPES, f"node {id} has the unknown op type {op_type}")
    inputs = [(producer, 0) for producer in table.listed(5, "<i4")]
    scalars = read_flat_array(stored).ravel().tolist() if (stored := table.table(18)) else []
    return Node(
        id=id,
        name=table.text(1) or "",
        op_type=_OP_TYPES[op_type],
        op_number=table.number(3, "<q"),
        op_name=table.text(16) or "",
        inputs=tuple(map(_read_pair, table.tables(6)) if table.has(6) else inputs),
        output_names=table.texts(15),
        targs=table.listed(8, "<f8"),
        iargs=table.listed(9, "<i8"),
        bargs=tuple(map(bool, table.listed(10, "u1"))),
        dargs=tuple(dtype_of_code(code, is_array=False) for code in table.listed(22, "i1")),
        dimensions=table.listed(11, "<i4"),
        scalar=scalars[0] if scalars else None,
    )
