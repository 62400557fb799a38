import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from cimcs import InputError
from cimcs.io.arrays import read_array, write_array
from cimcs.io.tables.options import TableOptions
from cimcs.io.tables.reader import read_table
from cimcs.io.tables.writer import write_table

VALUES = [[1.5, -2000.25, 3], [4, 5.5, 6], [7, 8, 0.125]]
CLEAN = "a,größe,c\n1.5,-2000.25,3\n4,5.5,6\n7,8,0.125\n"
SEMICOLONS = CLEAN.replace(",", ";")

DIALECTS = {
    "clean": CLEAN.encode(),
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decimal commas": SEMICOLONS.replace(".", ",").encode(),
    "decimal commas among spaces": CLEAN.replace(",", " ").replace(".", ",").encode(),
    "thousands": SEMICOLONS.replace(".", ",").replace("2000", "2.000").encode(),
    "quoted thousands": CLEAN.replace("-2000.25", '"-2,000.25"').encode(),
    "thousands among spaces": CLEAN.replace(",", " ").replace("2000", "2\u00a0000").encode(),
    "minus sign": CLEAN.replace("-", "−").encode(),
    "aligned": CLEAN.replace(",", "   ").encode(),
    "numpy header": ("# " + CLEAN.replace(",", " ")).encode(),
    "title": ("Samples, May\n\nsite 1,,\n,,\n" + CLEAN).encode(),
    "comments": CLEAN.replace("\n4", "\n# second day\n4").encode(),
    "header on two lines": CLEAN.replace("größe", '"\ngröße"').encode(),
    "units": CLEAN.replace("c\n", "c\nm,kg,s\n").encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "pandas index": ",a,größe,c\n0,1.5,-2000.25,3\n1,4,5.5,6\n2,7,8,0.125\n".encode(),
    "R row names": '"a" "größe" "c"\n"1" 1.5 -2000.25 3\n"2" 4 5.5 6\n"3" 7 8 0.125\n'.encode(),
    "remarks": "a,note,größe,c\n1.5,ok,-2000.25,3\n4,,5.5,6\n7,redo,8,0.125".encode(),
}


