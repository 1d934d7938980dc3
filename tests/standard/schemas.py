"""Prints the schemas of the installed onnx as JSON, for the C++ tests. libonnx lags behind it."""

import json

import onnx


def default_of(attribute):
    if not attribute.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(attribute.default_value)
    return value.decode() if isinstance(value, bytes) else value


def described(schema):
    defaults = {name: default_of(each) for name, each in schema.attributes.items()}
    return {
        "op": f"{schema.domain}.{schema.name}".lstrip("."),
        "opset": schema.since_version,
        "defaults": {k: v for k, v in defaults.items() if isinstance(v, int | float | str)},
        "inputs": [{"group": each.type_str, "types": sorted(each.types)} for each in schema.inputs],
    }


if __name__ == "__main__":
    print(json.dumps([described(each) for each in onnx.defs.get_all_schemas_with_history()]))
