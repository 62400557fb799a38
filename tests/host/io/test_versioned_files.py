import tracemalloc

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from cimcs.io.calibration import load_calibration
from cimcs.io.run_record import load_record
from cimcs.serving.keyring import read_keyring
from cimcs.studies.study import load_study
from cimcs_emulator.profile import load_profile
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.versioned_files import FileFormat, parse_json, parse_toml, read_fields

TOML_LOADERS = {"profile": load_profile, "study": load_study}
JSON_LOADERS = {
    "run record": load_record,
    "key file": read_keyring,
    "calibration file": lambda path: load_calibration(path, ControllerSpec()),
}
LOADERS = TOML_LOADERS | JSON_LOADERS
BAD_TOML = {
    "long key": ("x = 1\n" + "a." * 30_000 + "a = 1", "line 2 has a key of more than 4 dotted"),
    "long quoted key": ("\"a\" . 'b' ." * 15_000 + "a = 1", "more than 4 dotted parts"),
    "long table name": ("[" + "1." * 30_000 + "a]", "more than 4 dotted parts"),
    "many keys": ("".join(f"k{n}{'.a' * 900} = 1\n" for n in range(500)), "more than 4 dotted"),
    "many tables": ("".join(f"[{n}.a.a.a]\n" for n in range(30_000)), "more than 100000 tables"),
    "decimal integer": ("seed = " + "9" * 5000, "line 1 has a number or key of more than 100"),
    "hexadecimal integer": ('x = """\n"""\nseed = 0x' + "f" * 5000, "line 3 has a number"),
    "grouped integer": ("seed = " + "9_" * 5000 + "9", "more than 100 characters"),
    "deep array": ("a = " + "[" * 100_000, "more than 32 levels"),
    "deep table": ("a = " + "{a.a.a.a = " * 10 + "1" + "}" * 10, "more than 32 levels"),
    "unterminated string": ('a = "' + '\\"' * 50_000, "not valid TOML"),
    "later version": ("version = 2\nnovelty = 1", "format version 2, .* upgrade cimcs"),
    "only a comment": ("# a", "it is empty"),
}
BAD_JSON = {
    "very deep array": ('{"a":' + "[" * 100_000, "more than 32 levels"),
    "deep array": ('{"a":' + "[" * 32 + "]" * 32 + "}", "more than 32 levels"),
    "long integer": ('{"version":' + "9" * 5000 + "}", "out of range"),
    "later version": ('{"novelty": 1, "version": 9}', "format version 9, .* upgrade cimcs"),
    "array": ("[1]", "not an object"),
    "truncated": ('{"version": 1', "not valid JSON"),
}


def assert_rejected(name, path, expected_message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_message) as error_info:
            LOADERS[name](path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert str(error_info.value).startswith(f"{name} {path}: ")
    assert len(str(error_info.value)) < len(str(path)) + 150
    return peak_bytes


@pytest.mark.parametrize("name", TOML_LOADERS)
@pytest.mark.parametrize("case", BAD_TOML)
def test_toml_loader_bad_file_is_rejected_in_little_memory(tmp_path, name, case):
    text, expected_message = BAD_TOML[case]
    (path := tmp_path / "a.toml").write_text(text)
    assert assert_rejected(name, path, expected_message) < 30e6


@pytest.mark.parametrize("name", JSON_LOADERS)
@pytest.mark.parametrize("case", BAD_JSON)
def test_json_loader_bad_file_is_rejected(tmp_path, name, case):
    text, expected_message = BAD_JSON[case]
    (path := tmp_path / "a.json").write_text(text)
    assert_rejected(name, path, expected_message)


@pytest.mark.parametrize("name", LOADERS)
def test_loader_oversized_file_is_rejected_unread(tmp_path, name):
    with (path := tmp_path / "a").open("wb") as file:
        file.truncate(257 << 20)
    assert assert_rejected(name, path, r"larger than the limit of \d+ MiB") < 1e6


@pytest.mark.parametrize("name", LOADERS)
def test_loader_utf16_file_names_the_encoding(tmp_path, name):
    (path := tmp_path / "a").write_text("version = 1", encoding="utf-16")
    assert_rejected(name, path, "not UTF-8")


@pytest.mark.parametrize(
    ("parse", "text"), [(parse_toml, 'a = "µ"\r\n'), (parse_json, '{"a":\r\n"µ"}')]
)
def test_read_fields_bom_and_crlf_are_accepted(tmp_path, parse, text):
    (path := tmp_path / "a").write_bytes(text.encode("utf-8-sig"))
    assert read_fields(path, FileFormat("sample", parse)) == {"a": "µ"}


def test_parse_toml_values_at_the_limits_are_accepted():
    text = f"a.b.c.d = 1.5 # 1.2.3.4.5.6\ne = [{'0.5,' * 100}]\nf = {'9' * 100}"
    expected = {"a": {"b": {"c": {"d": 1.5}}}, "e": [0.5] * 100, "f": 10**100 - 1}
    assert parse_toml(text) == expected


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    quote=st.sampled_from(['"', "'", '"""', "'''"]),
    fragments=st.lists(st.sampled_from(['"', "'", "\\\\", '\\"', "\\\n", "#", "\n", "a.b.c.d.e"])),
)
def test_parse_toml_dots_inside_strings_do_not_count_as_key_parts(quote, fragments):
    text = f"x = {quote}{''.join(fragments)}{quote}\n"
    try:
        expected = tomli.loads(text)
    except tomli.TOMLDecodeError:
        return
    assert parse_toml(text) == expected
    with pytest.raises(InputError, match="dotted parts"):
        parse_toml(text + "a.b.c.d.e = 1")
