"""The JSON Schema of suite files, made from the structs that the loader reads."""

import inspect
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import Meta

from nd4py.core.arrays import dtypes
from nd4py.core.declare import all_ops
from nd4py.suites.load.loading import FORMAT
from nd4py.suites.model.arrays import ArraySpec, Expectation, Span, Values
from nd4py.suites.model.case import Build, Case
from nd4py.suites.model.descriptions import field_descriptions
from nd4py.suites.model.keys import keys_of
from nd4py.suites.syntax.shorthand import BESIDE

Schema = dict[str, Any]

_VARIABLE: Schema = {"$ref": "#/$defs/Variable"}
_NUMBER: Schema = {"$ref": "#/$defs/Number"}
_VALUES: Schema = {"$ref": "#/$defs/Values"}
_EXPONENT = "[0-9.]+[eE][-+]?[0-9]+"
_NON_FINITE = r"\.?([iI][nN][fF](inity)?|[nN][aA][nN])"
_SHARED: Schema = {
    "Variable": {
        "description": "The value of a matrix axis, as in $side, $size.rows or $k + 4.",
        "type": "string",
        "pattern": r"\$[{A-Za-z_]",
    },
    "Number": {
        "anyOf": [
            {"type": "number"},
            # YAML 1.1 takes 1e-3 for text, and JSON has no other way to write nan.
            {"type": "string", "pattern": f"^[-+]?({_EXPONENT}|{_NON_FINITE})$"},
        ]
    },
    "Values": {
        "anyOf": [_NUMBER, {"type": "boolean"}, _VARIABLE, {"type": "array", "items": _VALUES}]
    },
}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_PLAIN: dict[Any, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: _NUMBER,
    str: {"type": "string"},
}
_MATRIX: Schema = {
    "description": "One case for each combination of these axes. $axis stands for the value.",
    "type": ["object", "null"],
    "additionalProperties": {
        "anyOf": [
            {"type": "array", "minItems": 1},
            {
                "type": "object",
                "properties": {
                    "from": {"type": "integer", "description": "The first value."},
                    "to": {"type": "integer", "description": "The last value."},
                    "step": {"type": "integer", "minimum": 1, "description": "By default, 1."},
                },
                "required": ["from", "to"],
                "additionalProperties": False,
            },
            {
                "type": "object",
                "properties": {
                    "ops": {
                        "type": ["string", "array"],
                        "description": "The names of `all` ops, or of those in these families.",
                    }
                },
                "required": ["ops"],
                "additionalProperties": False,
            },
        ]
    },
}


def suite_schema() -> Schema:
    definitions = dict(_SHARED)
    definitions["DType"] = _words([*dtypes.NAMES])
    # A plugin's op, a synonym or another letter case is as good: the names are for completion.
    definitions["Op"] = {"anyOf": [{"enum": [op.name for op in all_ops()]}, {"type": "string"}]}
    _schema_of(Case, definitions)
    keys = definitions["Case"]["properties"]
    own = {key: {"$ref": f"#/$defs/Case/properties/{key}"} for key in keys if key != "name"}
    keys |= {"matrix": _MATRIX, "when": _when(own)}
    del definitions["Case"]["required"]
    case = {"$ref": "#/$defs/Case"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "nd4py suite",
        "description": "Test cases for tensor kernels.",
        "type": "object",
        "properties": {
            "suite": {"type": "string", "description": "Its name. By default, the file's stem."},
            "defaults": case | {"description": "Any case key, for the cases that lack it."},
            "cases": {
                "description": "The cases. Each needs a name of its own.",
                "type": "array",
                "items": case | {"required": ["name"]},
            },
            "format": {"const": FORMAT, "description": "The version of the format."},
            "$schema": {"type": "string", "description": "Where an editor finds this schema."},
        },
        "patternProperties": {r"^(x-|\.)": {"description": "Your own key, as for anchors."}},
        "required": ["cases"],
        "additionalProperties": False,
        "$defs": definitions,
    }


def _when(case_keys: Schema) -> Schema:
    match = {"type": "object", "description": "Values, or lists of them, for axes or `target`."}
    clause = {
        "type": "object",
        "properties": {"match": match} | case_keys,
        "required": ["match"],
        "additionalProperties": False,
    }
    description = "Other values of any case keys, for the points or targets that match."
    return {"description": description, "anyOf": [{"type": "array", "items": clause}, clause]}


def _schema_of(annotation: Any, definitions: Schema) -> Schema:
    origin, members = get_origin(annotation), get_args(annotation)
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if origin is Annotated:
        return _annotated(members[0], members[1:], definitions)
    if origin is Literal:
        return _words(members)
    if origin in (Union, UnionType):
        return _any_of(_schema_of(member, definitions) for member in members)
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(members[1], definitions)}
    if origin in (tuple, list):
        item = _value(members[0], definitions)
        if ArraySpec in get_args(members[0]) or Expectation in get_args(members[0]):
            # A list here has one entry for each array, so it is never one array's values.
            return _any_of([{"type": "array", "items": item}, item | {"type": "object"}])
        return _any_of([{"type": "array", "items": item}, item])
    return _struct(annotation, definitions)


def _value(annotation: Any, definitions: Schema) -> Schema:
    """The schema of a value of this type, or of a `$variable` in its place."""
    return _any_of([_schema_of(annotation, definitions), _VARIABLE])


def _annotated(base: Any, marks: tuple[Any, ...], definitions: Schema) -> Schema:
    if "dtype" in marks or "op" in marks:
        return {"$ref": "#/$defs/DType" if "dtype" in marks else "#/$defs/Op"}
    schema = dict(_schema_of(base, definitions))
    for meta in (mark for mark in marks if isinstance(mark, Meta)):
        stated = {word: getattr(meta, name) for name, word in _BOUNDS.items()}
        stated |= {"minItems": meta.min_length, "description": meta.description}
        schema |= {word: value for word, value in stated.items() if value is not None}
    return schema


def _struct(kind: type, definitions: Schema) -> Schema:
    if kind.__name__ not in definitions:
        keys, descriptions = keys_of(kind), field_descriptions(kind)
        properties: Schema = {}
        definitions[kind.__name__] = {
            "description": inspect.cleandoc(kind.__doc__ or ""),
            "type": "object",
            "properties": properties,
            "required": [key for key, about in keys.items() if about.required],
            "additionalProperties": False,
        }
        for key, about in keys.items():
            is_values = key == "values" and issubclass(kind, Values)
            schema = _VALUES if is_values else _value(about.annotation, definitions)
            described = {"description": descriptions[key]} if key in descriptions else {}
            properties[key] = schema | described
        for key, home in BESIDE.items() if issubclass(kind, Values) else ():
            properties[key] = {"description": f"The `{key}` of `{home}`, written beside it."}
    forms: list[Schema] = [{"$ref": f"#/$defs/{kind.__name__}"}]
    if issubclass(kind, ArraySpec):
        forms += [{"type": "array", "items": _VALUES}, {"type": "string"}]
    if kind is Build:
        forms.append({"type": "string"})
    if kind is Span:
        forms.append({"type": "string", "pattern": ":"})
    return _any_of(forms)


def _words(words: Iterable[str]) -> Schema:
    """The schema of one of these words, in any letter case."""
    listed = list(words)
    spelt = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in listed)
    return {"anyOf": [{"enum": listed}, {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}]}


def _any_of(schemas: Iterable[Schema]) -> Schema:
    choices: list[Schema] = []
    for schema in schemas:
        for choice in schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]:
            if choice not in choices:
                choices.append(choice)
    return choices[0] if len(choices) == 1 else {"anyOf": choices}
