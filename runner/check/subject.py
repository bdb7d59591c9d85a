"""The subject of a hunt: an op, the kernel that claims to compute it, and the user's limits."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import lcm
from typing import Any, get_args

import numpy as np
from msgspec import structs

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.declare import (
    REQUIRED,
    STORED,
    AxisSet,
    Delegated,
    Drawn,
    Format,
    Input,
    Op,
    Picker,
    find_op,
)
from nd4py.core.declare.call import check_args, storage_hint
from nd4py.core.declare.domain import same_shapes
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError, Unsupported, suggestion
from nd4py.runner.check.hazards import storage
from nd4py.runner.check.making.maker import Maker
from nd4py.runner.check.varied import Varied, options_of, parse_varied
from nd4py.runner.errors import UsageError
from nd4py.runner.targets.declaration import Declaration, is_laid_out
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case, Domain, UpstreamStorage, UpstreamValues, label
from nd4py.suites.validate.c_call import CCall
from nd4py.suites.validate.input_templates import Sizes, Template, parse_template

ANY_SIZE = "*"
_ANY_SHAPE = (2, 2, 2, 2)  # Every way of storing an array makes a difference to this one.
_WHOLE_BLOCKS = "a row must be a whole number of blocks, as it is with --input m,k --input q4_0:n,k"
UPSTREAM_VALUES, UPSTREAM_STORAGE = "the upstream gradient", "the upstream gradient's storage"


@dataclass(frozen=True)
class Native:
    """What a C kernel is told of its arrays."""

    call: CCall
    inputs: Sequence[str]
    """Without an op, the names that the call has for them."""
    elements: Mapping[str, DType]
    """What its pointers point at, where that is known."""


@dataclass(frozen=True)
class Signature:
    """What a user's kernel has parameters for."""

    args: frozenset[str]
    optional_inputs: Mapping[str, bool] = field(default_factory=dict)
    """For the optional inputs that it must be given, or cannot be: which of the two."""
    has_out: bool = True
    inputs: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that gets one of the op's inputs, which one."""
    native: Native | None = None


