"""A file in KernelBench's form as a maker: `get_inputs()`, with other numbers written in the file.

Only workers import this, as it needs PyTorch.
"""

import ast
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from nd4py.runner.check.making.arguments import parameters_of
from nd4py.runner.check.making.made import GET_INPUTS, Extent, Parameters
from nd4py.runner.targets.user.keeping import keep
from nd4py.runner.targets.user.modules import runnable

_DRAWS = {"rand", "randn", "rand_like", "randn_like"}
# A draw that has only been scaled, moved or converted still has no structure to keep.
_HARMLESS = {"mul", "div", "to", "cpu", "cuda", "float", "double", "half", "bfloat16", "contiguous"}
_WRITTEN = "__nd4py_written__"
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Constant)


@dataclass(frozen=True)
class _Number:
    """A whole number that is written in the file, where a size may stand."""

    value: int
    name: str | None
    """The variable that it is assigned to, if any."""


class Problem:
    """A problem file, whose `get_inputs()` can be run with other sizes."""

    def __init__(self, get_inputs: Callable[[], Any], like: Any) -> None:
        self._get_inputs, self._like = get_inputs, like
        self._globals = getattr(get_inputs, "__globals__", {})
        marker = _Marker()
        module = ast.Module(list(map(marker.visit, _statements(get_inputs))), [])
        file = self._globals.get("__file__", "<problem>")
        self._code = compile(ast.fix_missing_locations(module), file, "exec")
        self._numbers = marker.numbers

    def parameters(self) -> Parameters:
        sizes = {name: self._numbers[index].value for name, index in self._sizes.items()}
        has_dry_run = False
        with suppress(Exception):  # An op whose result depends on the values has no meta kernel.
            has_dry_run = bool(self.dry_run({}))
        return Parameters(sizes, has_dry_run=has_dry_run)

    def inputs(self, answers: Mapping[str, int]) -> Any:
        """Those with a structure, such as probabilities or a triangle, are kept."""
        with _Watcher() as watcher:
            returned = self._function(self._indexed(answers))()
        for value in returned if isinstance(returned, tuple | list) else [returned]:
            if isinstance(value, torch.Tensor) and not watcher.is_plain_draw(value):
                keep(value)
        return returned

    def dry_run(self, answers: Mapping[str, int]) -> Extent:
        """Tries the module at these sizes without data, and raises what it raises."""
        module = self._on_meta
        with torch.device("meta"), torch.no_grad(), _Watcher() as watcher:
            inputs = self._function(self._indexed(answers))()
            module(*inputs)
        return Extent(tuple(one.numel() for one in inputs if torch.is_tensor(one)), watcher.largest)

    @cached_property
    def _on_meta(self) -> Any:
        if isinstance(self._like, torch.nn.Module):
            return copy.deepcopy(self._like).to("meta").eval()
        if not (inspect.isclass(self._like) and issubclass(self._like, torch.nn.Module)):
            return runnable(self._like)
        with torch.device("meta"):
            module: Any = self._like(*self._globals.get("get_init_inputs", list)())
        return module.eval()

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The numbers that shape an input and leave the module alone, each with its index."""
        shapes, built = self._shapes({}), self._built_from({})
        sizes: dict[str, int] = {}
        for index, number in enumerate(self._numbers):
            changed = {index: 2 * number.value}
            if shapes is None:
                is_read = number.name in self._get_inputs.__code__.co_names
                name = number.name if is_read else None
            else:
                axis = self._first_change(shapes, self._shapes(changed))
                name = axis and (number.name or axis)
            if name and self._built_from(changed) == built:
                sizes.setdefault(name, index)
        return sizes

    def _first_change(self, shapes: list[Any], others: list[Any] | None) -> str | None:
        names = [one.name for one in parameters_of(self._like)]
        for position, (old, new) in enumerate(zip(shapes, others or (), strict=False)):
            for axis in range(-len(old), 0) if len(old) == len(new) else ():
                if old[axis] != new[axis]:
                    return f"{names[position] if position < len(names) else position}[{axis}]"
        return None

    def _shapes(self, numbers: Mapping[int, int]) -> list[Any] | None:
        with suppress(Exception), torch.device("meta"):
            return [getattr(one, "shape", ()) for one in self._function(numbers)()]
        return None

    def _built_from(self, numbers: Mapping[int, int]) -> str | None:
        with suppress(Exception), torch.device("meta"):
            return repr(self._namespace(numbers).get("get_init_inputs", list)())
        return None

    def _indexed(self, answers: Mapping[str, int]) -> dict[int, int]:
        return {self._sizes[name]: size for name, size in answers.items()}

    def _function(self, numbers: Mapping[int, int]) -> Any:
        return self._namespace(numbers)[GET_INPUTS] if numbers else self._get_inputs

    def _namespace(self, numbers: Mapping[int, int]) -> dict[str, Any]:
        """The file's variables as they would be with these numbers. Its own stay as they are."""
        written = [numbers.get(index, one.value) for index, one in enumerate(self._numbers)]
        namespace = {**self._globals, _WRITTEN: written}
        exec(self._code, namespace)
        return namespace


