"""The files that a schema may import without a reference, as with Confluent's registry."""

from importlib import import_module

from google.protobuf.descriptor_pb2 import FileDescriptorProto

_GOOGLE = {
    "protobuf": "any api descriptor duration empty field_mask source_context struct timestamp"
    " type wrappers",
    "type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng"
    " localized_text money month phone_number postal_address quaternion timeofday",
}
_MODULES = {
    f"google/{folder}/{name}.proto": import_module(f"google.{folder}.{name}_pb2")
    for folder, names in _GOOGLE.items()
    for name in names.split()
}
_OPTIONS = {
    "File": "file",
    "Message": "message",
    "Field": "field",
    "Enum": "enum",
    "EnumValue": "enum_value",
}
CONFLUENT_TEXTS = {
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta {
          string doc = 1; map<string, string> params = 2; repeated string tags = 3;
          repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }"""
    + "".join(
        f"extend google.protobuf.{kind}Options {{ Meta {prefix}_meta = 1088; }}"
        for kind, prefix in _OPTIONS.items()
    ),
    "confluent/type/decimal.proto": """
        syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/types/decimal.proto": """
        syntax = "proto3"; import public "confluent/type/decimal.proto";""",
    "confluent/type/variant.proto": """
        syntax = "proto3"; package confluent.type;
        message Variant { bytes metadata = 1; bytes value = 2; }""",
}


def google_file(name: str) -> FileDescriptorProto | None:
    module = _MODULES.get(name)
    return (
        None if module is None else FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    )
