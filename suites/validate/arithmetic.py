"""Numbers and letters joined by `+ - * / //` and brackets. The text is parsed, never evaluated."""

import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple, TypeAlias

_NUMBER, _LETTER = r"[0-9]+(?:\.[0-9]+)?", r"[A-Za-z_][A-Za-z0-9_]*"
_TOKEN = re.compile(rf"{_NUMBER}|{_LETTER}|//|\S")
# The loosest first.
_SIGNS = (("+", "-"), ("*", "/", "//"))
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
}
# No size needs more, and the parser recurses once for each bracket.
_MOST_TOKENS = 100


class Operation(NamedTuple):
    """One arithmetic step of an expression, with its two operands."""

    sign: str
    left: "Expression"
    right: "Expression"


Expression: TypeAlias = Fraction | str | Operation
"""A number, a letter, or two expressions and the sign between them."""


def parse_expression(text: str) -> Expression:
    """Raises `ValueError` with what is wrong."""
    tokens = _TOKEN.findall(text)[::-1]
    if len(tokens) > _MOST_TOKENS:
        raise ValueError("is too long")
    expression = _chain(tokens, 0)
    if tokens:
        raise ValueError(f"has {tokens[-1]!r} where one of + - * / // is due")
    return expression


def letters_of(expression: Expression) -> list[str]:
    return list(dict.fromkeys(one for one in _parts(expression) if isinstance(one, str)))


def value_of(expression: Expression, size: Callable[[str], int]) -> Fraction:
    """Exact, with `size` for each letter. Raises `ZeroDivisionError`."""
    if isinstance(expression, Operation):
        sign, left, right = expression
        return Fraction(_OPERATORS[sign](value_of(left, size), value_of(right, size)))
    return Fraction(size(expression) if isinstance(expression, str) else expression)


def step_of(expression: Expression, letter: str) -> int:
    """What `letter` must be a multiple of for a whole result, as far as its own factors tell."""
    if not isinstance(expression, Operation) or expression.sign == "//":
        return 1
    if letters_of(expression) != [letter]:
        return lcm(step_of(expression.left, letter), step_of(expression.right, letter))
    try:
        at_zero, at_one = value_of(expression, lambda _: 0), value_of(expression, lambda _: 1)
    except ZeroDivisionError:
        return 1
    return at_one.denominator if at_zero.denominator == 1 else 1


def _parts(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Operation):
        yield from _parts(expression.left)
        yield from _parts(expression.right)
    else:
        yield expression


def _chain(tokens: list[str], level: int) -> Expression:
    if level == len(_SIGNS):
        return _operand(tokens)
    expression = _chain(tokens, level + 1)
    while tokens and tokens[-1] in _SIGNS[level]:
        sign, right = tokens.pop(), _chain(tokens, level + 1)
        if "/" in sign and not letters_of(right) and not value_of(right, len):
            raise ValueError("divides by zero")
        expression = Operation(sign, expression, right)
    return expression


def _operand(tokens: list[str]) -> Expression:
    if not tokens:
        raise ValueError("ends where a number or a letter is due")
    token = tokens.pop()
    if token == "-":
        return Operation("-", Fraction(0), _operand(tokens))
    if token == "(":
        inner = _chain(tokens, 0)
        if not tokens or tokens.pop() != ")":
            raise ValueError("leaves a bracket open")
        return inner
    if re.fullmatch(_NUMBER, token):
        return Fraction(token)
    if re.fullmatch(_LETTER, token):
        return token
    raise ValueError(f"has {token!r} where a number or a letter is due")