@dataclass(frozen=True)
class Subject:
    """What a hunt tests, and the limits on its calls."""

    case: Case
    """Every generated case is this one, with arrays and arguments filled in."""
    limits: Domain
    op: Op
    """With only a reference of the user's, a stand-in that has one input for each template."""
    templates: tuple[Template, ...]
    signature: Signature
    maker: Maker | None = None
    varied: Mapping[str, Varied] = field(default_factory=dict)
    taken: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The only sizes that the kernel was seen to take, by name or for `ANY_SIZE`, rising."""
    usual: Mapping[str, Any] = field(default_factory=dict)
    """For choices, the answers that the kernel was seen to take, in place of the ordinary ones."""
    tied: tuple[str, ...] = ()
    """Sizes that the kernel takes only where they are equal, as the sides of a square."""
    free: frozenset[str] | None = None
    """For a C kernel, the only choices that may leave their usual answer."""
    untold: tuple[str, ...] = ()
    """The sizes that a C kernel cannot work out from what it gets."""
    declared: Declaration | None = None
    """What a target says of its own kernel. `limits` and `case` have taken up the rest of it."""

    is_on_host: bool = True
    """Whether the kernel gets the host's memory, which the hazards of memory need."""

    @property
    def dtypes(self) -> list[DType]:
        if self.maker:
            return self.maker.dtypes
        if self.limits.dtype:
            return list(dict.fromkeys(map(dtypes.as_dtype, self.limits.dtype)))
        integer = [dtypes.INT32] if self.op.inputs else []
        usual = (dtypes.as_dtype(self.case.dtype), *integer, *self.op.dtypes)
        written = [one.dtype for one in self.templates[:1] if one.dtype]
        return [next(dtype for dtype in (*written, *usual) if dtype in self.op.dtypes)]

    @property
    def settled_args(self) -> dict[str, Any]:
        """The arguments that the hunt may not vary: the user's, and those the kernel lacks."""
        unnamed = {
            name: declared.default
            for name, declared in self.op.args.items()
            if name not in self.signature.args
        }
        return unnamed | (self.case.args or {})

    @property
    def is_described(self) -> bool:
        """Whether the user gives the shapes, and not the op's domain."""
        return bool(self.templates or self.maker)

    @cached_property
    def letters(self) -> list[str]:
        """The names of the sizes that the user's own description leaves open."""
        written = (letter for one in self.templates for letter in one.letters)
        every = [*written, *(self.maker.example if self.maker else ())]
        return [name for name in dict.fromkeys(every) if name not in self.limits.size]

    def sizes_allowed(self, name: str) -> range:
        """As far as the user's own description tells."""
        if self.maker and name in self.maker.allowed:
            return self.maker.allowed[name]
        return range(0, sys.maxsize, lcm(*(one.step(name) for one in self.templates)))

    def sizes_taken(self, name: str, allowed: range) -> Sequence[int]:
        if not self.taken:
            return allowed
        taken = self.taken.get(name, self.taken.get(ANY_SIZE, allowed))
        return taken[bisect_left(taken, allowed[0]) : bisect_right(taken, allowed[-1])] or allowed

    def within(self, declared: Declaration, target: str) -> "Subject":
        """The part of it that a target declares. Raises `Unsupported` if that is nothing."""
        names = [dtype.name for dtype in self.dtypes]
        taken = tuple(name for name in names if name in declared.dtype)
        if not (taken or self.limits.dtype or self.is_described):
            taken = declared.dtype[:1]
        limits = structs.replace(declared.limiting(self.limits), dtype=taken)
        if not taken or limits.problems():
            what = "of such sizes" if taken else f"in {' or '.join(names)}"
            raise Unsupported(f"{target} declares no {self.op.name} {what}")
        fixed = {name: one for name, one in declared.args.items() if name not in self.varied}
        align = max(self.case.align or 0, declared.align or 0) or None
        case = structs.replace(self.case, args=fixed | (self.case.args or {}), align=align)
        return replace(self, case=case, limits=limits, declared=declared)

    def takes_storage(self, way: str, is_out: bool) -> bool:
        if self.declared is None:
            return True
        layouts = self.declared.out_layouts if is_out else self.declared.layouts
        return is_laid_out(layouts, _ANY_SHAPE, storage.strides_of(way, _ANY_SHAPE))

    def tying(self, answers: Mapping[str, Any]) -> dict[str, Any]:
        """`answers`, where one for a tied size holds for all that are tied."""
        given = [answers[name] for name in self.tied if name in answers]
        return {**answers, **dict.fromkeys(self.tied if given else (), max(given, default=0))}

    def domain(self, pick: Picker) -> Sequence[Any]:
        if not self.templates:
            return (self.op.domain or same_shapes)(pick)
        size = partial(self._letter, pick)
        dtype = None if self.case.op else pick.dtype
        drawn = [_drawn(one, size, dtype) for one in self.templates]
        entries = zip(self.op.inputs.values(), self.as_inputs(pick, drawn), strict=True)
        return [_with_values(pick, declared, one, drawn[0]) for declared, one in entries]

    def vary(self, pick: Picker) -> None:
        """Settles the arguments that the user has asked to vary."""
        for name, varied in self.varied.items():
            pick.args[name] = pick.choice(name, options_of(varied, partial(self._letter, pick)))
        if self.case.backward:
            pick.choice(UPSTREAM_VALUES, get_args(UpstreamValues))
            pick.choice(
                UPSTREAM_STORAGE, get_args(UpstreamStorage) if not self.limits.contiguous else ["c"]
            )

    def _letter(self, pick: Picker, name: str) -> int:
        return self.limits.size[name] if name in self.limits.size else pick.size(name)

    def as_inputs(self, pick: Picker, drawn: list[Drawn]) -> Sequence[Any]:
        """One entry for each of the op's inputs, from those that the user describes."""
        rank = len(drawn[0].shape)
        if self.case.op and self.op.gradient_of and len(drawn) < len(self.op.inputs):
            return _with_gradient(self.op, pick, drawn)
        _offer_axes(pick, self.op, rank)
        return _dealt(self.op, drawn)

    def why_no_call(self) -> str:
        """The message for limits under which no draw was valid."""
        given = [f"--input {text}" for text in self.limits.input]
        if self.limits.make:
            given.append(f"--make {Address.parse(self.limits.make).short}")
        given += [f"--size {name}={size}" for name, size in self.limits.size.items()]
        given += [f"--arg {name}={label(value)}" for name, value in (self.case.args or {}).items()]
        for name in ("rank", "multiple_of", "min_size", "max_size"):
            if (value := getattr(self.limits, name)) is not None:
                given.append(f"--{name.replace('_', '-')} {value}")
        given += [f"--inplace {position}" for position in self.case.inplace]
        found = f"found no valid call of {self.op.name} that is small enough to check"
        found = f"{found} with {' '.join(given)}" if given else found
        is_blocked = self.is_described and any(isinstance(a, Format) for a in self.op.args.values())
        return f"{found}; {_WHOLE_BLOCKS}" if is_blocked else found

    def admits(self, drawn: Sequence[Drawn]) -> bool:
        """Whether these inputs keep to the user's limits."""
        limits = self.limits
        if not drawn:
            return True
        ranks = [len(one.shape) for one in drawn]
        if limits.rank is not None:
            is_matmul = "matmul" in (self.op.name, self.op.gradient_of)
            if any(rank != limits.rank for rank in ranks[: 1 + is_matmul]):
                return False
            if self.op.elementwise and any(
                len(one.shape) > limits.rank for one in drawn if not one.make
            ):
                return False
        if self.is_described:
            return True
        sizes = [size for one in drawn if not one.make for size in one.shape]
        blocked = sizes if self.op.elementwise else drawn[0].shape
        least = limits.min_size or 0
        if least and (0 in sizes or (self.op.elementwise and min(sizes, default=least) < least)):
            return False
        return all(size <= (limits.max_size or size) for size in sizes) and not any(
            size % (limits.multiple_of or 1) for size in blocked
        )


