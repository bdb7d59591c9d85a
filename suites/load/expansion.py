"""From one entry of `cases` to its cases: defaults, then `when`, then the matrix's values."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from nd4py.suites.limits import Limits
from nd4py.suites.load.layering import hand_down, layer
from nd4py.suites.load.matrix import Clause, Matrix, Point
from nd4py.suites.load.reader import Reader, unknown_key
from nd4py.suites.model.case import Case
from nd4py.suites.model.keys import keys_of
from nd4py.suites.syntax.nodes import Fault, Invalid, Mapping, Node, Scalar, Sequence, fault_at
from nd4py.suites.validate import rules
from nd4py.suites.validate.completion import complete
from nd4py.suites.validate.lint import lint
from nd4py.suites.validate.sizes import size_problems

# The points of a faulty matrix mostly repeat one another's faults.
_FAULTY_POINTS_READ = 50
_AXES_THAT_SET_A_KEY = ("dtype", "op", "kernel", "seed", "threads")
_EXPANDING_KEYS = ("matrix", "when")


class Entry:
    """One entry of `cases`. What is wrong with it gathers in `faults`."""

    def __init__(self, own: Mapping, defaults: Mapping, reader: Reader, limits: Limits) -> None:
        self.faults: list[Fault] = []
        self._reader = reader
        self._limits = limits
        self._own, self._defaults = own, defaults
        self._has_unknown_keys = self._is_too_large = False
        self._layered: dict[tuple[int, ...], Mapping] = {}
        merged = layer(own, defaults, rules.EXCLUDES)
        self._matrix = self._read_matrix(merged.entries.get("matrix"))
        self._clauses = self._read_clauses(merged.entries.get("when"))
        self._keys = self._with_implied_keys(self._known(merged.without(*_EXPANDING_KEYS)))
        self._named_targets = {name for when in self._clauses for name in when.targets or ()}
        self._idle_axes = self._unmentioned_axes(self._keys, matched=True)
        if "name" not in merged.entries:
            self.faults.append(Fault(own.line, "name", "is missing; every case needs one"))

    def cases(self, target: str, **place: Any) -> list[Case]:
        """Expands it for `target`. The clauses for other targets are validated too."""
        named = self._named_targets
        for other in sorted((named | {""}) - {target}) if named else ():
            self._expand(other, place)
        cases = self._expand(target, place)
        if cases and (found := tuple(lint(cases[0], self._idle_axes, sorted(named - {target})))):
            return [replace(case, warnings=found) for case in cases]
        return cases

    def is_too_large(self, target: str) -> bool:
        """Whether one of a few likely points is past the limit of bytes. `faults` then says so."""
        for point in self._matrix.extremes() if self._matrix else ():
            if not self.faults:
                self._build(self._keys_under(self._chosen(point, target)), point, {})
        return self._is_too_large

    def _chosen(self, point: Point, target: str) -> tuple[int, ...]:
        return tuple(i for i, when in enumerate(self._clauses) if when.matches(point, target))

    def _expand(self, target: str, place: dict[str, Any]) -> list[Case]:
        if self._matrix is None:
            self.faults += fixed_key_faults(self._keys, self._reader)
            return []
        cases: list[Case] = []
        built: dict[tuple[Any, ...], Case] = {}
        faulty = 0
        for point in self._matrix.points():
            chosen = self._chosen(point, target)
            keys = self._keys_under(chosen)
            # Points that differ only on axes which nothing mentions are read once.
            kind = (chosen, *(point.get(axis) for axis in keys.variables))
            params = self._matrix.params(point)
            if kind in built:
                cases.append(replace(built[kind], params=params))
            elif case := self._build(keys, point, place | {"params": params}):
                cases.append(built.setdefault(kind, case))
            elif (faulty := faulty + 1) == _FAULTY_POINTS_READ:
                break
        return [] if faulty else self._link_agreements(cases)

    def _build(self, keys: Mapping, point: Point, place: dict[str, Any]) -> Case | None:
        entries, faults = {}, []
        for key, value in keys.entries.items():
            try:
                entries[key] = value if key == "name" else self._substituted(value, point)
            except Invalid as error:
                faults += error.under(key)
        handed = self._take_defaults_of_steps(keys, entries)
        node = Mapping(entries, keys.key_lines, keys.line)
        fields, more = self._reader.read_fields(Case, node)
        faults += more
        unread = {key.replace("-", "_") for key in keys.entries.keys() - handed} - fields.keys()
        given: dict[str, Any] = {"name": "", **fields, **place}
        case = complete(Case(**given), "dtype" in fields)
        is_whole = not faults and not self._has_unknown_keys
        problems = list(rules.problems(case, unread, is_whole, self._wrote_raises_and_expect))
        if not faults and not problems:
            problems = list(size_problems(case, self._limits))
            self._is_too_large |= bool(problems)
        faults += [fault_at(node, path, message) for path, message in problems]
        self.faults += faults
        return None if faults else case

    def _substituted(self, node: Node, point: Point) -> Node:
        """`node` with the point's values put in. The limit on aliases holds for variables too."""
        assert self._matrix is not None
        whole = self._matrix.substitute(node, point)
        if (added := whole.size - node.size) > self._limits.alias_nodes:
            what = f"variables expand to {added:,} nodes"
            raise Invalid.at(node, self._limits.refusal("alias_nodes", what))
        return whole

    def _take_defaults_of_steps(self, keys: Mapping, entries: dict[str, Node]) -> list[str]:
        """Moves the defaults that describe a call from the case's `entries` into its steps."""
        if "steps" not in entries or entries["steps"].is_null:
            return []
        names = [
            key
            for key in rules.HANDED_TO_STEPS
            if key in entries and keys.entries[key] is self._defaults.entries.get(key)
        ]
        if handed := {key: entries.pop(key) for key in names}:
            entries["steps"] = hand_down(entries["steps"], Mapping(handed, keys.key_lines, 0))
        return names

    @property
    def _wrote_raises_and_expect(self) -> bool:
        raises = self._own.entries.get("raises")
        return raises is not None and not raises.variables and "expect" in self._own.entries

    def _keys_under(self, chosen: tuple[int, ...]) -> Mapping:
        if chosen not in self._layered:
            keys = self._keys
            for position in chosen:
                keys = layer(self._clauses[position].keys, keys, rules.REPLACES)
            self._layered[chosen] = Mapping(keys.entries, keys.key_lines, self._keys.line)
        return self._layered[chosen]

    def _read_matrix(self, node: Node | None) -> Matrix | None:
        try:
            return Matrix(node)
        except Invalid as error:
            self.faults += error.under("matrix")
            return None

    def _read_clauses(self, node: Node | None) -> list[Clause]:
        if node is None or node.is_null or self._matrix is None:
            return []
        clauses = []
        for position, item in enumerate(node.items if isinstance(node, Sequence) else [node]):
            try:
                clause = self._matrix.read_clause(item)
                for key in {"name", *_EXPANDING_KEYS} & clause.keys.entries.keys():
                    raise Invalid.at(clause.keys.entries[key], "cannot depend on the point", key)
                clauses.append(clause._replace(keys=self._known(clause.keys)))
                # A clause that a later one always overrides must still be well formed.
                self.faults += fixed_key_faults(clauses[-1].keys, self._reader)
            except Invalid as error:
                self.faults += Invalid(error.under(position)).under("when")
        return clauses

    def _known(self, node: Mapping) -> Mapping:
        unknown = [key for key in node.entries if key.replace("-", "_") not in keys_of(Case)]
        self.faults += [unknown_key(node, key, case_keys()) for key in unknown]
        self._has_unknown_keys |= bool(unknown)
        return node.without(*unknown)

    def _with_implied_keys(self, keys: Mapping) -> Mapping:
        """`keys`, plus one for each unused axis that is named after a key, such as `dtype`."""
        implied: dict[str, Node] = {
            axis: Scalar(f"${axis}", keys.line)
            for axis in self._unmentioned_axes(keys)
            if axis in _AXES_THAT_SET_A_KEY and axis not in self._own.entries
            if axis not in self._keys_set_by_clauses
        }
        return Mapping(implied, {}, keys.line).over(keys) if implied else keys

    @property
    def _keys_set_by_clauses(self) -> set[str]:
        """The keys that a `when` clause both matches and sets. Such an axis is only a label."""
        return {key for when in self._clauses for key in when.keys.entries if key in when.positions}

    def _unmentioned_axes(self, keys: Mapping, matched: bool = False) -> list[str]:
        """The axes that no `$variable` uses. With `matched`, no clause may match on them either."""
        used = keys.variables.union(*(when.keys.variables for when in self._clauses))
        used = used.union(*(when.positions for when in self._clauses if matched))
        return [axis for axis in self._matrix.axes if axis not in used] if self._matrix else []

    def _link_agreements(self, cases: list[Case]) -> list[Case]:
        """Gives each agreement the case that it compares with."""
        axes = {axis for case in cases for wanted in case.agree for axis in wanted.across}
        if not axes or self._matrix is None:
            return cases
        if lone := [axis for axis in axes if len(self._matrix.axes.get(axis, ())) < 2]:
            message = f"{min(lone)!r} must be an axis of the matrix with two values or more"
            self.faults.append(fault_at(self._keys, ("agree", "across"), message))
            return []
        points = list(self._matrix.points())
        alone = [replace(case, agree=()) for case in cases]
        by_point = {tuple(point.values()): case for point, case in zip(points, alone, strict=True)}

        def first_along(point: Point, across: Iterable[str]) -> Case:
            return by_point[tuple((point | dict.fromkeys(across, 0)).values())]

        linked = []
        for point, case, itself in zip(points, cases, alone, strict=True):
            baselines = [first_along(point, wanted.across) for wanted in case.agree]
            agree = tuple(
                replace(wanted, baseline=None if baseline is itself else baseline)
                for wanted, baseline in zip(case.agree, baselines, strict=True)
            )
            linked.append(replace(case, agree=agree, group=first_along(point, axes).id))
        return linked


def case_keys() -> list[str]:
    return [*keys_of(Case), *_EXPANDING_KEYS]


def fixed_key_faults(node: Mapping, reader: Reader) -> list[Fault]:
    """The faults of those case keys that are the same at every point."""
    varying = [key for key, value in node.entries.items() if value.variables]
    unknown = [key for key in node.entries if key.replace("-", "_") not in case_keys()]
    _, faults = reader.read_fields(Case, node.without(*varying, *unknown, *_EXPANDING_KEYS))
    return faults + [unknown_key(node, key, case_keys()) for key in unknown]
