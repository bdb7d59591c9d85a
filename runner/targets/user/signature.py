"""Works out what each parameter of a user's function is to be given."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

from nd4py.core.declare import Op
from nd4py.runner.errors import CaseError

# What other libraries call the ops' arguments. It is used for advice, and never to fill one.
_ALSO_KNOWN_AS = {"dim": "axis", "dims": "axis", "axes": "axis", "k": "kernel"}
_OUTPUT_NAMES = ("y", "z", "c", "o", "res", "result", "output", "dst", "dest")
_ANY_INPUTS = [Parameter("inputs", Parameter.VAR_POSITIONAL)]


class Signature:
    """The parameters of a user's function, each matched to an input, an argument or `out`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        op: Op | None,
        bind: Mapping[str, str],
        args: Collection[str] = (),
    ) -> None:
        """`args` names the arguments that there are, where there is no op to declare them."""
        self._name, self._op = name, op
        self._known = list(op.args if op else args)
        self._parameters = parameters = _parameters(function)
        named = [entry for entry in parameters if entry.kind not in _VARIADIC]
        self.takes_any_keyword = any(entry.kind == entry.VAR_KEYWORD for entry in parameters)
        self._takes_rest = any(entry.kind == entry.VAR_POSITIONAL for entry in parameters)
        self.has_out = any(entry.name == "out" for entry in named)
        self._bound_inputs = {
            bind[entry.name]: entry for entry in named if op and bind.get(entry.name) in op.inputs
        }
        self.arguments = {
            entry.name: bind.get(entry.name, entry.name)
            for entry in named
            if (entry.name in bind or entry.name in self._known)
            and entry not in self._bound_inputs.values()
        }
        """For each parameter that gets one of the op's arguments, which one."""
        self._spare = [
            entry for entry in named if entry.name != "out" and entry.name not in self.arguments
        ]
        self._arities = [entry.arity for entry in op.inputs.values()] if op else []
        self.slots = self._find_slots()
        """For each position among the inputs that has a parameter, that parameter."""
        used = [*self.arguments, *(entry.name for entry in self.slots.values())]
        self.unused_binds = [key for key in bind if key not in used]

    @property
    def inputs(self) -> dict[str, str]:
        """For each parameter that gets one of the op's inputs, which one."""
        if self._op is None or "many" in self._arities:
            return {}
        names = list(self._op.inputs)
        return {entry.name: names[position] for position, entry in sorted(self.slots.items())}

    @property
    def defaults(self) -> dict[str, Any]:
        return {one.name: one.default for one in self._parameters if one.default is not one.empty}

    def takes_input(self, position: int) -> bool:
        return position in self.slots or self._takes_rest

    def withholds(self, argument: str) -> bool:
        gets_all = self._op is None and self.takes_any_keyword
        return not gets_all and argument not in self.arguments.values()

    def arrange(
        self, inputs: Sequence[Any], out: Any, args: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a call, by position wherever that is allowed."""
        inputs = self._with_gaps(inputs)
        filled = self._fill(inputs, out, args)
        rest = list(inputs[len(self.slots) :]) if self._takes_rest else []
        while rest and rest[-1] is None:
            rest.pop()
        leading = [entry for entry in self._parameters if entry.kind in _POSITIONAL]
        while leading and leading[-1].name not in filled and not rest:
            leading.pop()
        positional = [filled.pop(entry.name, entry.default) for entry in leading]
        return positional + rest, filled

    def bound(
        self, function: Callable[..., Any], inputs: Sequence[Any], out: Any, args: Mapping[str, Any]
    ) -> Callable[[], Any]:
        """The bare call. Without an op to declare them, `**keywords` gets all other arguments."""
        positional, keywords = self.arrange(inputs, out, args)
        if self._op is None and self.takes_any_keyword:
            keywords |= {key: args[key] for key in args if key not in self.arguments.values()}
        return partial(function, *positional, **keywords)

    def warnings(self, inputs: Sequence[Any]) -> list[str]:
        """Warnings about a call on these inputs. Raises `CaseError` if it cannot be made."""
        inputs = self._with_gaps(inputs)
        found = [f"`bind` names {key!r}, which {self._name} lacks" for key in self.unused_binds]
        for position, array in enumerate(inputs):
            if array is not None and not self.takes_input(position):
                problem = f"{self._name} has no parameter for input {position}"
                if self._arities[position : position + 1] != ["optional"]:
                    raise CaseError(problem)
                found.append(problem)
        used = {
            entry.name
            for position, entry in self.slots.items()
            if position < len(inputs) or self._arities[position : position + 1] == ["optional"]
        }
        unfilled = [entry for entry in self._spare if entry.name not in used]
        if required := [entry.name for entry in unfilled if entry.default is entry.empty]:
            raise CaseError(self._unfilled(required))
        return [*found, self._unfilled([entry.name for entry in unfilled])] if unfilled else found

    def _unfilled(self, names: list[str]) -> str:
        listed = ", ".join(map(repr, names))
        problem = (
            f"nothing fills the parameter{'s' if len(names) > 1 else ''} {listed} of {self._name}"
        )
        for name in names:
            if meant := self._likely_argument(name):
                problem += f"; if {name} is the op's {meant}, bind {name}={meant}"
            elif name.lower() in _OUTPUT_NAMES and not self.has_out:
                problem += f"; if {name} is the buffer to write, call it `out`"
        # As in `gather(x, dim, index)`, where `dim` has taken the place of an input.
        for name in (entry.name for entry in self.slots.values()):
            if name in _ALSO_KNOWN_AS and name not in self.inputs.values():
                meant = self._likely_argument(name)
                if meant:
                    problem += f"; if {name} is the op's {meant}, bind {name}={meant}"
        return problem

    def _with_gaps(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """`None` for each optional input that is left out before a backward op's `grad`."""
        missing = len(self._arities) - len(inputs)
        if "optional" in self._arities[:-1] and self._arities[-1] == "one" and missing > 0:
            return [*inputs[:-1], *[None] * missing, *inputs[-1:]]
        return inputs

    def _fill(self, inputs: Sequence[Any], out: Any, args: Mapping[str, Any]) -> dict[str, Any]:
        filled = {"out": out} if self.has_out and out is not None else {}
        filled.update({key: args[name] for key, name in self.arguments.items() if name in args})
        # Libraries write "no window" in several ways, and a kernel's default shows its own.
        for key, own in self.defaults.items():
            declared = self._op.args.get(self.arguments.get(key, "")) if self._op else None
            if declared and declared.is_off(own) and filled.get(key) == declared.default:
                filled[key] = own
        for position, entry in self.slots.items():
            given = inputs[position] if position < len(inputs) else None
            if given is not None or entry.default is entry.empty:
                filled[entry.name] = given
        for entry in self._parameters:
            is_required = entry.kind not in _VARIADIC and entry.default is entry.empty
            if is_required and entry.name not in filled:
                raise CaseError(self._unfilled([entry.name]))
        return filled

    def _find_slots(self) -> dict[int, Parameter]:
        positional = [entry for entry in self._spare if entry.kind in _POSITIONAL]
        if self._op is None or "many" in self._arities:
            return dict(enumerate(positional))
        names = list(self._op.inputs)
        slots = {names.index(name): entry for name, entry in self._bound_inputs.items()}
        for position, (name, arity) in enumerate(zip(names, self._arities, strict=True)):
            if position in slots:
                continue
            free = [entry for entry in self._spare if entry not in slots.values()]
            fitting = [entry for entry in free if entry in positional]
            if arity == "optional":
                later = [at for at in range(position, len(names)) if at not in slots]
                needed_later = sum(self._arities[at] == "one" for at in later)
                fitting = fitting[: max(len(fitting) - needed_later, 0)]
                fitting = [entry for entry in fitting if self._could_be_array(entry, names)]
                fitting = [entry for entry in free if entry.name == name] or fitting
            fitting = fitting or [entry for entry in free if entry.name == name]
            if fitting:
                slots[position] = fitting[0]
        return slots

    def _could_be_array(self, entry: Parameter, taken: Collection[str]) -> bool:
        """Whether a parameter may take an input, as `eps` in `norm(x, gain, eps=1e-5)` may not."""
        has_no_value = entry.default is None or entry.default is entry.empty
        return has_no_value and entry.name not in taken and not self._likely_argument(entry.name)

    def _likely_argument(self, parameter: str) -> str | None:
        word = _ALSO_KNOWN_AS.get(parameter, parameter)
        for name in self._known:
            is_alike = name in word or (len(word) > 2 and name.startswith(word))
            if is_alike and name not in self.arguments.values():
                return name
        return None


_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled functions often have no signature to read
        return _ANY_INPUTS