def subject_of(
    case: Case, limits: Domain, signature: Signature, maker: Maker | None = None
) -> Subject:
    """The subject of a case. Raises `UsageError` for limits that do not fit the op."""
    templates = tuple(map(parse_template, limits.input))
    case = with_format_of(case, templates)
    op = find_op(case.op) if case.op else _stand_in(len(templates))
    subject = Subject(case, limits, op, templates, signature, maker, parse_varied(limits.vary))
    _require_known_names(subject)
    if case.op:
        _require_fit(subject)
    elif not subject.is_described:
        fix = "give an --input for each, or a function that builds them with --make"
        raise UsageError(f"a reference says nothing of its inputs: {fix}")
    if templates and limits.rank not in (None, len(templates[0].sizes)):
        raise UsageError(f"--rank {limits.rank} contradicts --input {limits.input[0]}")
    return subject


def _drawn(template: Template, size: Sizes, dtype: DType | None) -> Drawn:
    shape, values, format = template.shape_at(size), template.values_at(size), template.format
    if format is None:
        return Drawn(shape, values, dtype=template.dtype or dtype)
    if values is None:
        return Drawn(format.packed_shape(shape), dtype=dtypes.UINT8, format=format.name)
    return Drawn(
        format.packed_shape(shape),
        make=lambda rng: format.encode(rng.uniform(*values, shape)),
        dtype=dtypes.UINT8,
    )


