"""`.json`, which Paddle 3 writes: numbered values, under keys of a letter or two.

An operator is {"#": "dialect.kind", "I": operands, "O": results, "A": attributes}.
A value is {"%": number, "TT": type}, and an attribute {"N": name, "AT": content}.
Types and contents keep their data under "D".
"""

import json
from typing import Any

from octavo.errors import ModelError
from octavo.paddle.program import MALFORMED, Op, Program, Variable

_DTYPES = {"0.t_f32": "float32", "0.t_i32": "int32", "0.t_i64": "int64"}


def parse_json(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"is not a Paddle inference model, or is cut short: bad JSON ({error})") from error
    try:
        program = Program()
        for entry in document["program"]["regions"][0]["blocks"][0]["ops"]:
            _add(program, entry)
    except (RecursionError, *MALFORMED) as error:
        raise ModelError("is JSON, but not a Paddle inference model") from error
    return program


def _content(content: dict[str, Any]) -> Any:
    if "VD" in content:  # JSON has no infinity or NaN, so they are spelled out.
        return float(content["VD"])
    return [_content(item) for item in content["D"]] if content["#"] == "0.a_array" else content.get("D")


def _name(value: dict[str, Any]) -> str:
    return f"%{value['%']:d}" if value["%"] != 0 else ""


def _add(program: Program, entry: dict[str, Any]) -> None:
    if entry["#"] == "p":  # A parameter has a short form, whose fourth attribute is its name.
        program.parameters[str(entry["A"][3])] = _name(entry["O"])
        return
    kind = entry["#"].partition(".")[2].removesuffix("_")  # The underscore marks a variant that works in place.
    attributes = {item["N"]: _content(item["AT"]) for item in entry.get("A", [])}
    inputs, results = [_name(value) for value in entry["I"]], entry["O"]
    output = _name(results[0]) if results else ""
    if results and results[0]["TT"]["#"] == "0.t_dtensor":
        dtype, shape, *_ = results[0]["TT"]["D"]
        program.variables[output] = Variable(_DTYPES.get(dtype["#"], ""), [int(size) for size in shape])
    if kind in {"feed", "data"}:
        program.inputs[str(attributes["name"])] = output
    elif kind == "fetch":
        program.outputs[str(attributes["name"])] = inputs[0]
    else:
        program.ops.append(Op(kind, inputs, output, attributes))
