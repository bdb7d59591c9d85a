"""The ops that draw random numbers."""

from typing import Any

from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.rules.operands import expanded, typed
from nd4py.runner.record.pytorch.rules.table import Calls, call, rule


def _filling(op: str, out: Operand, **args: Any) -> Calls:
    require(not any(isinstance(one, Operand) for one in args.values()), "has a tensor as parameter")
    return call(op, shape=out.shape, dtype=out.dtype.name, **args)


@rule("native_dropout")
def _dropout(x: Operand, p: float, train: bool | None) -> Calls:
    return call("dropout", x, p=0.0 if train is False else p)


@rule("uniform rand rand_like")
def _uniform(out: Operand, **given: Any) -> Calls:
    return _filling("random_uniform", out, low=given.get("from", 0.0), high=given.get("to", 1.0))


@rule("randn randn_like")
def _standard_normal(out: Operand) -> Calls:
    return _filling("random_normal", out)


@rule("normal")
def _normal(x: Any, out: Operand, std: Any, mean: Any = None) -> Calls:
    """Only the form that works in place has a mean beside its first argument."""
    return _filling("random_normal", out, mean=x if mean is None else mean, std=std)


@rule("exponential")
def _exponential(out: Operand, lambd: float) -> Calls:
    return _filling("random_exponential", out, rate=lambd)


@rule("randint")
def _randint(x: int, out: Operand, high: int | None = None) -> Calls:
    low, high = (0, x) if high is None else (x, high)
    return _filling("randint", out, low=low, high=high)


@rule("randint_like")
def _randint_like(out: Operand, high: Any, low: int = 0) -> Calls:
    return _filling("randint", out, low=low, high=high)


@rule("bernoulli")
def _bernoulli(x: Operand, out: Operand, p: Any = None) -> Calls:
    if p is None or isinstance(p, Operand):
        return call("bernoulli", typed(expanded(x if p is None else p, out.shape), out.dtype))
    return _filling("random_bernoulli", out, p=p)


@rule("multinomial")
def _multinomial(x: Operand, num_samples: int, replacement: bool) -> Calls:
    require(replacement or num_samples == 1, "draws without replacement")
    return call("multinomial", x, num_samples=num_samples)


@rule("poisson")
def _poisson(x: Operand) -> Calls:
    return call("random_poisson", x)


@rule("_standard_gamma")
def _gamma(x: Operand) -> Calls:
    return call("random_gamma", x)
