"""The JSON Schema of the report, made from the records that are written."""

from typing import Any

import msgspec

from nd4py.runner import results
from nd4py.suites.model.descriptions import field_descriptions

_NUMBER = {
    "description": "JSON has no non-finite numbers, so those are written as strings.",
    "anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}],
}


def report_schema() -> dict[str, Any]:
    """The report's schema. It allows unknown fields, since later releases may add some."""
    definitions = _with_non_finite(msgspec.json.schema(results.Report)["$defs"])
    for name, definition in definitions.items():
        for field, text in field_descriptions(getattr(results, name)).items():
            definition["properties"][field]["description"] = text
    report = definitions.pop("Report")
    report["properties"]["format"]["const"] = results.FORMAT
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **report,
        "title": "nd4py report",
        "description": "What `nd4py run`, `check` or `bench` found, as written by --json.",
        "$defs": definitions | {"Number": _NUMBER},
    }


def _with_non_finite(schema: Any) -> Any:
    if isinstance(schema, list):
        # Releases of msgspec differ on where in a union they put null.
        return sorted(map(_with_non_finite, schema), key=lambda entry: entry == {"type": "null"})
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "number":
        return {key: schema[key] for key in schema if key != "type"} | {"$ref": "#/$defs/Number"}
    return {key: _with_non_finite(entry) for key, entry in schema.items()}