def _with_values(pick: Picker, declared: Input, entry: Any, first: Drawn) -> Any:
    """Indices without a range get those that the op itself would choose."""
    if not (declared.draw and isinstance(entry, Drawn)) or entry.values:
        return entry
    return replace(declared.draw(pick, entry.shape, first.shape), dtype=entry.dtype)


def with_format_of(case: Case, templates: Sequence[Template]) -> Case:
    """An input in a block format settles the op's `format`."""
    op = find_op(case.op) if case.op else None
    for template, declared in zip(templates, op.inputs.values() if op else (), strict=False):
        if template.format and declared.is_packed:
            name, args = template.format.name, case.args or {}
            if str(args.get("format", name)).lower() != name:
                raise UsageError(f"--arg format={args['format']} contradicts an --input in {name}")
            case = structs.replace(case, args={**args, "format": name})
    return case


def _require_known_names(subject: Subject) -> None:
    limits, maker = subject.limits, subject.maker
    letters = [letter for one in subject.templates for letter in one.letters]
    if maker:
        letters += [*maker.example, *limits.size]
    used = [(f"--size {name}", name) for name in limits.size]
    for name, varied in subject.varied.items():
        used += [(f"--arg {name}", letter) for letter in getattr(varied, "letters", ())]
        if name in (subject.case.args or {}):
            raise UsageError(f"--arg {name} is both fixed and varied")
        if name in letters or (maker and name in maker.choices):
            raise UsageError(f"--arg {name} cannot be varied: a size or a choice has that name")
        if name not in subject.signature.args:
            whose = "the kernel and the op" if subject.case.op else "the kernel and the reference"
            raise UsageError(f"--arg {name} cannot be varied unless {whose} both take it")
    for flag, letter in used:
        if letter not in letters:
            fix = suggestion(letter, letters) or "; sizes are named by --input or --make"
            raise UsageError(f"{flag}: there is no size {letter!r}{fix}")


def _require_fit(subject: Subject) -> None:
    op = subject.op
    for dtype in subject.dtypes if subject.limits.dtype or subject.maker else ():
        if dtype not in op.dtypes:
            taken, hint = ", ".join(map(str, op.dtypes)), storage_hint(op, dtype)
            raise UsageError(f"{op.name} takes {taken}, and not {dtype}{hint}")
    for name, value in subject.settled_args.items():
        if value is REQUIRED:
            raise UsageError(
                f"the kernel has no parameter {name!r}, so say what it uses: --arg {name}=VALUE"
            )
        try:
            op.args[name].read(value)
        except OpError as error:
            raise UsageError(f"{op.name}: {name} {error}") from None


def _stand_in(count: int) -> Op:
    inputs = {"x": STORED} if count == 1 else {f"x{index}": STORED for index in range(count)}
    return Op(name="reference", family="", inputs=inputs, reference=id, kernel=Delegated.SHAPE_ONLY)


def _dealt(op: Op, drawn: Sequence[Any]) -> list[Any]:
    try:
        return list(spread(drawn, {name: one.arity for name, one in op.inputs.items()}).values())
    except OpError as error:
        raise UsageError(f"{op.name} {error}") from None


def _offer_axes(pick: Picker, op: Op, rank: int) -> None:
    if "axis" in op.args and rank:
        declared = op.args["axis"]
        is_reduction = isinstance(declared, AxisSet) and declared.default is None
        (pick.axes if is_reduction and not op.name.startswith("arg") else pick.axis)(rank)


def _with_gradient(op: Op, pick: Picker, drawn: list[Drawn]) -> list[Any]:
    """The templates are the forward op's, whose output gives the shape of the last input."""
    forward = find_op(op.gradient_of or "")
    _offer_axes(pick, forward, len(drawn[0].shape))
    args = check_args(forward, {name: pick.arg(name) for name in forward.args})
    blanks = [np.broadcast_to(np.zeros((), one.dtype or pick.dtype), one.shape) for one in drawn]
    return [*_dealt(forward, drawn), forward.infer(*_dealt(forward, blanks), **args).shape]