def _statements(get_inputs: Callable[[], Any]) -> Iterator[ast.stmt]:
    """The file's plain functions, and its assignments of numbers. They are cheap to run again."""
    try:
        tree = ast.parse(inspect.getsource(inspect.getmodule(get_inputs) or get_inputs))
    except (OSError, TypeError, SyntaxError):
        return
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            yield node
        elif isinstance(node, ast.AnnAssign | ast.Assign) and node.value and _is_cheap(node.value):
            # The sides of `height = width = 64` vary apart.
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if all(isinstance(one, ast.Name) for one in getattr(target, "elts", [target])):
                    yield ast.copy_location(ast.Assign([target], copy.deepcopy(node.value)), node)


def _is_cheap(value: ast.expr) -> bool:
    called = (one.func for one in ast.walk(value) if isinstance(one, ast.Call))
    return all(getattr(one, "id", "") in ("int", "len", "min", "max", "tuple") for one in called)


class _Marker(ast.NodeTransformer):
    """Puts a look-up in the place of each number that may be a size."""

    def __init__(self) -> None:
        self.numbers: list[_Number] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return self.generic_visit(node) if node.name == GET_INPUTS else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self._marked(node.value, node.targets[0])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.func = self.visit(node.func)
        node.args = [self._marked(one, None) for one in node.args]
        for keyword in node.keywords:
            if keyword.arg == "size":
                keyword.value = self._marked(keyword.value, None)
        return node

    def _marked(self, node: ast.expr, target: ast.expr | None) -> ast.expr:
        if isinstance(node, ast.Tuple | ast.List):
            targets = getattr(target, "elts", [])
            targets = targets if len(targets) == len(node.elts) else [None] * len(node.elts)
            node.elts = list(map(self._marked, node.elts, targets))
            return node
        if all(isinstance(one, _ARITHMETIC) for one in ast.walk(node)):
            value = eval(compile(ast.Expression(node), "<size>", "eval"))  # The import has done so.
            # A 1 is there to be broadcast, or is an axis.
            if type(value) is int and (value > 1 or (value == 1 and isinstance(target, ast.Name))):
                self.numbers.append(_Number(value, getattr(target, "id", None)))
                index = ast.Constant(len(self.numbers) - 1)
                look_up = ast.Subscript(ast.Name(_WRITTEN, ast.Load()), index, ast.Load())
                return ast.copy_location(look_up, node)
        return self.visit(node)


class _Watcher(TorchFunctionMode):
    """Sees which tensors are plain random draws, and how large the largest result is."""

    def __init__(self) -> None:
        super().__init__()
        self.largest = 0
        self._draws: list[torch.Tensor] = []

    def is_plain_draw(self, tensor: Any) -> bool:
        return any(tensor is one for one in self._draws) and not tensor._version

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
            name = getattr(func, "__name__", "")
            arrays = [one for one in args if torch.is_tensor(one) and one.ndim]
            is_passed_on = len(arrays) == 1 and self.is_plain_draw(arrays[0])
            if name in _DRAWS or (name in _HARMLESS and is_passed_on):
                self._draws.append(result)
        return result
