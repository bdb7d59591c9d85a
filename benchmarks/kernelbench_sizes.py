"""Shrinks a KernelBench problem by capping the sizes that its file states."""

import ast
import re
import runpy
from pathlib import Path

import torch

CAPS = (256, 96, 48, 32, 24, 16, 12, 8)
"""The largest that fits is taken, so that sums stay as long as they can."""
FEW = 4
"""The cap for counts of batches, groups, heads and layers. It divides every other cap."""
COUNTS = re.compile(r"batch|groups|head(s|$)|num_layers")
MOST_INPUTS, MOST_OUTPUTS = 70_000, 150_000
MOST_WEIGHTS = 30_000_000
"""Whole networks fix their own widths. This admits a ResNet-18 and not a VGG."""


class _Capped(ast.NodeTransformer):
    def __init__(self, cap: int) -> None:
        self.cap = cap

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(min(node.value, self.cap)) if type(node.value) is int else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return node
        return self.visit(ast.Constant(eval(ast.unparse(node))))


def capped(source: str, cap: int) -> str:
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.Assign):
            names = ast.unparse(node.targets[0]).split(",")
            own = FEW if all(map(COUNTS.search, names)) else cap
            node.value = _Capped(own).visit(node.value)
        elif isinstance(node, ast.FunctionDef) and node.name.startswith("get_"):
            _Capped(cap).visit(node)
    return ast.unparse(tree) + "\n"


def build(path: Path) -> tuple[torch.nn.Module, list]:
    problem = runpy.run_path(str(path))
    torch.manual_seed(0)
    return problem["Model"](*problem["get_init_inputs"]()).eval(), problem["get_inputs"]()


def _elements(values: object) -> int:
    leaves = torch.utils._pytree.tree_leaves(values)
    return sum(leaf.numel() for leaf in leaves if torch.is_tensor(leaf))


def _require_small(path: Path, room: int) -> None:
    problem = runpy.run_path(str(path))
    with torch.device("meta"):
        if _elements(problem["get_inputs"]()) > room * MOST_INPUTS:
            raise MemoryError("its inputs are too large")
        model = problem["Model"](*problem["get_init_inputs"]())
    if _elements(list(model.parameters())) > MOST_WEIGHTS:
        raise MemoryError("its weights are too large")
    model, inputs = build(path)
    with torch.no_grad():
        if _elements(model(*inputs)) > room * MOST_OUTPUTS:
            raise MemoryError("its output is too large")


def shrink(problem: Path, small: Path) -> str | None:
    """Writes the file `small`, or says why no cap gives a problem that runs."""
    source, reasons = problem.read_text(encoding="utf-8"), []
    # The last resorts: a large stride, a size that equals the batch, and a network's own pictures.
    for cap, room in [*((cap, 1) for cap in CAPS), (CAPS[-1], 10), (FEW, 1), (CAPS[0], 10)]:
        small.write_text(capped(source, cap), encoding="utf-8")
        try:
            return _require_small(small, room)
        except Exception as error:
            reasons.append(str(error).partition("\n")[0])
    small.unlink()
    return reasons[-1]
