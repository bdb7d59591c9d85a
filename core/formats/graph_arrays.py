"""The arrays of a SameDiff graph, each read without the others."""

from functools import partial

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.formats.entries import Entry, FilePath, Index, mapped
from nd4py.core.formats.flat_array import read_flat_array, read_form
from nd4py.core.formats.flat_table import Table
from nd4py.core.formats.samediff import stored_arrays
from nd4py.core.formats.variable import dtype_name


def index_graph(path: FilePath) -> Index:
    arrays = stored_arrays(mapped(path))
    return {name: partial(_entry, path, name, table.position) for name, table in arrays.items()}


def _entry(path: FilePath, name: str, position: int) -> Entry:
    shape, dtype = read_form(Table.at(mapped(path), position))
    load = partial(_load, path, position) if dtype in dtypes.ALL else None
    return Entry(name, dtype_name(dtype), shape, load)


def _load(path: FilePath, position: int) -> Array:
    return read_flat_array(Table.at(mapped(path), position))
