"""CSV as people save it. No Spark is needed to read it."""

import csv
import gzip
import io
import random

import pytest

from tests.support.inline_spark import objects, read_files
from tinybroker import ArgumentError
from tinybroker.spark.inputs import decoding
from tinybroker.spark.inputs.model import BadRow

CLEAN = """\
id,name,zip,price,day,when,ok,note
1,Zoë Müller,00501,1234.5,2024-01-31,2024-01-31T10:15:00Z,true,"a, b; c"
2,José,10001,0.25,2024-02-01,2024-02-01T23:00:00Z,false,"say ""hi""
twice"
3,Ann,94105,-7.125,2024-12-05,2024-12-05T00:00:01Z,true,
"""
NAMES = CLEAN.splitlines()[0].split(",")
ROWS = [
    [1, "Zoë Müller", "00501", 1234.5, "2024-01-31", "2024-01-31T10:15:00Z", True, "a, b; c"],
    [2, "José", "10001", 0.25, "2024-02-01", "2024-02-01T23:00:00Z", False, 'say "hi"\ntwice'],
    [3, "Ann", "94105", -7.125, "2024-12-05", "2024-12-05T00:00:01Z", True, None],
]


def delimited(mark):
    return CLEAN.replace(",", mark).replace(f"a{mark} b", "a, b")


