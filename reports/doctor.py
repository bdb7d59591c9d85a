"""The machine and its targets, for the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text


def show_findings(findings: Mapping[str, Any], console: Console) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row(Text("Machine", "bold"))
    for label, value in _machine(findings).items():
        table.add_row(f"  {label}", value)
    installs: dict[str, list[str]] = {}
    for section in ("targets", "peers", "tools"):
        table.add_row()
        table.add_row(Text(section.capitalize(), "bold"))
        for name, state in findings[section].items():
            mark = ("✓", "green") if state["available"] else ("✗", "yellow")
            details, command = _details(name, state)
            table.add_row(Text.assemble(mark, f" {name}"), Text(details))
            if command:
                installs.setdefault(command, []).append(name)
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        console.print(text)
    for command, names in installs.items():  # Outside the table, so that no line break splits one.
        console.print(Text(f"\nTo install {' and '.join(names)}", "bold"))
        console.print(Text(f"  {command}", "cyan"), soft_wrap=True)


def _machine(findings: Mapping[str, Any]) -> dict[str, str]:
    machine, cache = findings["machine"], findings["cache"]
    rows = {"System": machine["system"], "CPU": machine["cpu"]}
    if "problem" in machine:
        rows["Problem"] = machine["problem"]
    else:
        features = " ".join(machine["features"]) or "none of note"
        rows["Features"] = f"{features} ({machine['vector_bits']}-bit vectors)"
        rows["Threads"] = f"{machine['threads']} of {machine['cores']} (ND4PY_THREADS caps them)"
    state = decimal(cache["bytes"]) if cache["writable"] else "NOT WRITABLE"
    rows["Cache"] = f"{cache['folder']} ({state}; ND4PY_CACHE_DIR moves it)"
    rows["Versions"] = ", ".join(f"{name} {one}" for name, one in findings["versions"].items())
    return rows


def _details(name: str, state: Mapping[str, Any]) -> tuple[str, str | None]:
    """What is known of a target or tool, and the command that installs it if it is missing."""
    if state["available"]:
        return ", ".join(_fact(name, *fact) for fact in state["facts"].items()), None
    reason, _, command = state["reason"].rpartition(": ")
    return (reason, command) if " install " in command else (state["reason"], None)


def _fact(name: str, key: str, value: Any) -> str:
    if key in (name, "device", "path"):
        return str(value)
    return decimal(value) if key.endswith("memory") else f"{key.replace('_', ' ')} {value}"
