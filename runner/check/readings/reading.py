"""Another way to say what a kernel computes."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict, replace

from nd4py.core.declare import find_op
from nd4py.suites.model.case import Case, label
from nd4py.suites.model.spec import Allow


@dataclass(frozen=True)
class Reading:
    """Another description of a kernel, as the keys of its case that would change."""

    op: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    bind: Mapping[str, str] = field(default_factory=dict)
    precision: str | None = None
    allow: Mapping[str, Any] = field(default_factory=dict)

    @property
    def changes_meaning(self) -> bool:
        """Whether it changes what is computed, and does not just widen the bound."""
        return bool(self.op or self.args or self.bind)

    @property
    def is_other_function(self) -> bool:
        """Whether it must differ on ordinary calls: an op's twin could pass a corner by luck."""
        return bool(self.op or self.bind)

    def extends(self, other: "Reading") -> bool:
        """Whether it is `other` with more arguments."""
        has_its_args = all(item in self.args.items() for item in other.args.items())
        return has_its_args and {**vars(self), "args": None} == {**vars(other), "args": None}

    def applied(self, case: Case, named: Collection[str]) -> Case:
        """The case under this reading. Another op keeps the `named` arguments of the kernel."""
        if self.op:
            case = replace(case, op=self.op, args=passed_args(case, named), outputs=())
        if self.allow:
            case = replace(case, allow=Allow(**asdict(case.allow or Allow()) | dict(self.allow)))
        return replace(
            case,
            args={**(case.args or {}), **self.args},
            bind={**case.bind, **self.bind},
            precision=self.precision or case.precision,
        )

    def as_flags(self) -> str:
        words = ["--op", self.op] if self.op else []
        for name, value in self.args.items():
            words += ["--arg", f"{name}={flag_value(value)}"]
        for parameter, name in self.bind.items():
            words += ["--bind", f"{parameter}={name}"]
        if self.precision:
            words += ["--precision", self.precision]
        for name, value in self.allow.items():
            words += ["--allow", name if value is True else f"{name}={value}"]
        return shlex.join(words)

    def as_keys(self) -> str:
        def written(value: Any) -> str:
            if isinstance(value, Mapping):
                return "{" + ", ".join(f"{key}: {label(one)}" for key, one in value.items()) + "}"
            return str(value)

        keys = {key: value for key, value in vars(self).items() if value}
        return " and ".join(f"`{key}: {written(value)}`" for key, value in keys.items())


def passed_args(case: Case, named: Collection[str]) -> dict[str, Any]:
    """The values that the kernel gets in this call, the op's defaults among them."""
    declared = find_op(case.op).args if case.op else {}
    values = {name: one.default for name, one in declared.items()} | (case.args or {})
    return {name: value for name, value in values.items() if name in named}


def flag_value(value: Any) -> str:
    """A value as `--arg` takes it. Several numbers need no brackets."""
    text = label(value)
    is_plain = isinstance(value, tuple) and len(value) > 1 and text.count("[") == 1
    return text[1:-1] if is_plain else text