def read_content(directory, content, **options):
    path = directory / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, TableOptions(**{"indicators": True, "drop_missing": False} | options))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_table_any_dialect_gives_same_values(tmp_path, dialect):
    table = read_content(tmp_path, DIALECTS[dialect])
    assert table.names == ["a", "größe", "c"]
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.5\n2\n", {}, [[1.5], [2]]),
        ("1,2,1\n2,3,−1.5\n3,4,1\n", {}, [[1, 2, 1], [2, 3, -1.5], [3, 4, 1]]),
        ("y\n1,5\n2\n-3,25\n", {}, [[1.5], [2], [-3.25]]),
        ("1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("1,5\n2,25\n", {"decimal": "."}, [[1, 5], [2, 25]]),
        ("u,v\n1,5\n2,25\n", {}, [[1, 5], [2, 25]]),
        ("1,500;2\n3;4\n", {"decimal": "."}, [[1500, 2], [3, 4]]),
        ("850,852,fat\n1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
        ("0,1,2\n1.5,2.5,3.5\n", {}, [[1.5, 2.5, 3.5]]),
        (",0,1\n0,5,6\n1,7,8\n", {}, [[5, 6], [7, 8]]),
        ("0,1,2\n4,5,6\n", {"header": True}, [[4, 5, 6]]),
        ("0,1,2\n4,5,6\n", {"header": False}, [[0, 1, 2], [4, 5, 6]]),
        ("0\n1.5\n2.5\n", {"expected_row_count": 2}, [[1.5], [2.5]]),
        ("0\n1.5\n2.5\n", {"expected_row_count": 3}, [[0], [1.5], [2.5]]),
        ("1+2i,3\n(4-1j),1.5D1\n", {}, [[1 + 2j, 3], [4 - 1j, 15]]),
        ("a,b\nTRUE,1.5\nfalse,2\n", {}, [[1, 1.5], [0, 2]]),
        ("# design matrix\n1 5 2\n2 1 3\n", {}, [[1, 5, 2], [2, 1, 3]]),
        ("# second run\na b y\n1 0 2\n2 1 4\n", {"target": "y"}, [[1, 0, 2], [2, 1, 4]]),
        ("t,x\nr,1\n#b,2\n#b,3\nr,4\n", {}, [[1, 1], [0, 2], [0, 3], [1, 4]]),
        ("t,x\nr,1\n#N/A,2\nr,3\n", {}, [[1], [2], [3]]),
        ("t,x\nu,1\nv,2\nu,3\nv,4\n", {"indicators": False}, [[1], [2], [3], [4]]),
        ('p,q\n"$1,200.50",0.7%\n($3),(5%)\n', {}, [[1200.5, 0.007], [-3, -0.05]]),
        ("p;q\n1.200,5 €;1\n-3 €;2\n", {}, [[1200.5, 1], [-3, 2]]),
        ("id,a,b\n7,1,2\n8,3,oops\n9,5,6\n", {"ignore": ["B*"]}, [[1], [3], [5]]),
        ("date,a\n45306,1.5\n45338,3\n", {}, [[1.5], [3]]),
        ("a,b\n-,-\n1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("t,x\n\xe9,1\ne\u0301,2\na,3\na,4\n", {}, [[1, 1], [1, 2], [0, 3], [0, 4]]),
        ("#,a\n1,1.5\n2,3\n", {}, [[1.5], [3]]),
        ("tags,a\nu|v,1.5\nw|x,3\n", {}, [[1.5], [3]]),
        ("0 1\n1 0\n", {"is_square": True}, [[0, 1], [1, 0]]),
        ("0 1\n0 5\n5 0\n", {"is_square": True}, [[0, 5], [5, 0]]),
        ('y\n1\n""\n3\n', {"drop_missing": True}, [[1], [np.nan], [3]]),
        (
            "t,x\nu,1\nv,2\nw,3\nu,4\nv,5\nw,6\n",
            {},
            [[i % 3 == 1, i % 3 == 2, i + 1] for i in range(6)],
        ),
        ("site_id,x\nA,1\nB,2\nA,3\nB,4\n", {}, [[0, 1], [1, 2], [0, 3], [1, 4]]),
        ("t,x\n" + "Market 1,1\nMarket 2,2\n" * 2, {}, [[0, 1], [1, 2]] * 2),
        ("t,x\n" + "March 1,1\nSept. 2,2\n" * 2, {}, [[1], [2]] * 2),
        ("t,x\n" + "AA,1\nAa,2\naa,3\n" * 2, {}, [[0, 0, 1], [1, 0, 2], [0, 1, 3]] * 2),
        ("t,x\nAverage,1\nGood,2\nGood,3\naverage,4\n", {}, [[0, 1], [1, 2], [1, 3], [0, 4]]),
        ("name,x\nAl,1\nMax,2\n", {}, [[1], [2]]),
        ("p,x\n5%,1\n0,2\n0%,3\n", {}, [[0.05, 1], [0, 2], [0, 3]]),
        ("t,x\nyes,1\n,2\nyes,3\n,4\n", {}, [[1, 1], [0, 2], [1, 3], [0, 4]]),
        ("t,x\n-,1\n+,2\n+,3\n-,4\n", {}, [[0, 1], [1, 2], [1, 3], [0, 4]]),
        ("t,x\n" + "-,1\n+,2\n++,3\n" * 2, {}, [[0, 0, 1], [1, 0, 2], [0, 1, 3]] * 2),
        ("t,x\nno,1\nno.,2\n\uff4e\uff4f,3\nyes,4\n", {}, [[0, 1], [0, 2], [0, 3], [1, 4]]),
        ("t,x\nyes,1\nNA,2\nyes,3\nNA,4\n", {}, [[1], [2], [3], [4]]),
        ("t,x\nredo,1\n,2\n,3\n,4\n", {}, [[1], [2], [3], [4]]),
        ("# rooms,y\n1,2.5\n3,4.5\n", {"target": "# rooms"}, [[2.5, 1], [4.5, 3]]),
        ("id,a\n7,1.5\n8,3\n", {"columns": ["id"]}, [[7], [8]]),
    ],
)
def test_read_table_valid_content_gives_expected_values(tmp_path, content, options, expected):
    assert_array_equal(read_content(tmp_path, content, **options).values, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no columns of numbers"),
        ("1,5\n2,25\n", "one number or two"),
        ("1,500;2\n3;4\n", "decimals or thousands"),
        ("0,1,2\n1,2,3\n4,5,6\n", "--header or --no-header"),
        ("850,852,854\n.1,.2,.3\n.4,.5,.6\n", "--header or --no-header"),
        ("1.5,oops,1\n1,2,3\n4,5,6\n", "--header or --no-header"),
        (CLEAN.replace("5.5", ""), "line 3: column 'größe' has no value.*--drop-missing"),
        (CLEAN.replace("1.5", "high"), "line 2: column 'a' has 'high'"),
        (CLEAN.replace("5.5", "inf"), "line 3.*'inf'"),
        (CLEAN.replace("5.5", "5_5"), "line 3.*'5_5'"),
        ("nan,1.5\nnan,3\n", "column '1' has no values"),
        ("-,-,1.5\n2,3,1\n4,5,2\n", "line 1: column '1' has no value"),
        ("#DIV/0!\n2\n3\n", "line 1.*no value"),
        ("a,b\n1.5 kg,1\n2.5 kg,2\n", "line 2.*'1.5 kg'"),
        ("inf\n1\n2\n", "--header or --no-header"),
        ("about 1.5\n1\n2\n", "--header or --no-header"),
        ("a,b\n$1,1\n€2,2\n", "mixes"),
        ("1.5,2\n1,2,3\n4,5,6\n", "line 1 has 2 cells"),
        (CLEAN.replace("4,5.5,6", "4,5.5"), "line 3 has 2 cells"),
        (CLEAN.replace("1.5", "1,oh"), "line 2 has 4 cells"),
        ("id,a\nu,1\nv,2\nTotal,3\n", "line 4 is a row of totals"),
        ("id,a\nu,1\nv,2\nTotal (all),3\n", "line 4 is a row of totals"),
        ("id,a\nu,1\nv,2\nSubtotal A,3\nw,4\n", "line 4 is a subtotal"),
        ("id,a\nu,1\nv,2\nMean,1.5\nSt. dev.,0.7\nn,2\n", "line 4 is a row of totals"),
        ("id,a\n" + "".join(f"u{i},1\n" for i in range(200)) + "Mean,1\nSD,0\n", "line 202 is a"),
        ("p,x\n5%,1\n7,2\n", "mixes percentages with plain numbers"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3 has an unclosed"),
    ],
)
def test_read_table_invalid_content_names_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("# of rooms,y", ["# of rooms", "y"]),
        ("# of rooms,y\ncount,EUR", ["# of rooms", "y"]),
        ('# a,"y, net"', ["a", "y, net"]),
        ('# sizes,"in 5\na,y', ["a", "y"]),
    ],
)
def test_read_table_leading_hash_gives_expected_names(tmp_path, header, expected_names):
    assert read_content(tmp_path, f"{header}\n1,2.5\n3,4.5\n").names == expected_names