def respelt(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


def days(*spellings):
    old = (",2024-01-31,", ",2024-02-01,", ",2024-12-05,")
    return respelt(CLEAN, *zip(old, (f',"{each}",' for each in spellings), strict=True))


COMMA_DECIMALS = respelt(delimited(";"), ("4.5", "4,5"), ("0.25", "0,25"), ("7.125", "7,125"))
SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": delimited("\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-16le without a mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "windows line ends": CLEAN.replace("\n", "\r\n").replace("\r\ntwice", "\ntwice"),
    "old mac line ends": CLEAN.replace("\n", "\r").replace("\rtwice", "\ntwice"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": delimited(";"),
    "bars": delimited("|"),
    "spaces after commas": delimited(", "),
    "declared separator": "sep=;\n" + delimited(";"),
    "decimal commas": COMMA_DECIMALS,
    "thousands points": respelt(COMMA_DECIMALS, ("1234,5", "1.234,5")),
    "thousands spaces": respelt(COMMA_DECIMALS, ("1234,5", "1\xa0234,5")),
    "thousands commas": respelt(CLEAN, ("1234.5", '"1,234.5"')),
    "exponent": respelt(CLEAN, ("1234.5", "1.2345E+03")),
    "brackets": respelt(CLEAN, ("-7.125", "(7.125)")),
    "minus sign": respelt(CLEAN, ("-7.125", "\u22127.125")),
    "capital booleans": respelt(CLEAN, ("true", "TRUE"), ("false", "False")),
    "title": "Prices, by shop\n\n" + CLEAN,
    "padded title": "Prices;;;;;;;\n" + COMMA_DECIMALS,
    "export details": "Exported,2024-12-06\nBy,Ann\n\n" + CLEAN,
    "empty rows": respelt(CLEAN, ("\n2,", "\n\n  \n,,,,,,,\n2,")) + ",,,,,,,\n\n",
    "trailing separator": respelt(CLEAN, ("note\n", "note,\n"), ('c"\n', 'c",\n')),
    "day first": days("31/01/2024", "01/02/2024", "05/12/2024"),
    "month first": days("1/31/24", "2/1/24", "12/5/24"),
    "dots": days("31.01.2024", "01.02.2024", "05.12.2024"),
    "month names": days("31 Jan 2024", "February 1, 2024", "5-Dec-24"),
    "offsets": respelt(CLEAN, ("T10:15:00Z", " 15:45:00+05:30"), ("T23:00:00Z", " 6:00 PM -0500")),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "input.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_files(path, **options)

    return read


@pytest.mark.parametrize("saved", SAVED)
def test_a_file_reads_like_the_clean_one(read, saved):
    entries = read(SAVED[saved], key="zip", timestamp="when")
    assert objects(entries) == [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    assert [each.key for each in entries] == [b"00501", b"10001", b"94105"]
    assert [each.timestamp_ms for each in entries] == [1706696100000, 1706828400000, 1733356801000]


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("a;b\nx;1.234\n", "--decimal", {"decimal": ","}, [{"a": "x", "b": 1234}]),
        ('a,b\nx,"1,234"\n', "--decimal", {"decimal": ","}, [{"a": "x", "b": 1.234}]),
        ("a\n01/02/2024\n", "--date-order", {"date_order": "dmy"}, [{"a": "2024-02-01"}]),
        ("a\n1\nNA\n", "--null 'NA'", {"null": ["NA"]}, [{"a": 1}, {"a": None}]),
        ("a\n1\n2\nx\n", "--text 'a'", {"text": ["a"]}, [{"a": "1"}, {"a": "2"}, {"a": "x"}]),
        ("1,x\n", "--columns", {"columns": ["a", "b"]}, [{"a": 1, "b": "x"}]),
        ("a,2024\nx,1\n", "--header-line", {"header_line": 1}, [{"a": "x", "2024": 1}]),
        (
            "a,,c\nx,y,z\n",
            "--header-line",
            {"header_line": 1},
            [{"a": "x", "column_2": "y", "c": "z"}],
        ),
        ("a,a\n1,2\n", "--columns", {"header_line": 1, "columns": ["a", "b"]}, [{"a": 1, "b": 2}]),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(read, content, flag, options, expected):
    try:
        complaints = [each.reason for each in read(content) if isinstance(each, BadRow)]
    except ArgumentError as error:
        complaints = [str(error)]
    assert complaints and flag in complaints[0]
    assert objects(read(content, **options)) == expected


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("z", "it has 1 fields"),
        ("z,3,4", "it has 3 fields"),
        ('z,"3', "quotes do not pair up"),
        ("z,#DIV/0!", "holds numbers"),
        ("Total,3.5", "a row of totals"),
        ("a,b", "repeats the header"),
        ("caf\udce9,3", "another encoding"),
    ],
)
def test_a_bad_row_is_given_with_its_line_and_text(read, row, reason):
    content = f'a,b\n"é\né",1\né,2.5\n{row}\n'.encode(errors="surrogateescape")
    *good, bad = read(content)
    assert [each.line for each in good] == [2, 4]
    assert (bad.line, bad.text) == (5, row)
    assert reason in bad.reason


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "10001"],
        ["+4930123456", "+4930654321"],
        ["12345678901234567890", "1"],
        ["192.168.100.200", "172.168.100.201"],
        ["1.2.24", "1.3.10"],
        ["NA", "EU"],
        ["12 kg", "3 kg"],
        ["008.45", "1.5", "2.5"],
        ["+33 612 345 678", "1", "2"],
        ["7e10", "1", "2"],
        ["\uff10\uff10\uff15", "1", "2"],
        ["NaN", "inf"],
    ],
)
def test_what_only_looks_like_a_number_stays_text(read, cells):
    assert objects(read("\n".join(["a", *cells]))) == [{"a": cell} for cell in cells]


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "Лидия"), ("cp1250", "Łódź"), ("mac_roman", "José")]
)
def test_another_code_page_is_reported_with_the_flag_that_names_it(read, encoding, word):
    content, notes = f"a\n{word}\n".encode(encoding), []
    read(content, notes=notes)
    assert any("read as cp1252; --encoding" in each for each in notes)
    assert objects(read(content, encoding=encoding)) == [{"a": word}]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be"])
def test_a_late_accent_is_read_in_its_encoding(read, encoding):
    content = "name,pad\n" + f"Ann,{'x' * 1000}\n" * 300 + "Zoë,x\nJosé,x\n"
    assert [each["name"] for each in objects(read(content.encode(encoding)))[-2:]] == [
        "Zoë",
        "José",
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["€5", "£", "中", "Ж"])
def test_an_early_accent_does_not_hide_utf_16_without_a_mark(read, word, encoding):
    content = (f'id,a\n1,"{word}"\n' + "2,plain\n" * 9).encode(encoding)
    assert [each["a"] for each in objects(read(content))] == [word, *["plain"] * 9]


