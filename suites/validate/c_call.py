"""The arguments of a C function, as `call` lists them. The text is parsed, never evaluated."""

import ast
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from typing import Any, NamedTuple, TypeAlias

from nd4py.core.declare import Op
from nd4py.core.errors import suggestion

OUT, NULL = "out", "NULL"
CASTS = {"float": "float32", "double": "float64"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
"""Each word for a C type, with NumPy's name for it."""

_ATTRIBUTES = {"size": False, "itemsize": False, "shape": True, "strides": True}
"""Each with whether it takes an index."""
_SIGNS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_GRAMMAR = (
    "write names, NAME.size, NAME.shape[i], NAME.strides[i] and numbers, with + - * // between them"
)
MOST_ARRAYS = 16
"""More outputs, or inputs without a name, than any kernel has."""


class Word(NamedTuple):
    """`x`, `x.size`, `x.shape[0]` or `stride[1]`. Later outputs are named `out[1]` and so on."""

    name: str
    attribute: str = ""
    at: int | None = None

    def __str__(self) -> str:
        attribute = self.attribute and f".{self.attribute}"
        return self.name + attribute + ("" if self.at is None else f"[{self.at}]")


class Operation(NamedTuple):
    """One arithmetic step, with its two operands."""

    apply: Callable[[Any, Any], Any]
    left: "Expression"
    right: "Expression"


Expression: TypeAlias = int | float | Word | Operation


class Argument(NamedTuple):
    """One argument of the C function."""

    text: str
    expression: Expression
    cast: str | None
    """A dtype's name: that of the value or, for an array, of its elements."""

    @property
    def name(self) -> str | None:
        """The name that stands alone here, as an array's does."""
        word = self.expression
        return word.name if isinstance(word, Word) and word == Word(word.name) else None

    def value(self, look_up: Callable[[Word], Any]) -> Any:
        """Raises `ZeroDivisionError`."""
        return _value(self.expression, look_up)


@dataclass(frozen=True)
class CCall:
    """A parsed `call`."""

    arguments: tuple[Argument, ...]
    returns: str | None
    """The dtype's name that `-> TYPE` gives."""
    words: tuple[Word, ...]

    @property
    def names(self) -> set[str]:
        return {word.name for word in self.words}

    @property
    def has_strides(self) -> bool:
        return any(word.attribute == "strides" for word in self.words)

    def indices(self, name: str, *attributes: str) -> list[int]:
        words = (one for one in self.words if one.name == name and one.attribute in attributes)
        return [word.at or 0 for word in words]

    def least_rank(self, name: str) -> int:
        return max((max(i + 1, -i) for i in self.indices(name, "shape", "strides")), default=0)

    def takes_strides(self, name: str, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Whether the kernel can find each element of an array that has these strides.

        Where it is given only some, those are leading dimensions: they may leave gaps, and no more.
        """
        given = {index % len(shape) for index in self.indices(name, "strides") if shape}
        if len(given) == len(shape) or 0 in shape:
            return True
        dense = extent = 1
        for axis in reversed(range(len(shape))):
            size, stride = shape[axis], strides[axis]
            is_found = stride >= extent if axis in given else stride == extent == dense
            if size > 1 and not is_found:
                return False
            dense, extent = dense * size, size * stride if size > 1 else extent
        return True

    def require_names(self, arrays: Collection[str], plain: Collection[str]) -> None:
        """Raises `ValueError` for a word that is none of these, or is used as the wrong kind."""
        known = [*dict.fromkeys([*arrays, OUT, *plain])]
        outputs = {output_name(index) for index in range(MOST_ARRAYS)}
        for argument in self.arguments:
            for word in _words(argument.expression):
                name = word.name
                if name not in (*known, *outputs, NULL):
                    listed = ", ".join(known) + suggestion(name, known)
                    raise ValueError(f"there is no {name!r}; the names are {listed}")
                is_array = name in arrays or name in outputs
                if word.attribute and not is_array:
                    raise ValueError(f"{name!r} is no array, so it has no {word.attribute}")
                is_pointer = name == NULL or (is_array and name not in plain)
                if is_pointer and not word.attribute and not argument.name:
                    raise ValueError(f"{name!r} is a pointer, so {argument.text!r} has no value")

    def require_op(self, op: Op) -> None:
        """Raises `ValueError` unless the words are the op's, and name all its inputs."""
        inputs: dict[str, bool | None] = {}
        for name, declared in op.inputs.items():
            if declared.arity == "many":
                numbered = (f"{name}{number}" for number in count(1))
                inputs |= dict.fromkeys([f"{name}0", *takewhile(self.names.__contains__, numbered)])
            else:
                inputs[name] = declared.arity == "optional"
        self.require_names(inputs, op.args)
        for name, is_optional in inputs.items():
            if not (is_optional or name in self.names):
                raise ValueError(f"it leaves out {name!r}, an input of {op.name}")


def output_name(index: int) -> str:
    return f"{OUT}[{index}]" if index else OUT


@cache
def parse_call(text: str) -> CCall:
    """Raises `ValueError` with what is wrong."""
    listed, arrow, returns = (part.strip() for part in text.partition("->"))
    source = f"[{listed}\n]"
    try:
        tree = ast.parse(source, mode="eval").body
        if not isinstance(tree, ast.List) or not tree.elts:
            raise ValueError('list the arguments, as in "x, out, x.size"')
        arguments = tuple(_argument(node, source) for node in tree.elts)
    except SyntaxError as error:
        rest = (error.text or "")[max((error.offset or 1) - 1, 1) :].strip("]\n ")
        place = f"at {rest.split(',')[0] or rest!r}" if rest else "at its end"
        raise ValueError(f"cannot be read {place}; {_GRAMMAR}") from None
    except (RecursionError, MemoryError):
        raise ValueError("is nested too deeply") from None
    words = tuple(word for one in arguments for word in _words(one.expression))
    return CCall(arguments, _cast(returns) if arrow else None, words)


def _argument(node: ast.expr, source: str) -> Argument:
    text = ast.get_source_segment(source, node) or ""
    match node:
        case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]):
            return Argument(text, _expression(inner), _cast(name))
    return Argument(text, _expression(node), None)


