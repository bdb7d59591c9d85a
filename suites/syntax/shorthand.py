"""The short ways to write things: a list for an array, one item for a list, `2:5` for a slice."""

from math import prod
from typing import Any, Literal, get_args, get_origin

from nd4py.suites.model.arrays import ArraySpec, Expectation, Span
from nd4py.suites.syntax import scalars
from nd4py.suites.syntax.nodes import Fault, Invalid, Mapping, Node, Scalar, Sequence

# Keys that may stand beside the key that they refine, as well as inside it.
BESIDE = {"over": "arange", "step": "random"}


def choose(members: tuple[Any, ...], node: Node) -> Any:
    """The member of a union that `node` is written as."""
    lists = [member for member in members if get_origin(member) is tuple]
    structs = [member for member in members if hasattr(member, "__struct_fields__")]
    if isinstance(node, Sequence):
        return (lists or structs or members)[0]
    if isinstance(node, Mapping):
        return (structs or lists or members)[0]
    assert isinstance(node, Scalar)
    if Span in members and ":" in node.text:
        return Span
    if ArraySpec in members:
        return str if _is_name(node) else ArraySpec
    if get_origin(members[0]) is Literal and structs and scalars.as_number(node) is not None:
        return structs[0]
    return next((member for member in members if member not in (*lists, *structs)), members[0])


def items_of(member: Any, node: Node) -> list[Node]:
    """The items of a list. One item may stand for a list of one."""
    if isinstance(node, Sequence):
        # Under `check`, a list is several expectations only if they are mappings.
        if member is Expectation and (
            node.depth == 1 or not any(isinstance(item, Mapping) for item in node.items)
        ):
            return [node]
        if ArraySpec in get_args(member) or Expectation in get_args(member):
            _refuse_bare_numbers(node)
        return node.items
    if node.is_null or (isinstance(node, Scalar) and member is str and "," in node.text):
        raise scalars.unexpected(node, "a list in square brackets")
    return [node]


def array_mapping(node: Node) -> Mapping:
    """An array as a mapping: a list is its values, and a word is the array that it copies."""
    if isinstance(node, Mapping):
        return node
    if isinstance(node, Sequence):
        return Mapping({"values": node}, {}, node.line)
    assert isinstance(node, Scalar)
    if _is_name(node):
        return Mapping({"copy": node}, {}, node.line)
    if node.is_null:
        raise Invalid.at(node, "expected an array; an empty one is {shape: [0]}")
    fix = f"{{values: {node.text}}} for a scalar, or [[{node.text}]] for an array of one"
    raise Invalid.at(node, f"a bare number is not an array; write {fix}")


def span_mapping(node: Scalar) -> Mapping:
    parts = node.text.split(":")
    if len(parts) > 3:
        raise scalars.unexpected(node, "start:stop or start:stop:step")
    entries: dict[str, Node] = {
        key: Scalar(part.strip(), node.line, computed=node.computed)
        for key, part in zip(("start", "stop", "step"), parts, strict=False)
        if part.strip()
    }
    return Mapping(entries, {}, node.line)


def take_values(node: Mapping, has_shape: bool) -> tuple[Mapping, dict[str, Any], list[Fault]]:
    """Takes `values` out of an array's mapping. Gives the rest, the flat values and any faults."""
    for key, home in BESIDE.items():
        inside = node.entries.get(home)
        if key in node.entries and isinstance(inside, Mapping) and key not in inside.entries:
            moved = Mapping({key: node.entries[key]}, node.key_lines, inside.line).over(inside)
            node = Mapping(node.without(key).entries | {home: moved}, node.key_lines, node.line)
    written = node.entries.get("values")
    if written is None or written.is_null:
        return node, {}, []
    flat: list[Any] = []
    try:
        shape = _flatten(written, flat)
    except Invalid as error:
        return node.without("values"), {}, error.under("values")
    taken = {"values": tuple(flat)} | ({"shape": shape} if has_shape else {})
    return node.without("values"), taken, []


def with_values(fields: dict[str, Any], taken: dict[str, Any], node: Mapping) -> dict[str, Any]:
    """`fields` with the values put back. Nested ones must be nested as the shape says."""
    nesting, stated = taken.get("shape", ()), fields.get("tile") or fields.get("shape")
    if stated is None:
        return fields | taken
    if len(nesting) > 1 and nesting != stated and prod(nesting) == prod(stated) > 0:
        message = f"are nested as {list(nesting)}, but the shape is {list(stated)}; write them flat"
        raise Invalid([Fault(node.line_of("values"), "values", f"{message}, or nest them so")])
    return fields | {key: value for key, value in taken.items() if key != "shape"}


def _flatten(node: Node, flat: list[Any]) -> tuple[int, ...]:
    if not isinstance(node, Sequence):
        flat.append(scalars.read_element(node))
        return ()
    if node.depth == 1:
        flat.extend(map(scalars.read_element, node.items))
        return (len(node.items),)
    shapes = [_flatten(item, flat) for item in node.items]
    for item, shape in zip(node.items, shapes, strict=True):
        if shape != shapes[0]:
            message = (
                f"rows must be alike, but one has shape {list(shapes[0])} and one {list(shape)}"
            )
            raise Invalid.at(item, message)
    return (len(shapes), *shapes[0])


def _is_name(node: Scalar) -> bool:
    is_value = scalars.as_number(node) is not None or node.text.lower() in ("true", "false")
    return not (node.is_null or is_value)


def _refuse_bare_numbers(node: Sequence) -> None:
    texts = [item.text for item in node.items if isinstance(item, Scalar) and not item.is_null]
    if texts and len(texts) == len(node.items) and not any(map(_is_name, node.items)):  # type: ignore[arg-type]
        shown = ", ".join(texts[:6] + (["..."] if len(texts) > 6 else []))
        fix = f"write [[{shown}]] for one array, or {{values: {texts[0]}}} for a scalar"
        raise Invalid.at(node, f"has one entry for each array, not bare numbers; {fix}")
