"""The flags that describe a kernel without a suite file, for `check` and `bench`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from nd4py.cli.flags import grouped
from nd4py.cli.repeat import one_each
from nd4py.core.arrays.precisions import ONLY_FOR_BLOCKS, PRECISIONS
from nd4py.suites.model.address import Address
from nd4py.suites.model.cflags import flags_within

if TYPE_CHECKING:
    from nd4py.suites.model.case import Build

_TOLERANCE_FORMS = "exact, ulps=N, eps=X, or rtol=X,atol=Y"
_ALLOWANCE_FORMS = "ftz, ulps=N, rtol=X, atol=X or overread=BYTES"


@dataclasses.dataclass(frozen=True)
class _Varied:
    over: str | tuple[Any, ...]
    """`LOW..HIGH`, or the alternatives."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KernelFlags:
    ops: tuple[str, ...] = ()
    call: str | None = None
    cflags: str | None = None
    build: str | None = None
    reference: str | None = None
    like: str | None = None
    backward: bool = False
    no_grad: tuple[tuple[int, ...], ...] = ()
    inputs: tuple[str, ...] = ()
    """As typed: `[DTYPE:]SHAPE[:LOW..HIGH]`."""
    make: str | None = None
    size: tuple[tuple[str, int], ...] = ()
    args: tuple[tuple[str, Any], ...] = ()
    """The value of one that is to be varied is a `_Varied`."""
    bind: tuple[tuple[str, str], ...] = ()
    inplace: tuple[tuple[int, ...], ...] = ()
    pass_as: str | None = None
    precision: str | None = None
    allow: tuple[dict[str, Any], ...] = ()
    align: int | None = None
    tolerance: Any = None

    def each_op(self, kernel: str | None) -> list["KernelFlags"]:
        """These flags once for each `--op`, or as they are if there is none."""
        from nd4py.core.declare import find_op

        names = dict.fromkeys(find_op(name).name for name in self.ops)
        if len(names) > 1 and (kernel or self.reference):
            raise click.UsageError(f"a kernel computes one op, and not {' and '.join(names)}")
        return [dataclasses.replace(self, ops=(name,)) for name in names] or [self]

    def case_keys(self, kernel: str | None, peers: Sequence[str] = ()) -> dict[str, Any]:
        """The keys of a `Case` among these, as loading would spell them. For one op at most."""
        from nd4py.core.declare import find_op
        from nd4py.suites.model.case import Backward, Case
        from nd4py.suites.validate.native_rules import native_problems

        if not (self.ops or self.reference or self.like):
            raise click.UsageError("say what the kernel computes, with --op, --like or --reference")
        if self.like and (self.ops or self.reference):
            raise click.UsageError("--like says what is computed, so --op and --reference must go")
        if self.backward and (self.inplace or kernel is None):
            raise click.UsageError(
                "--backward needs a kernel, and one that does not work --inplace"
            )
        if self.no_grad and not self.backward:
            raise click.UsageError("--no-grad goes with --backward")
        optional = tuple(position for group in self.no_grad for position in group)
        op = find_op(*self.ops) if self.ops else None
        if self.precision == "int8" and not (op and op.takes_int8):
            raise click.UsageError(f"--precision {ONLY_FOR_BLOCKS}")
        args = one_each("--arg", self.args)
        if op is not None:
            bound = [name for _, name in self.bind if name not in op.inputs]
            _require_arguments(op, [*args, *bound])
        keys: dict[str, Any] = {
            "op": op.name if op else None,
            "kernel": kernel and absolute_function(kernel, may_be_native=True),
            "reference": self.reference and absolute_function(self.reference),
            "like": self.like and absolute_function(self.like),
            "backward": Backward(optional=optional) if optional else self.backward,
            "args": {name: one for name, one in args.items() if not isinstance(one, _Varied)},
            "build": self.build_here,
            **self.calling_keys(),
        }
        for key, problem in native_problems(Case(name="", **keys), peers):
            raise click.UsageError(f"--{key.replace('_', '-')}: {problem}")
        return keys

    def calling_keys(self) -> dict[str, Any]:
        """The keys of a `Case` that `calling_options` have given."""
        from nd4py.suites.model.spec import Allow

        allowed = one_each("--allow", (pair for group in self.allow for pair in group.items()))
        keys = {
            "call": self.call,
            "cflags": self.cflags,
            "bind": one_each("--bind", self.bind) or None,
            "inplace": tuple(position for group in self.inplace for position in group) or None,
            "pass_as": self.pass_as,
            "precision": self.precision,
            "allow": Allow(**allowed) if allowed else None,
            "align": self.align,
            "tolerance": self.tolerance,
        }
        return {key: value for key, value in keys.items() if value is not None}

    @property
    def build_here(self) -> "Build | None":
        from nd4py.suites.model.case import Build

        return None if self.build is None else Build(command=self.build, folder=os.getcwd())

    def run_build(self) -> None:
        """It comes first, as it may make the very files that other flags name."""
        from nd4py.runner.targets.native.builds import run_build

        if build := self.build_here:
            run_build(build)

    def domain_keys(self) -> dict[str, Any]:
        """The keys of a `Domain` among these."""
        if self.make and self.inputs:
            raise click.UsageError("--make builds the inputs, so it cannot go with --input")
        return {
            "input": self.inputs,
            "make": self.make and absolute_function(self.make),
            "size": one_each("--size", self.size),
            "vary": {name: one.over for name, one in self.args if isinstance(one, _Varied)},
        }