def test_read_table_decimal_commas_keep_punctuation_of_text(tmp_path):
    content = "t;x\n" + "St. Ives;1,5\nWells, Som.;2,5\nSt, Ives;3,5\n" * 2
    assert read_content(tmp_path, content).names == ["t=St. Ives", "t=Wells, Som.", "x"]


def test_read_table_mixed_table_reports_every_change(tmp_path):
    content = (
        "Survey\nday,name,smoker,rate,y\n2024-01-01,Al,no,1%,1\n2024-01-02,Bo,yes,2%,2\n,,,,\n"
        "2024-01-03,Cy,no,,3\n2024-01-04,Di,yes,4%,4\n\n"
    )
    report = []
    table = read_content(tmp_path, content, drop_missing=True, report=report.append)
    assert table.names == ["smoker=yes", "rate", "y"]
    assert_array_equal(table.values, [[0, 0.01, 1], [1, 0.02, 2], [0, np.nan, 3], [1, 0.04, 4]])
    assert report == [
        "Read 4 x 5 (rows x columns) from table.csv; header on line 2: "
        "'day', 'name', 'smoker', 'rate', 'y'.",
        "Skipped titles, units, comments or empty rows: lines 1, 5.",
        "Left out 'day': dates or times.",
        "Left out 'name': identifiers or free text.",
        "Converted 'smoker': indicators of 'yes' against 'no'.",
        "Converted 'rate': 5% is 0.05.",
    ]


