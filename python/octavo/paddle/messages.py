"""The few fields of Paddle's protobuf messages that we read. The library skips the rest."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}

# Each field's number and type. A star marks a repeated field.
_FIELDS = {
    "Program": {"blocks": (1, "*Block")},
    "Block": {"variables": (3, "*Variable"), "ops": (4, "*Op")},
    "Variable": {"name": (1, "string"), "type": (2, "Type"), "persistable": (3, "bool")},
    "Type": {"dense": (3, "Dense")},
    "Dense": {"tensor": (1, "Tensor")},
    "Tensor": {"dtype": (1, "int32"), "shape": (2, "*int64")},
    "Op": {"inputs": (1, "*Slot"), "outputs": (2, "*Slot"), "kind": (3, "string"), "attributes": (4, "*Attribute")},
    "Slot": {"name": (1, "string"), "variables": (2, "*string")},
    "Attribute": {
        "name": (1, "string"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "text": (5, "string"),
        "ints": (6, "*int32"),
        "flag": (10, "bool"),
        "long": (13, "int64"),
        "longs": (15, "*int64"),
        "double": (19, "double"),
    },
}


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle", syntax="proto2")
    for message_name, fields in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelling) in fields.items():
            kind = spelling.removeprefix("*")
            label = field_proto.LABEL_OPTIONAL if kind == spelling else field_proto.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in _FIELDS:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def decode(message_name: str, data: bytes) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(message_name)).FromString(data)
