"""Protobuf message classes, built from descriptors so that the tests need no compiler."""

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)


def message(name, /, **fields):
    """Each field is spelled as in a .proto file: "int32", "optional bool", "repeated .pkg.Type"."""
    built = DescriptorProto(name=name)
    for number, (field_name, spelling) in enumerate(fields.items(), 1):
        label, _, kind = spelling.rpartition(" ")
        field = built.field.add(name=field_name, number=number)
        if label == "map":
            entry = built.nested_type.add()
            entry.CopyFrom(message(f"{field_name.title()}Entry", key="string", value=kind))
            entry.options.map_entry = True
            field.type_name = entry.name
        elif kind.startswith("."):
            field.type_name = kind
        else:
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
        field.label = field.LABEL_REPEATED if label in ("map", "repeated") else field.LABEL_OPTIONAL
        if label == "optional":
            field.proto3_optional, field.oneof_index = True, len(built.oneof_decl)
            built.oneof_decl.add(name=f"_{field_name}")
    return built


def classes(package, *messages, imports=(), enums=()):
    """The classes of a new file's messages. Each package can be defined once."""
    file = FileDescriptorProto(
        name=f"{package}.proto",
        package=package,
        syntax="proto3",
        dependency=imports,
        message_type=messages,
        enum_type=enums,
    )
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return [message_factory.GetMessageClass(added.message_types_by_name[m.name]) for m in messages]