@pytest.mark.parametrize("seed", range(5))
def test_cells_and_lines_survive_wherever_blocks_end(read, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(decoding, "BLOCK_CHARS", chance.randint(1, 200))
    pieces = ["x", "é", " ", ",", '"', "\n", "\r\n", "\r", "\\", "\t", "\x85"]
    rows = [["x" + "".join(chance.choices(pieces, k=4)) + "x" for _ in "ab"] for _ in range(30)]
    written, lines = io.StringIO(newline=""), []
    for row in [["a", "b"], *rows]:
        lines.append(1 + len(io.StringIO(written.getvalue(), newline="").readlines()))
        csv.writer(written).writerow(row)
    entries = read(written.getvalue(), delimiter=",", header_line=1)
    assert [list(each.values()) for each in objects(entries)] == rows
    assert [each.line for each in entries] == lines[1:]


def test_digits_and_odd_names_are_kept(read):
    (entry,) = read('"100%s ""x""",t\n0.10000000000000000001,2024-01-31 10:15:00.123456789\n')
    expected = r'{"100%s \"x\"":0.10000000000000000001,"t":"2024-01-31T10:15:00.123456789"}'
    assert entry.value.decode() == expected


def test_a_whole_number_is_one_key_however_it_is_written(read):
    assert [each.key for each in read("k\n120\n120.0\n120.50\n", key="k")] == [
        b"120",
        b"120",
        b"120.50",
    ]


def test_a_late_cell_decides_its_whole_column(read, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_CHARS", 10_000)
    entries = read("zip,pad\n" + f"10001,{'x' * 100}\n" * 500 + "00501,x\n")
    assert {each["zip"] for each in objects(entries)} == {"10001", "00501"}


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("1706696100", {}, 1706696100000),
        ("1706696100.5", {}, 1706696100500),
        ("1706696100123456789", {}, 1706696100123),
        ("2024-01-31 10:15", {}, 1706696100000),
        ("2024-01-31 05:15", {"timezone": "America/New_York"}, 1706696100000),
        ("45322.5", {"epoch_unit": "spreadsheet"}, 1706702400000),
        ("45322.5", {}, "--epoch-unit"),
        ("202401311015", {}, "--epoch-unit"),
        ("2024-11-03 01:30", {"timezone": "America/New_York"}, "skip or repeat"),
        ("1969-12-31", {}, "not after 1970"),
        ("2024-02-30", {}, "not a date"),
        ("", {}, "empty"),
    ],
)
def test_a_timestamp_is_read_or_refused_but_never_guessed(read, cell, options, expected):
    (entry,) = read(f"a,t\nx,{cell}\n", timestamp="t", **options)
    assert expected in entry.reason if isinstance(expected, str) else entry[3] == expected


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "it is empty"),
        ("a,b\n1,2\n", {"key": "c"}, "no column 'c', only 'a', 'b'"),
        (b"\xd0\xcf\x11\xe0", {}, "workbook"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "ended before"),
        (CLEAN.encode("utf-16")[:-1] + b"\xd8", {}, "cut short"),
        ("a\n", {"encoding": "klingon"}, "no text encoding"),
        ("a\n", {"timezone": "../Mars"}, "no time zone"),
        ("a\n", {"header_line": 9}, "no header"),
        ('<?xml version="1.0"?>\n<a>\n<b>x</b>\n</a>\n', {}, "it is XML"),
        ("<rows>\n  <row>x</row>\n</rows>\n", {}, "it is XML"),
        ("<rows><row>x</row></rows>", {}, "it is XML"),
        ("a\n1\n", {"schema": "a array<int>"}, "cannot be read from 'a array<int>' on"),
        ("a\n1\n", {"schema": "b int"}, "no column 'b'"),
        ("a\n1\n", {"text": ["b"]}, "no column 'b'"),
        ("a\n1\n", {"null_in": [("b", "x")]}, "--null-in names 'b'"),
        ("a\n1\n", {"sheet": "b"}, "not a workbook"),
    ],
)
def test_an_unreadable_file_is_one_clear_line(read, content, options, cause):
    with pytest.raises(ArgumentError, match=cause):
        read(content, **options)