@pytest.mark.parametrize("category_count", [2, 20])
def test_read_table_inconsistent_case_and_spacing_give_clean_result(tmp_path, category_count):
    labels = [f"North {letter}" for letter in "abcdefghijklmnopqrst"[:category_count]]
    typed = [*map(str.lower, labels), *(f"{label.upper()} ".replace(" ", "  ") for label in labels)]

    def read_labels(cells, **options):
        rows = "".join(f"{cell},{index}\n" for index, cell in enumerate(cells))
        return read_content(tmp_path, f"site,x\n{rows}", **options)

    report = []
    table, expected = read_labels(typed + 2 * labels, report=report.append), read_labels(4 * labels)
    assert table.names == expected.names == [*(f"site={label}" for label in labels[1:]), "x"]
    assert_array_equal(table.values, expected.values)
    assert "Converted 'site': 'north a' is 'North a'." in report


@given(
    st.sampled_from([np.float64, np.complex128]).flatmap(
        lambda dtype: arrays(
            dtype,
            array_shapes(min_dims=2, max_dims=2),
            elements={"allow_nan": False, "allow_infinity": False},
        )
    )
)
def test_write_array_csv_round_trips_exactly(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("round") / "x.csv"
    write_array(path, array)
    assert_array_equal(read_array(path), array)


def test_read_table_long_mantissas_round_as_float_does(tmp_path):
    generator = np.random.default_rng(0)
    parts = generator.integers([0, 0, -340], [10**18, 10**18, 280], (3000, 3))
    cells = [f"{whole}.{fraction}e{exponent}" for whole, fraction, exponent in parts]
    assert read_content(tmp_path, "\n".join(cells)).values[:, 0].tolist() == list(map(float, cells))


def test_read_table_late_non_ascii_text_is_decoded(tmp_path):
    content = "t,x\n" + "u,1.5\n" * 20000 + "Müller,2\nMöller,3\n"
    assert read_content(tmp_path, content.encode("cp1252")).names == ["t=Müller", "t=u", "x"]


def test_read_table_late_ambiguous_comma_names_option(tmp_path):
    with pytest.raises(InputError, match=r"line 20001.*--decimal"):
        read_content(tmp_path, "10;2\n" * 20000 + "1,500;2\n")


def test_read_table_late_bad_cell_names_line(tmp_path):
    with pytest.raises(InputError, match="line 20001: column '2' has 'x'"):
        read_content(tmp_path, "1.5;0.25\n" * 20000 + "1;x\n")


@pytest.mark.parametrize(("cell", "row_count"), [("0.123456", 1000), ("1", 12000)])
def test_read_table_large_file_allocates_under_five_times_its_size(tmp_path, cell, row_count):
    content = (",".join([cell] * 200) + "\n").encode() * row_count
    tracemalloc.start()
    read_content(tmp_path, content)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 5 * len(content)


def test_write_table_formula_text_is_escaped(tmp_path):
    write_table(tmp_path / "out.csv", ["@name"], [["=1+1"], [-2.0]])
    assert (tmp_path / "out.csv").read_text() == "'@name\n'=1+1\n-2.0\n"
