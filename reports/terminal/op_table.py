"""The table that ends a check of many ops: a row for each op, and a column for each dtype."""

import re
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nd4py.reports.terminal.style import mark, plain, show_hanging
from nd4py.runner.results import Result

_MEANINGS = {
    "passed": "passed",
    "failed": "failed",
    "xfailed": "known findings only",
    "error": "error or inconclusive",
    "skipped": "skipped",
}
_KINDS = ("float", "bfloat", "int", "uint", "bool")
_SHORT = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u"}


def show_op_table(results: Sequence[Result], console: Console) -> None:
    """Plain aligned lines, since laying out hundreds of table rows is slow."""
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        dtype = str(result.params.get("dtype", ""))
        rows.setdefault(result.op or result.name, {})[dtype] = result.status
    columns = sorted({dtype for row in rows.values() for dtype in row}, key=_place)
    heads = [
        re.sub(r"^[a-z]+(?=\d)", lambda kind: _SHORT.get(kind[0], kind[0]), one) for one in columns
    ]
    width = max(map(len, rows))
    lines = [plain("  " + " ".join([f"{'op':{width}}", *(f"{one:>3}" for one in heads)]), "dim")]
    for name, row in rows.items():
        line = plain(f"  {name:{width}}")
        for dtype, head in zip(columns, heads, strict=True):
            line.append(" " * max(len(head), 3))
            line.append_text(mark(row[dtype], console) if dtype in row else Text(" "))
        line.rstrip()
        lines.append(line)
    console.print()
    console.print(Text("\n").join(lines), soft_wrap=True)
    seen = {result.status for result in results}
    legend = [mark(one, console) + f" {words}" for one, words in _MEANINGS.items() if one in seen]
    if any(len(row) < len(columns) for row in rows.values()):
        legend.append(Text("blank: not checked"))
    console.print()
    show_hanging(console, Text("  "), Text(", ").join(legend))


def _place(dtype: str) -> tuple[int, int, str]:
    """Floats from the widest, and then integers from the narrowest."""
    kind, bits = re.findall(r"^([a-z]*)(\d*)", dtype)[0]
    order = _KINDS.index(kind) if kind in _KINDS else len(_KINDS)
    return order, int(bits or 0) * (-1 if kind == "float" else 1), dtype
