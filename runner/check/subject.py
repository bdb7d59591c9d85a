"""What a hunt is after: an op, the kernel that claims to compute it, and the user's limits."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.declare import (
    ANY,
    REQUIRED,
    AxisSet,
    Delegated,
    Drawn,
    Op,
    Picker,
    find_op,
)
from nd4py.core.declare.call import check_args
from nd4py.core.declare.domain import same_shapes
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError
from nd4py.runner.errors import UsageError
from nd4py.suites.model.case import Case, Domain, label
from nd4py.suites.validate.input_templates import Template, parse_template

ANY_SIZE = "*"


@dataclass(frozen=True)
class Signature:
    """What a user's kernel has parameters for."""

    args: frozenset[str]
    optional_inputs: Mapping[str, bool] = field(default_factory=dict)
    """For the optional inputs that it must be given, or cannot be: which of the two."""
    has_out: bool = True
    inputs: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that gets one of the op's inputs, which one."""


@dataclass(frozen=True)
class Subject:
    case: Case
    """Every generated case is this one, with arrays and arguments filled in."""
    limits: Domain
    op: Op
    """With only a reference of the user's, a stand-in that has one input for each template."""
    templates: tuple[Template, ...]
    signature: Signature
    taken: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The only sizes that the kernel was seen to take, by name or for `ANY_SIZE`, rising."""
    usual: Mapping[str, Any] = field(default_factory=dict)
    """For choices, the answers that the kernel was seen to take, in place of the ordinary ones."""

    @property
    def dtypes(self) -> list[DType]:
        if self.limits.dtype:
            return list(dict.fromkeys(map(dtypes.as_dtype, self.limits.dtype)))
        usual = (dtypes.as_dtype(self.case.dtype), dtypes.INT32, *self.op.dtypes)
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

    def sizes_taken(self, name: str, allowed: range) -> Sequence[int]:
        if not self.taken:
            return allowed
        taken = self.taken.get(name, self.taken.get(ANY_SIZE, allowed))
        return taken[bisect_left(taken, allowed[0]) : bisect_right(taken, allowed[-1])] or allowed

    def domain(self, pick: Picker) -> Sequence[Any]:
        if not self.templates:
            return (self.op.domain or same_shapes)(pick)
        drawn = [
            Drawn(
                tuple(pick.size(size) if isinstance(size, str) else size for size in one.sizes),
                one.values,
                dtype=one.dtype or (None if self.case.op else pick.dtype),
            )
            for one in self.templates
        ]
        rank = len(drawn[0].shape)
        if self.case.op and self.op.gradient_of and len(drawn) < len(self.op.inputs):
            return _with_gradient(self.op, pick, drawn)
        _offer_axes(pick, self.op, rank)
        return _dealt(self.op, drawn)

    def why_no_call(self) -> str:
        """For when no draw was valid."""
        given = [f"--input {text}" for text in self.limits.input]
        given += [f"--arg {name}={label(value)}" for name, value in (self.case.args or {}).items()]
        for name in ("rank", "multiple_of", "min_size", "max_size"):
            if (value := getattr(self.limits, name)) is not None:
                given.append(f"--{name.replace('_', '-')} {value}")
        given += [f"--inplace {position}" for position in self.case.inplace]
        found = f"found no valid call of {self.op.name} that is small enough to check"
        return f"{found} with {' '.join(given)}" if given else found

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
        if self.templates:
            return True
        sizes = [size for one in drawn if not one.make for size in one.shape]
        blocked = sizes if self.op.elementwise else drawn[0].shape
        least = limits.min_size or 0
        if least and (0 in sizes or (self.op.elementwise and min(sizes, default=least) < least)):
            return False
        return all(size <= (limits.max_size or size) for size in sizes) and not any(
            size % (limits.multiple_of or 1) for size in blocked
        )


def subject_of(case: Case, limits: Domain, signature: Signature) -> Subject:
    """Raises `UsageError` for limits that do not fit the op."""
    templates = tuple(map(parse_template, limits.input))
    op = find_op(case.op) if case.op else _stand_in(len(templates))
    subject = Subject(case, limits, op, templates, signature)
    if case.op:
        _require_fit(subject)
    elif not templates:
        raise UsageError("a reference says nothing of its inputs: give an --input for each")
    if templates and limits.rank not in (None, len(templates[0].sizes)):
        raise UsageError(f"--rank {limits.rank} contradicts --input {limits.input[0]}")
    return subject


def _require_fit(subject: Subject) -> None:
    op = subject.op
    for dtype in subject.dtypes if subject.limits.dtype else ():
        if dtype not in op.dtypes:
            raise UsageError(f"{op.name} takes {', '.join(map(str, op.dtypes))}, and not {dtype}")
    for name, value in subject.settled_args.items():
        if value is REQUIRED:
            raise UsageError(
                f"the kernel has no parameter {name!r}, so say what it uses: --arg {name}=VALUE"
            )
        try:
            if value is not op.args[name].default:
                op.args[name].convert(value)
        except OpError as error:
            raise UsageError(f"{op.name}: {name} {error}") from None


def _stand_in(count: int) -> Op:
    inputs = {"x": ANY} if count == 1 else {f"x{index}": ANY for index in range(count)}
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
