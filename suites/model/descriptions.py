"""The text under a struct's fields, which Python does not keep."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


@cache
def field_descriptions(kind: type) -> dict[str, str]:
    """By field name, those of base classes included."""
    found = {}
    for base in reversed(kind.__mro__):
        for field, after in pairwise(_class_bodies(base.__module__).get(base.__name__, [])):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return found


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    if not module.startswith("nd4py."):
        return {}
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node.body for node in tree.body if isinstance(node, ast.ClassDef)}