def absolute_function(text: str, may_be_native: bool = False) -> str:
    """`FILE.py:FUNC` with its whole path, or `module:func` as it is."""
    address = Address.parse(text)
    if address.is_native and not may_be_native:
        raise click.UsageError(f"{text} is not in Python, and only the kernel may be in C")
    if address.is_native and not address.name:
        raise click.UsageError(f"name the function too, as in {address.source}:FUNC")
    if not address.source or not address.name:
        raise click.UsageError(f"{text!r} is not FILE.py:FUNC or module:func")
    if address.is_file and not os.path.isfile(address.source):
        raise click.UsageError(f"there is no file {address.source}")
    return str(address.within(os.curdir))


def _require_arguments(op: Any, names: list[str]) -> None:
    from nd4py.core.errors import suggestion

    for name in names:
        if name not in op.args:
            fix = suggestion(name, op.args) or f"; it takes {', '.join(op.args) or 'none'}"
            raise click.UsageError(f"{op.name} has no argument {name!r}{fix}")


def parse_value(text: str) -> Any:
    """A number, `true`, `null` or a word; or a tuple of them, as `1,2`, `[1, 2]` or `(1,)`."""
    text = text.strip()
    is_bracketed = text[:1] + text[-1:] in ("[]", "()")
    if is_bracketed or "," in text:
        parts = re.findall(r"\[[^\]]*\]|\([^)]*\)|[^,\s]+", text[1:-1] if is_bracketed else text)
        return tuple(parse_value(part) for part in parts if part != text)
    words = {"true": True, "false": False, "null": None, "none": None}
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return words.get(text.lower(), text.strip("'\""))


class _Assignment(click.ParamType):
    name = "key=value"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, Any]:
        key, _, text = value.partition("=")
        if not key.strip().isidentifier() or not text:
            self.fail(f"{value!r} is not KEY=VALUE", param, ctx)
        return key.strip(), parse_value(text)


class _Argument(_Assignment):
    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, Any]:
        key, _, text = value.partition("~")
        if not (key.strip().isidentifier() and text):
            return super().convert(value, param, ctx)
        over = parse_value(text)
        if not isinstance(over, tuple) and ".." not in text:
            self.fail(f"{value!r} is not KEY~LOW..HIGH or KEY~FIRST,SECOND", param, ctx)
        return key.strip(), _Varied(over)


class _Size(_Assignment):
    name = "name=n"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, Any]:
        name, size = super().convert(value, param, ctx)
        if type(size) is not int or size < 0:
            self.fail(f"{value!r} is not a name and a size, as in n=64", param, ctx)
        return name, size


class _CompilerFlags(click.ParamType):
    name = "flags"

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        try:
            return flags_within(value, os.curdir)
        except ValueError:
            self.fail(f"{value!r} leaves a quote open", param, ctx)


class _Positions(click.ParamType):
    name = "positions"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        parts = [part.strip() for part in value.strip("[]").split(",")]
        if not all(map(str.isdecimal, parts)):
            self.fail(f"{value!r} is not the position of an input, counted from 0", param, ctx)
        return tuple(map(int, parts))


