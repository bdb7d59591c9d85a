"""Describes what an array file or a SameDiff graph holds, as rows of text."""

import os
from collections.abc import Iterator
from math import prod

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import find_format
from nd4py.core.formats.array_files import list_entries, load_entry, read_graph_file
from nd4py.core.formats.entries import RAW, Entry, FilePath
from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import Graph, Node
from nd4py.core.formats.variable import STRING, dtype_name

Table = list[tuple[str, ...]]
"""A row of headings, then the rows."""

_MOST_ELEMENTS_READ = 2**26  # A larger array would keep `inspect` waiting for its summary.
# A model has billions, so after this many only its small arrays are read.
_MOST_ELEMENTS_READ_IN_ALL, _ALWAYS_READ = 2**28, 2**16
_VALUES_SHOWN = 6  # So many fit in a table's row.


def describe_file(path: FilePath) -> list[Table]:
    if os.fspath(path).lower().endswith(".fb"):
        return _describe_graph(read_graph_file(path))
    entries = list_entries(path)
    if entries and all(entry.dtype == "object" for entry in entries):
        raise FormatError(f"{path}: holds only pickled objects, and nothing is ever unpickled")
    return [[("array", "dtype", "shape", "values"), *_entry_rows(path, entries)]]


def _entry_rows(path: FilePath, entries: list[Entry]) -> Iterator[tuple[str, ...]]:
    """A tensor of blocks is described by its weights."""
    left = _MOST_ELEMENTS_READ_IN_ALL
    for entry in entries:
        shape = (
            find_format(entry.format).decoded_shape(entry.shape) if entry.format else entry.shape
        )
        is_read = prod(shape) <= min(_MOST_ELEMENTS_READ, max(left, _ALWAYS_READ))
        left -= prod(shape) if is_read and entry.load else 0
        values = _entry_values(path, entry, is_read)
        yield entry.name or "-", entry.format or entry.dtype, _shape(shape), values


def _entry_values(path: FilePath, entry: Entry, is_read: bool) -> str:
    if entry.load is None:
        return "not read: nothing is unpickled" if entry.dtype == "object" else "not supported"
    if entry.dtype == RAW:
        return "not read: the file does not say which dtype they are"
    if not is_read:
        return "not read: too large to summarise"
    array = load_entry(path, entry)
    if entry.format:
        array = dtypes.convert(find_format(entry.format).decode(array), dtypes.FLOAT32)
    return _summary(array)


def _describe_graph(graph: Graph) -> list[Table]:
    variables: Table = [
        (
            variable.name or "-",
            f"{variable.id}:{variable.index}",
            variable.kind.name.lower(),
            dtype_name(variable.dtype),
            _shape(variable.shape),
            _summary(variable.array) if variable.has_array else "",
        )
        for variable in graph.variables
    ]
    tables = [[("variable", "id", "kind", "dtype", "shape", "values"), *variables]]
    if graph.nodes:
        tables.append([("node", "id", "op", "inputs", "arguments"), *map(_node_row, graph.nodes)])
    return tables


def _node_row(node: Node) -> tuple[str, ...]:
    lists = {"targs": node.targs, "iargs": node.iargs, "bargs": node.bargs}
    given = {name: list(map(str, values)) for name, values in lists.items()}
    given["dargs"] = list(map(dtype_name, node.dargs))
    return (
        node.name or "-",
        str(node.id),
        node.op_name or f"{node.op_type} {node.op_number}",
        " ".join(f"{producer}:{index}" for producer, index in node.inputs),
        " ".join(f"{name}=[{', '.join(values)}]" for name, values in given.items() if values),
    )


def _shape(shape: Shape | None) -> str:
    return "unknown" if shape is None else str(list(shape))


def _summary(array: Array) -> str:
    """Describes an array: its values if they are few, or else their range, mean and NaNs."""
    if array.size <= _VALUES_SHOWN or array.dtype == STRING:
        first = array.flat[:_VALUES_SHOWN]
        shown = [repr(value[:60]) if array.dtype == STRING else str(value) for value in first]
        return ", ".join(shown + (["..."] if array.size > _VALUES_SHOWN else [])) or "empty"
    values = array.astype(dtypes.working_dtype(array.dtype), copy=False)
    finite = np.isfinite(values)
    nans = int(np.count_nonzero(np.isnan(values)))
    kept = values if finite.all() else values[finite]
    parts = []
    if kept.size:
        with np.errstate(all="ignore"):
            parts.append(f"{kept.min()!s} to {kept.max()!s}, mean {kept.mean(dtype=float):.6g}")
    odd = {"NaN": nans, "infinite": values.size - kept.size - nans}
    return ", ".join(parts + [f"{count:,} {word}" for word, count in odd.items() if count])
