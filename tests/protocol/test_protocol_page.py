"""docs/protocol.md matches the code in every operation, field, type, default and error."""

import re
from pathlib import Path
from typing import Annotated, get_args, get_origin

import msgspec
import numpy as np
import pytest
from msgspec import inspect

from cimcs_protocol.schema import Record
from cimcs_protocol.wire import codec
from cimcs_protocol.wire.envelope import ERRORS, OPERATIONS, PROTOCOL_VERSION, Reply, Request
from cimcs_protocol.wire.revisions import LATEST_REVISION, get_added_fields
from cimcs_protocol.wire.telemetry import Telemetry

PAGE = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")
PLAIN_NAMES = {
    inspect.IntType: "int",
    inspect.FloatType: "float",
    inspect.BoolType: "bool",
    inspect.StrType: "str",
    inspect.NoneType: "nil",
    inspect.DictType: "map",
    inspect.VarTupleType: "list",
    inspect.AnyType: "any",
}


def read_section(heading):
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", PAGE, re.DOTALL | re.MULTILINE)
    assert section, f"the page has no section {heading}"
    return section[1]


def find_record_types(record_type):
    if isinstance(record_type, type) and issubclass(record_type, Record):
        return {record_type}.union(
            *(find_record_types(field.type) for field in msgspec.structs.fields(record_type))
        )
    return set().union(*map(find_record_types, get_args(record_type)))


def format_type(info, annotation):
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    match info:
        case inspect.UnionType():
            (inner, *_) = get_args(annotation)
            return "|".join(format_type(member, inner) for member in info.types)
        case inspect.StructType():
            return info.cls.__name__
        case inspect.LiteralType():
            return "|".join(msgspec.json.encode(value).decode() for value in info.values)
        case inspect.CustomType():
            (scalar,) = get_args(get_args(annotation)[1])
            return "int[]" if scalar is np.signedinteger else f"{np.dtype(scalar)}[]"
    return PLAIN_NAMES[type(info)]


def generate_rows(record_type):
    infos = inspect.type_info(record_type).fields
    for field, info in zip(msgspec.structs.fields(record_type), infos, strict=True):
        type_text = format_type(info.type, field.type)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if default is None:
            type_text = type_text.removesuffix("|nil") + "?"
        elif not field.required:
            type_text += "=" + msgspec.json.encode(default).decode()
        added = get_added_fields(record_type).get(field.name)
        yield [field.name + ("*" * (added.revision - 1) if added else ""), type_text]


ROOTS = [
    Request,
    Reply,
    Telemetry,
    *(record_type for op in OPERATIONS.values() for record_type in op[:2]),
]
RECORDS = sorted(
    set().union(*map(find_record_types, ROOTS)), key=lambda record_type: record_type.__name__
)


@pytest.mark.parametrize("record_type", RECORDS, ids=lambda record_type: record_type.__name__)
def test_page_for_each_record_lists_its_fields(record_type):
    (lines,) = re.findall(rf"^{record_type.__name__}\n((?:  .*\n)+)", PAGE, re.MULTILINE)
    assert [line.split()[:2] for line in lines.splitlines()] == list(generate_rows(record_type))


@pytest.mark.parametrize(("heading", "is_command"), [("Operations", False), ("Commands", True)])
def test_page_operations_match_the_code(heading, is_command):
    assert re.findall(r"^(\w+)\((\w*)\)(?:: (\w+))?", read_section(heading), re.MULTILINE) == [
        (name, *(record_type.__name__ if record_type else "" for record_type in op[:2]))
        for name, op in OPERATIONS.items()
        if op.is_command == is_command
    ]


def test_page_errors_table_matches_the_code():
    assert dict(re.findall(r"^\| `(\w+)` \| (\w+)", read_section("Errors"), re.MULTILINE)) == {
        code: error_type.__name__ for code, error_type in ERRORS.items()
    }


def test_page_version_dtypes_and_bounds_match_the_code():
    assert f"This is version {PROTOCOL_VERSION} " in PAGE
    assert f"the latest is {LATEST_REVISION}." in PAGE
    assert all(f"`{name}`" in PAGE for name in codec.DTYPES)
    assert (
        f"at most {codec.MAX_REQUEST_BYTES:,} bytes, a reply {codec.MAX_REPLY_BYTES:,}, "
        f"and a list or map {codec.MAX_ITEMS} items"
    ) in read_section("Bounds")
