"""Values for a graph's inputs, from what the model declares and what `--input` adds."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.errors import OpError, require, suggestion
from nd4py.core.formats.array_files import list_entries, read_array
from nd4py.core.formats.errors import FormatError
from nd4py.runner.errors import UsageError
from nd4py.suites.limits import Limits
from nd4py.suites.validate.input_templates import Template, parse_template

_FILE = re.compile(r".*\.(npy|npz|safetensors)", re.IGNORECASE)
_MOST_SETTINGS = 8  # So few floats are rates and scales rather than data, and must be positive.
_MOST_LISTED = 6


class Declared(NamedTuple):
    """One input of a model."""

    name: str
    dtype: DType
    sizes: tuple[int | str | None, ...] | None
    """An open size is its name, or `None` if it has none. Without sizes the rank is open too."""
    rows: int | None = None
    """Of the smallest table that it indexes."""

    def __str__(self) -> str:
        sizes = ["..."] if self.sizes is None else ["?" if s is None else s for s in self.sizes]
        return f"{self.name} [{', '.join(map(str, sizes))}]"


def make_feeds(declared: Sequence[Declared], texts: Sequence[str]) -> dict[str, Array]:
    """Each of `texts` is `SIZE=N`, `NAME=TEMPLATE`, `NAME=FILE`, a template, or a file."""
    wishes = _Wishes(declared)
    for text in texts:
        try:
            wishes.read(text)
        except (OpError, FormatError) as error:
            raise UsageError(f"--input {text}: {error}") from None
    try:
        return wishes.feeds()
    except OpError as error:
        raise UsageError(str(error)) from None


class _Wishes:
    def __init__(self, declared: Sequence[Declared]) -> None:
        self.inputs = {one.name: one for one in declared}
        names = {size for one in declared for size in one.sizes or () if isinstance(size, str)}
        self.open = names.union(*map(_letters, names))
        self.stated: set[str] = set()
        """The sizes that the user has set by name."""
        self.sizes: dict[str, int] = {}
        self.given: dict[str, Template | Array] = {}

    def read(self, text: str) -> None:
        name, _, wish = text.rpartition("=")
        if name in self.open and (name not in self.inputs or wish.isdecimal()):
            require(wish.isdecimal(), f"the size {name} must be a whole number")
            self._settle(name, int(wish))
        elif _FILE.fullmatch(wish):
            held = [entry.name for entry in list_entries(Path(wish))]
            for one in [name] if name or held == [""] else held:
                self._give(one, read_array(Path(wish), one if one and one in held else None))
        else:
            self._give(name, parse_template(wish))

    def _give(self, name: str, wish: Template | Array) -> None:
        if not name:
            left = [one for one in self.inputs if one not in self.given]
            require(left, f"the model has {self._listed(list(self.inputs))}, and no more")
            name = left[0]
        if name not in self.inputs:
            fix = suggestion(name, [*self.inputs, *self.open])
            known = fix or f"; it has {self._listed(list(self.inputs))}"
            raise OpError(f"the model has no input and no size {name!r}{known}")
        require(name not in self.given, f"{name} is given twice")
        declared = self.inputs[name]
        # Ids and images are often saved in a wider type than the model's.
        is_alike = isinstance(wish, np.ndarray) and np.can_cast(
            wish.dtype, declared.dtype, "same_kind"
        )
        fits = wish.dtype is None or wish.dtype == declared.dtype or is_alike
        require(fits, f"{name} is {declared.dtype}, not {wish.dtype}")
        self.given[name] = wish
        if isinstance(wish, np.ndarray) or not wish.letters:
            self._fit(declared, self._given_shape(wish))

    def _settle(self, name: str, size: int) -> None:
        self.stated.add(name)
        earlier = self.sizes.setdefault(name, size)
        require(earlier == size, f"{name} would be both {earlier} and {size}")

    def _size(self, name: str) -> int:
        require(name in self.sizes, f"the size {name!r} has no value; give --input {name}=N")
        return self.sizes[name]

    def _given_shape(self, wish: Template | Array) -> Shape:
        return wish.shape if isinstance(wish, np.ndarray) else wish.shape_at(self._size)

    def _fit(self, declared: Declared, shape: Shape) -> None:
        misfit = f"the shape {list(shape)} does not fit the model's {declared}"
        sizes = shape if declared.sizes is None else declared.sizes
        require(len(sizes) == len(shape), misfit)
        for stated, size in zip(sizes, shape, strict=True):
            require(not isinstance(stated, int) or stated == size, misfit)
            if isinstance(stated, str) and stated in self.stated:
                self._settle(stated, size)
            elif isinstance(stated, str):
                self.sizes.setdefault(stated, size)  # Exporters give unequal sizes one name.

    def _known(self, name: str) -> int | None:
        """A name may be a sum of others, as in `past_length + 1`."""
        if name not in self.sizes and self.sizes.keys() >= set(_letters(name)):
            return parse_template(name).shape_at(self._size)[0]
        return self.sizes.get(name)

    def _shape(self, declared: Declared) -> Shape | None:
        if declared.name in self.given:
            self._fit(declared, shape := self._given_shape(self.given[declared.name]))
            return shape
        stated = (None,) if declared.sizes is None else declared.sizes
        sizes = [self._known(one) if isinstance(one, str) else one for one in stated]
        return None if None in sizes else tuple(size or 0 for size in sizes)

    def feeds(self) -> dict[str, Array]:
        shapes = {name: self._shape(declared) for name, declared in self.inputs.items()}
        known = {name: shape for name, shape in shapes.items() if shape is not None}
        if unknown := [name for name in shapes if name not in known]:
            raise OpError(f"sizes are open in {self._listed(unknown)}; {self._advice(unknown)}")
        limits, random = Limits.from_environment(), np.random.default_rng(0)
        length = next((shape[1] for shape in known.values() if shape[1:]), 1)
        feeds = {}
        for name, shape in known.items():
            declared, wish = self.inputs[name], self.given.get(name)
            if np.prod(shape, dtype=float) * declared.dtype.itemsize > limits.case_bytes:
                raise OpError(limits.refusal("case_bytes", f"{name} {list(shape)} is too large"))
            if isinstance(wish, np.ndarray):
                values = wish
            elif span := wish and wish.values_at(self._size):
                values = _between(declared, *span, shape, random)
            else:
                values = _usual(declared, shape, length, random)
            feeds[name] = np.asarray(dtypes.convert(values, declared.dtype), order="C")
        return feeds

    def _listed(self, names: Sequence[str]) -> str:
        shown = ", ".join(str(self.inputs[name]) for name in names[:_MOST_LISTED])
        more = f" and {len(names) - _MOST_LISTED} more" if names[_MOST_LISTED:] else ""
        return f"the input{'s' * (len(names) > 1)} {shown}{more}" if names else "no inputs"

    def _advice(self, names: Sequence[str]) -> str:
        flags: dict[str, None] = {}
        for name in names:
            sizes = self.inputs[name].sizes
            if sizes is None or None in sizes:
                flags[f"{name}=SHAPE"] = None
            else:
                unset = (one for one in sizes if isinstance(one, str) and one not in self.sizes)
                letters = (one for size in unset for one in _letters(size))
                flags.update(dict.fromkeys(f"{one}=N" for one in letters if one not in self.sizes))
        return "give " + " ".join(
            f"--input {shlex.quote(flag)}" for flag in list(flags)[:_MOST_LISTED]
        )


def _letters(size: str) -> list[str]:
    """The names that a size is calculated from, or else its own."""
    try:
        template = parse_template(size)
    except OpError:
        return [size]
    return template.letters if len(template.sizes) == 1 else [size]


def _between(
    declared: Declared, low: float, high: float, shape: Shape, random: np.random.Generator
) -> Array:
    if dtypes.is_float(declared.dtype):
        require(np.isfinite(high - low), f"the range of {declared.name} must be finite")
        return random.uniform(low, high, shape)
    least, most = (0, 1) if declared.dtype == bool else _limits(declared.dtype)
    is_held = least <= np.ceil(low) <= np.floor(high) <= most
    require(is_held, f"{declared.name} is {declared.dtype}, which cannot hold {low:g}..{high:g}")
    return random.integers(int(np.ceil(low)), min(int(np.floor(high)), most), shape, endpoint=True)


def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**63 - 1)


def _usual(declared: Declared, shape: Shape, length: int, random: np.random.Generator) -> Array:
    """Values that a model takes, going by the input's name. `length` is that of the sequences."""
    name = declared.name.lower()
    if dtypes.is_float(declared.dtype) and not ("mask" in name and len(shape) == 2):
        is_setting = len(shape) <= 1 and np.prod(shape) <= _MOST_SETTINGS
        return random.uniform(0.5, 1, shape) if is_setting else random.standard_normal(shape)
    if "mask" in name:
        mask = np.ones(shape, bool)
        if len(shape) == 2:  # All but the first sequence end in some padding.
            mask[1:, shape[1] - shape[1] // 4 :] = False
        return ~mask if "padding" in name and declared.dtype == bool else mask
    if declared.dtype == bool:
        return random.random(shape) < 0.5 if np.prod(shape) > 1 else np.zeros(shape)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if declared.rows:
        return random.integers(0, min(declared.rows, _limits(declared.dtype)[1]), shape)
    if "len" in name:
        return np.full(shape, length)
    if declared.dtype.itemsize == 1:  # Pixels, or quantised values.
        return random.integers(*_limits(declared.dtype), shape, endpoint=True)
    return random.integers(0, 2, shape) if np.prod(shape) > _MOST_SETTINGS else np.ones(shape)