def _cast(name: str) -> str:
    if name not in CASTS:
        raise ValueError(f"there is no type {name!r}; the types are {', '.join(CASTS)}")
    return CASTS[name]


def _expression(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Operation(operator.mul, -1, _expression(operand))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            return Operation(_SIGNS[type(sign)], _expression(left), _expression(right))
        case ast.Call():
            problem = "a type such as int32(...) goes round one whole argument"
            raise ValueError(f"cannot take {ast.unparse(node)!r}; {problem}")
    word = _word(node)
    if word.attribute and word.at is None and _ATTRIBUTES[word.attribute]:
        raise ValueError(f"{str(word)!r} needs an index, as in {word}[0]")
    return word


def _word(node: ast.expr) -> Word:
    match node:
        case ast.Name(id=name):
            return Word(name)
        case ast.Attribute(value=owner, attr=attribute) if (word := _word(owner))[1:] == ("", None):
            if attribute not in _ATTRIBUTES:
                listed = "size, shape[i], strides[i] and itemsize"
                raise ValueError(f"{word.name} has no {attribute!r}; an array has {listed}")
            return Word(word.name, attribute)
        case ast.Subscript(value=owner, slice=at) if ast.unparse(at).removeprefix("-").isdecimal():
            word, index = _word(owner), int(ast.unparse(at))
            if word == Word(OUT):
                return Word(output_name(index))
            if word.at is None and _ATTRIBUTES.get(word.attribute, True):
                return word._replace(at=index)
    raise ValueError(f"cannot take {ast.unparse(node)!r}; {_GRAMMAR}")


def _words(expression: Expression) -> Iterator[Word]:
    if isinstance(expression, Operation):
        yield from _words(expression.left)
        yield from _words(expression.right)
    elif isinstance(expression, Word):
        yield expression


def _value(expression: Expression, look_up: Callable[[Word], Any]) -> Any:
    if isinstance(expression, Operation):
        return expression.apply(_value(expression.left, look_up), _value(expression.right, look_up))
    return look_up(expression) if isinstance(expression, Word) else expression
