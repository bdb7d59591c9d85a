"""What a target says of one of its kernels: the calls that it takes, and the errors it may make."""

from collections.abc import Iterator, Mapping, Sequence
from math import lcm
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.precisions import ONLY_FOR_BLOCKS, Precision
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.core.errors import OpError, suggestion
from nd4py.suites.model.case import Domain, Invocation, label
from nd4py.suites.model.spec import Allow, Count, Size, Spec

Layout: TypeAlias = Literal["c", "f", "rows", "forward"]
_Invoked = TypeVar("_Invoked", bound=Invocation)


class Declaration(Spec, kw_only=True):
    """The keys are those of a case and of its `domain`, and two for the layouts."""

    dtype: tuple[str, ...] = ()
    layouts: tuple[Layout, ...] = ()
    """Of the inputs. Without any, all strides will do."""
    out_layouts: tuple[Layout, ...] = ()
    args: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    rank: Size | None = None
    multiple_of: Count | None = None
    min_size: Size | None = None
    max_size: Count | None = None
    finite: bool = False
    align: Count | None = None
    alias: bool = False
    huge: bool = False
    precision: Precision | None = None
    allow: Allow | None = None

    @classmethod
    def parse(cls, op: Op, keys: Mapping[str, Any]) -> "Declaration":
        """Spells each value one way, and lists the dtypes. Raises `ValueError`."""
        parsed = msgspec.convert(keys, cls)
        _require_known(keys, cls.__struct_fields__)
        _require_known(keys.get("allow") or (), Allow.__struct_fields__)
        _require_known(parsed.args, list(op.args))
        for _, problem in (
            parsed.limiting(Domain()).problems() + (parsed.allow or Allow()).problems()
        ):
            raise ValueError(problem)
        if parsed.align and (parsed.align.bit_count() != 1 or parsed.align > 4096):
            raise ValueError("align must be a power of two up to 4096")
        if parsed.precision == "int8" and not op.takes_int8:
            raise ValueError(f"precision {ONLY_FOR_BLOCKS}")
        try:
            args = {name: _converted(op, name, value) for name, value in parsed.args.items()}
            named = set(map(dtypes.as_dtype, parsed.dtype)) if "dtype" in keys else op.dtypes
        except OpError as error:
            raise ValueError(error) from None
        return replace(
            parsed, args=args, dtype=tuple(one.name for one in op.dtypes if one in named)
        )

    def allowing(self, invocation: _Invoked) -> _Invoked:
        """The invocation, with these allowances beside its own."""
        ours, theirs = self.allow, invocation.allow
        if ours and theirs:
            ours = Allow(
                **{key: max(one, getattr(theirs, key)) for key, one in asdict(ours).items()}
            )
        precision = invocation.precision or self.precision
        return replace(invocation, allow=ours or theirs, precision=precision)

    def limiting(self, domain: Domain) -> Domain:
        """The part of a domain that the kernel takes."""
        return replace(
            domain,
            rank=self.rank if domain.rank is None else domain.rank,
            multiple_of=_joined(lcm, self.multiple_of, domain.multiple_of),
            min_size=_joined(max, self.min_size, domain.min_size),
            max_size=_joined(min, self.max_size, domain.max_size),
            finite=self.finite or domain.finite,
            alias=self.alias or domain.alias,
            huge=self.huge or domain.huge,
        )

    def gaps(self, call: Call, outputs: Sequence[Array | None]) -> Iterator[str]:
        """What this call has, and the kernel does not take."""
        for array in call.data_arrays:
            # Another input may have a dtype that the op is never checked in.
            if array.dtype in call.op.dtypes and array.dtype.name not in self.dtype:
                yield f"in {array.dtype}"
            if self.finite and dtypes.is_float(array.dtype) and not np.isfinite(array).all():
                yield "of NaN or an infinity"
        for name, value in self.args.items():
            if call.args[name] != value:
                yield f"with {name} other than {label(value)}"
        for array in call.arrays[:1]:
            if self.rank not in (None, array.ndim):
                yield f"of a rank other than {self.rank}"
            step, least, most = self.multiple_of or 1, self.min_size or 0, self.max_size or np.inf
            if any(size % step or not least <= size <= most for size in array.shape):
                yield "of such sizes"
        if self.min_size and not all(array.size for array in call.arrays):
            yield "of an empty array"
        roles = (
            ("of an input", call.arrays, self.layouts),
            ("into an output", outputs, self.out_layouts),
        )
        for role, arrays, layouts in roles:
            for array in (one for one in arrays if one is not None):
                strides = [stride // array.itemsize for stride in array.strides]
                if not is_laid_out(layouts, array.shape, strides):
                    yield f"{role} with such strides"

    @property
    def words(self) -> list[str]:
        """All but the dtypes, for a person to read."""
        said = msgspec.to_builtins(self).items()
        return [f"{key}={label(value)}" for key, value in said if value and key != "dtype"]


def is_laid_out(layouts: Sequence[Layout], shape: Shape, strides: Sequence[int]) -> bool:
    """Whether strides, in elements, are one of the layouts. That of an axis of 1 is never used."""
    if not layouts or 0 in shape:
        return True
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    is_forward = all(stride >= 0 for _, stride in axes)
    holds = {
        "c": _is_packed(axes[::-1]),
        "f": _is_packed(axes),
        "rows": is_forward and (shape[-1:] in ((), (1,)) or strides[-1] == 1),
        "forward": is_forward,
    }
    return any(holds[layout] for layout in layouts)


def _is_packed(fastest_first: Sequence[tuple[int, int]]) -> bool:
    step = 1
    for size, stride in fastest_first:
        if stride != step:
            return False
        step *= size
    return True


def _converted(op: Op, name: str, value: Any) -> Any:
    try:
        return op.args[name].read(value)
    except OpError as error:
        raise OpError(f"{name} {error}") from None


def _joined(join: Any, *limits: int | None) -> int | None:
    given = [limit for limit in limits if limit is not None]
    return join(*given) if len(given) > 1 else next(iter(given), None)


def _require_known(keys: Any, known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            fix = suggestion(key, known) or f"; there are {', '.join(known) or 'none'}"
            raise ValueError(f"unknown key {key!r}{fix}")