class _Tolerance(click.ParamType):
    name = "tolerance"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        from nd4py.suites.model.spec import Margin

        if value == "exact":
            return value
        pairs = _pairs(value)
        margin = Margin.from_keys(dict(pairs))
        if margin is None or len(dict(pairs)) < len(pairs):
            self.fail(f"{value!r} is not one of {_TOLERANCE_FORMS}", param, ctx)
        return margin


class _Allowance(click.ParamType):
    name = "what"

    def convert(self, value: Any, param: Any, ctx: Any) -> dict[str, Any]:
        from nd4py.suites.model.spec import Allow

        keys = dict(_pairs(value))
        if (allowed := Allow.from_keys(keys)) is None:
            self.fail(f"{value!r} is not one of {_ALLOWANCE_FORMS}", param, ctx)
        return {key: getattr(allowed, key) for key in keys}


def _pairs(text: str) -> list[tuple[str, Any]]:
    """The keys and values of `a=1,b` or `{a: 1, b: true}`."""
    parts = [re.split("[=:]", part) for part in text.strip("{} ").split(",")]
    return [(key.strip(), parse_value("=".join(rest) or "true")) for key, *rest in parts]


calling_options = (
    click.option("--call", metavar="ARGUMENTS", help='For a kernel in C, as in "x, out, x.size".'),
    click.option("--cflags", type=_CompilerFlags(), help="For compiling FILE.c or FILE.cpp."),
    click.option(
        "--bind",
        type=_Assignment(),
        multiple=True,
        metavar="PARAMETER=ARG",
        help="Give a parameter of the kernel an argument or input of the op, as in dim=axis.",
    ),
    click.option(
        "--inplace",
        type=_Positions(),
        multiple=True,
        metavar="I",
        help="The kernel writes its result onto input I, counted from 0.",
    ),
    click.option(
        "--pass-as",
        type=click.Choice(["numpy", "bits", "torch", "cupy", "numba"]),
        help="The kind of array that the kernel gets.",
    ),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        help="The kernel rounds its operands to this; int8: matmul_blocks quantises x by block; "
        "strict: it rounds to a half type only once.",
    ),
    click.option(
        "--allow",
        type=_Allowance(),
        multiple=True,
        help=f"Repeatable. Add to the bound: {_ALLOWANCE_FORMS}.",
    ),
    click.option(
        "--align",
        type=click.Choice([2**power for power in range(13)]),
        metavar="BYTES",
        help="Every array starts on such a boundary: a power of two up to 4096.",
    ),
    click.option(
        "--tolerance", type=_Tolerance(), help=f"In place of the op's bound: {_TOLERANCE_FORMS}."
    ),
)
"""Those that say how a kernel is called and judged, whatever its inputs are."""

kernel_flags = grouped(
    "described",
    KernelFlags,
    click.option(
        "--op",
        "ops",
        multiple=True,
        metavar="NAME",
        help="The op that the kernel computes. Repeatable, for a target's own.",
    ),
    click.option("--reference", metavar="FILE.py:FUNC", help="Your own oracle, for any other op."),
    click.option(
        "--like", metavar="FILE.py:NAME", help="The PyTorch function or module that it replaces."
    ),
    click.option("--backward", is_flag=True, help="Also the gradients that autograd gives."),
    click.option(
        "--no-grad",
        type=_Positions(),
        multiple=True,
        metavar="I",
        help="The kernel need give no gradient for input I, counted from 0.",
    ),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[DTYPE:]SHAPE[:LOW..HIGH]",
        help="One for each input, as in float16:64,1024:-1..1, m,32*g or int32:b:0..n-1.",
    ),
    click.option(
        "--make",
        metavar="FILE.py:FUNC",
        help="In place of --input: a function that builds one valid call from sizes and choices.",
    ),
    click.option(
        "--size", type=_Size(), multiple=True, help="Fix a letter of --input, or a size of --make."
    ),
    click.option(
        "--arg",
        "args",
        type=_Argument(),
        multiple=True,
        help="Fix an argument. For check, KEY~LOW..HIGH or KEY~FIRST,SECOND varies it.",
    ),
    click.option("--build", metavar="COMMAND", help="A shell command to run first, such as make."),
    *calling_options,
)
