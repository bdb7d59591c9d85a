"""How a pattern is written.

A pattern is tried on each call of the op that ends it. It follows the inputs back to the steps that
made them, on a trail that collects these pieces, and raises `NoMatch` as soon as one is amiss. It
gives a name, a rule and the rule's arguments, of which the first is `x`. A later pattern may take
that step for a piece in turn.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeAlias

from nd4py.runner.record.pytorch.rules.table import Rule
from nd4py.runner.record.pytorch.steps import Step, Value, each_mapped

CASTS = ("_to_copy",)
RESHAPES = (
    "view",
    "_unsafe_view",
    "_reshape_alias",
    "alias",
    "clone",
    "expand",
    "unsqueeze",
    "squeeze",
)
_COMMUTATIVE = ("add", "mul")


class NoMatch(Exception):
    pass


class Match(NamedTuple):
    name: str
    rule: Rule
    args: dict[str, Any]


class Trail:
    def __init__(self) -> None:
        self.pieces: list[Step] = []

    def step(self, value: Any, *names: str, past: Collection[str] = ()) -> Step:
        """The step that made `value`. It has one of `names`, or comes before some of `past`."""
        passed = []
        while (step := maker_of(value)) and step.name not in names and step.name in past:
            passed.append(step)
            value = step["x"]
        if step is None or step.name not in names or step["alpha"] not in (None, 1):
            raise NoMatch
        self.pieces += [*passed, step]
        return step

    def attempt(self, follow: Callable[..., Any], *args: Any) -> Any:
        """What `follow` gives, or `None`, with no piece added, if it does not match."""
        count = len(self.pieces)
        try:
            return follow(*args)
        except NoMatch:
            del self.pieces[count:]
            return None

    def either_way(self, step: Step, follow: Callable[[Any, Any], Any]) -> Any:
        """`follow` on the operands of a sum or a product, in whichever order matches."""
        found = self.attempt(follow, step["x"], step["other"])
        return follow(step["other"], step["x"]) if found is None else found

    def unwidened(self, value: Value) -> Value:
        """What `value` was before it was cast to a wider float, as kernels do by themselves."""
        while (step := maker_of(value)) and is_widening(step):
            self.pieces.append(step)
            value = step["x"]
        return value

    def require_same(self, first: Any, second: Any) -> None:
        """Also where a formula has worked the same thing out twice."""
        if not isinstance(first, Value) or not isinstance(second, Value):
            require(not isinstance(first, Value) and first == second)
            return
        first, second = self.unwidened(first), self.unwidened(second)
        if not first.is_same(second):
            one, other = maker_of(first), maker_of(second)
            require(one and other and one is not other and one.name == other.name and one.inputs)
            assert one and other
            for name, given in one.args.items():
                self.require_same(given, other[name])
            self.pieces += [one, other]


Pattern: TypeAlias = Callable[[Trail, Step, Any, Any], Match]
"""After the last step it gets that step's first two inputs, in both orders if they commute."""
_PATTERNS: dict[str, list[tuple[Pattern, set[str]]]] = {}


def pattern(names: str, after: str) -> Callable[[Pattern], Pattern]:
    """It is tried on the ops `names`, if one of `after`, or a cast, has made an input."""

    def register(function: Pattern) -> Pattern:
        for name in names.split():
            _PATTERNS.setdefault(name, []).append((function, {*after.split(), *CASTS}))
        return function

    return register


def fused(last: Step) -> tuple[Step, list[Step]]:
    """The step that stands for `last` and some pieces before it, or else `last` and no pieces."""
    if last.name not in _PATTERNS or last["alpha"] not in (None, 1):
        return last, []
    makers = [value.maker.name for value in last.inputs if value.maker]
    for follow, after in _PATTERNS[last.name]:
        if not after.isdisjoint(makers):
            trail, (first, second, *_) = Trail(), (*last.args.values(), None)
            for operands in [(first, second), (second, first)][: 1 + (last.name in _COMMUTATIVE)]:
                if match := trail.attempt(follow, trail, last, *operands):
                    return _step_for(match, last), trail.pieces
    return last, []


def _step_for(match: Match, last: Step) -> Step:
    def own(value: Value) -> Value:
        """The pieces are forgotten sooner, and let go of their values then."""
        step.inputs.append(value.copy())
        return step.inputs[-1]

    step = Step(match.name, match.rule, {}, [])
    step.args = {name: each_mapped(own, Value, given) for name, given in match.args.items()}
    step.outputs, step.place, step.is_fused = last.outputs, last.place, True
    return step


def require(condition: Any) -> None:
    if not condition:
        raise NoMatch


def maker_of(value: Any) -> Step | None:
    step = value.maker if isinstance(value, Value) else None
    return None if step is None or step.is_forgotten else step


def is_widening(step: Step) -> bool:
    if step.name not in CASTS:
        return False
    before, after = step["x"].dtype, step.outputs[0].dtype
    return before.is_floating_point and after.is_floating_point and after.itemsize > before.itemsize


def number(value: Any) -> float:
    """That which a scalar or a tensor without axes holds."""
    if isinstance(value, Value):
        require(not value.shape and value.held is not None)
        value = value.held.item()
    require(isinstance(value, int | float))
    return float(value)


@pattern("_to_copy", after="view _unsafe_view norm attention rope swiglu gelu silu mish hardswish")
def _narrowed(trail: Trail, cast: Step, value: Value, _: Any) -> Match:
    """A kernel that was worked out in float32, and is now back in the dtype of its input."""
    while (step := maker_of(value)) and step.name in ("view", "_unsafe_view"):
        trail.pieces.append(step)
        value = step["x"]
    require(step and step.is_fused and step["x"].dtype == cast.outputs[0].dtype != value.dtype)
    assert step and step.rule
    trail.pieces.append(step)
    return Match(step.name, step.rule, step.args)
