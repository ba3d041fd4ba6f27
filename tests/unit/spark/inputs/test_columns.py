"""A guess never changes a value, and the options that take the guessing away."""

import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.inline_spark import objects, read_files
from tinybroker import ArgumentError


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode())
        return read_files(*paths, **options)

    return read


def column(entries, name="a"):
    return [each[name] for each in objects(entries)]


def written(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return directory


def test_one_column_never_decides_the_notation_of_another(read):
    content, notes = 'id,sizes,weight\n1,"1,2",1.250\n', []
    assert read(content, notes=notes)[0].value == b'{"id":1,"sizes":"1,2","weight":1.250}'
    assert any("'sizes' stays text" in each and "--decimal" in each for each in notes)
    assert read(content, decimal=",")[0].value == b'{"id":1,"sizes":1.2,"weight":1250}'
    assert "--decimal" in read("a;b\n1,5;1.250\n")[0].reason
    assert "--date-order" in read("a,b\n31/01/2024,01/02/2024\n")[0].reason


def test_a_column_that_contradicts_itself_settles_nothing(read):
    *good, other, either = read("a;b\n1,5;x\n2,5;x\n3.5;x\n1.250;x\n")
    assert column(good) == [1.5, 2.5]
    assert "--decimal" in other.reason and "may be" in either.reason


def test_an_exponent_needs_a_decimal_mark_or_a_sign(read):
    assert column(read("a\n7e+10\n7.0e10\n1E-3\n")) == [7e10, 7e10, 0.001]


def test_one_rule_gives_the_century_and_is_reported(read):
    content, notes = "a\n1/31/70\n31-Jan-70\n1/31/55\n31-Jan-55\n", []
    assert column(read(content, notes=notes)) == ["1970-01-31"] * 2 + ["2055-01-31"] * 2
    assert any("'a'" in each and "1969 to 2068; --century-start" in each for each in notes)
    assert column(read(content, century_start=1925)) == ["1970-01-31"] * 2 + ["1955-01-31"] * 2


@pytest.mark.parametrize("options", [{}, {"text": ["a"]}, {"all_text": True}])
def test_a_quoted_cell_is_as_it_was_written(read, options):
    entries = read('a,b\r\n"a\r\nb",1\r\n"c\rd",2\r\n"  x ",3\r\n  y ,4\r\n', key="a", **options)
    assert column(entries) == ["a\r\nb", "c\rd", "  x ", "y"]
    assert [each.key for each in entries] == [b"a\r\nb", b"c\rd", b"  x ", b"y"]


def test_a_column_has_one_type_in_all_files(read):
    assert column(read("zip\n10001\n", "zip\n00501\n"), "zip") == ["10001", "00501"]
    assert column(read("a\n1\n2\n3\n", "b,a\n1,x\n")) == ["1", "2", "3", "x"]
    assert column(read("a\n1\n", "a\nNaN\n", "a\n")) == [1, "NaN"]


def test_a_column_has_one_date_order_in_all_files(read):
    notes = []
    assert column(read("a\n01/02/2024\n", "a\n31/01/2024\n", notes=notes)) == [
        "2024-02-01",
        "2024-01-31",
    ]
    assert "found dates, day first, in a" in notes
    either, _, _, other = read("a\n01/02/2024\n30/01/2024\n31/01/2024\n", "a\n01/31/2024\n")
    assert "--date-order" in either.reason and "--date-order" in other.reason


def test_the_header_that_was_taken_is_reported(read):
    notes = []
    assert objects(read("Ann,Oslo\nBob,Rome\n", notes=notes)) == [{"Ann": "Bob", "Oslo": "Rome"}]
    assert any("header 'Ann,Oslo' on line 1" in each and "--columns" in each for each in notes)


def test_a_number_column_takes_nan_as_parquet_does(read):
    assert column(read("a\n1.5\nNaN\nnan\n-inf\n")) == [1.5, "NaN", "NaN", "-Infinity"]
    assert column(read("a\n1.5\nNaN\n", null=["NaN"])) == [1.5, None]


def test_a_null_may_hold_for_one_column(read):
    entries = read("land,n\nNA,NA\nDE,-1\nDE,2\n", null_in=[("n", "NA"), ("N", "-1")])
    assert (column(entries, "land"), column(entries, "n")) == (["NA", "DE", "DE"], [None, None, 2])


def test_all_text_leaves_only_the_schema_to_type_columns(read):
    entries = read("a,b,c,d\n1,TRUE,1/2/24,007\n", all_text=True, schema="`d` BIGINT")
    assert objects(entries) == [{"a": "1", "b": "TRUE", "c": "1/2/24", "d": 7}]


@pytest.mark.parametrize(
    ("kind", "cell", "value", "misfit"),
    [
        ("int", "12.0", b"12", "5.5"),
        ("tinyint", "-128", b"-128", "128"),
        ("long", "7e10", b"70000000000", "NaN"),
        ("decimal(5, 2)", "008.450", b"8.450", "1.234"),
        ("decimal(5,2)", "999.99", b"999.99", "1000"),
        ("double", "NaN", b'"NaN"', "x"),
        ("boolean", "TRUE", b"true", "1"),
        ("date", "31.01.2024", b'"2024-01-31"', "2024-01-31 10:00"),
        ("timestamp", "2024-01-31 10:00", b'"2024-01-31T10:00:00"', "5"),
        ("varchar(2)", "12", b'"12"', "123"),
        ("string not null", "1", b'"1"', ""),
    ],
)
def test_a_declared_type_takes_what_fits_and_rounds_nothing(read, kind, cell, value, misfit):
    good, bad = read(f"a,b\n{cell},1\n{misfit},2\n", schema=f"a {kind}")
    assert good.value == b'{"a":%s,"b":1}' % value
    assert bad.line == 3 and "column 'a'" in bad.reason


def test_directories_give_their_columns(tmp_path):
    days = ("2024-01-01", "2024-01-02")
    files = {f"dt={day}/part-0.csv": "item,n\nA,5\n" for day in days}
    stock = written(tmp_path / "stock", files | {"_SUCCESS": "", "dt=x/.part.crc": "x"})
    expected = [{"item": "A", "n": 5, "dt": day} for day in days]
    assert objects(read_files(stock)) == expected
    assert objects(read_files(*sorted(stock.glob("*/*.csv")))) == expected


def test_a_directory_s_column_may_be_the_key_or_the_timestamp_in_any_format(tmp_path):
    files = {
        "n=1/m=01/t=2024-01-31 10%3A15/a.csv": "a\n1\n",
        "n=2/m=10/t=2024-01-31 10%3A15/b.jsonl": '{"a": 1}\n',
        "n=__HIVE_DEFAULT_PARTITION__/m=11/t=2024-01-31 10%3A15/c": "",
    }
    written(tmp_path, files)
    pq.write_table(pa.table({"a": [1]}), tmp_path / list(files)[2])
    entries = read_files(tmp_path, key="n", timestamp="t")
    assert objects(entries) == [
        {"a": 1, "n": n, "m": m, "t": "2024-01-31 10:15"}
        for n, m in ((1, "01"), (2, "10"), (None, "11"))
    ]
    assert [each[1::2] for each in entries] == [(k, 1706696100000) for k in (b"1", b"2", None)]


@pytest.mark.parametrize(
    ("marker", "data", "kind"),
    [
        ("_delta_log/0.json", "dt=1/a.csv", "Delta"),
        (".hoodie/hoodie.properties", "a.csv", "Hudi"),
        ("metadata/v1.metadata.json", "data/dt=1/a.csv", "Iceberg"),
        ("_spark_metadata/0", "a.csv", "streaming"),
    ],
)
def test_the_files_of_a_table_are_refused_by_its_name(tmp_path, marker, data, kind):
    table = written(tmp_path / "table", {marker: "{}", data: "a\n1\n"})
    for given in (tmp_path, table, table / data):
        with pytest.raises(ArgumentError, match=f"table is .*{kind}.*load the DataFrame"):
            read_files(given)


def test_a_workbook_gives_its_values(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    day, moment = datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1, 10, 15)
    names = ["zip", "price", "day", "at", "ok", "note"]
    rows = [[501, 1.234, day, moment, True, " 1,2"], [], [10001, 1e-7, day, moment, False]]
    for row in (["Prices"], [], names, *rows):
        book.active.append(row)
    book.active["A4"].number_format = "00000"
    spare = book.create_sheet("Spare")
    book.save(path)
    same = ["2024-02-01", "2024-02-01T10:15:00"]
    expected = [["00501", 1.234, *same, True, " 1,2"], ["10001", 1e-7, *same, False, None]]
    entries = read_files(path)
    assert objects(entries) == [dict(zip(names, row, strict=True)) for row in expected]
    assert [each.line for each in entries] == [4, 6]

    for row in (["a"], [1]):
        spare.append(row)
    book.save(path)
    with pytest.raises(ArgumentError, match="sheets 'Sheet', 'Spare'; name one with --sheet"):
        read_files(path)
    assert objects(read_files(path, sheet="spare")) == [{"a": 1}]


def test_a_formula_without_a_result_is_not_taken_for_null(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in (["a", "b"], ["x_x000D_\ny", None], ["z", 2]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"
    book.save(path)
    assert objects(read_files(path)) == [{"a": "x\r\ny", "b": None}, {"a": "z", "b": 2}]

    book.active["B2"] = "=B3*2"
    book.save(path)
    with pytest.raises(ArgumentError, match="formula in B2 was saved without its result"):
        read_files(path)
