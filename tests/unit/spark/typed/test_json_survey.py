"""The survey's short cut finds what parsing every value would."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinybroker.spark.typed import json_survey
from tinybroker.spark.typed.column_types import NO_COLUMNS, Naming, grown
from tinybroker.spark.typed.json_survey import JsonSurvey
from tinybroker.spark.typed.shapes import Shape, json_object

DIGITS = st.text("0159", min_size=1, max_size=17)
NUMBERS = st.one_of(DIGITS, st.builds("{}.{}".format, DIGITS, DIGITS)).map(str.encode)
OTHERS = [
    b"null",
    b"true",
    b'"x"',
    b'"\xc3\xa9"',
    b'"\xff"',
    b'"\\"',
    b'"\n"',
    b"[1]",
    b"NaN",
    b"-",
]
VALUES = st.builds(
    b'{"n":%b, "a.b": %b}%b'.__mod__,
    st.tuples(
        st.one_of(NUMBERS, NUMBERS.map(b"-".__add__)),
        st.sampled_from(OTHERS),
        st.sampled_from([b"", b"", b"\n", b"{}"]),
    ),
)


def columns_of(shape):
    return grown(NO_COLUMNS, shape, Naming()).spark_type()


def assert_same_as_parsing(values):
    quick, thorough = Shape("struct"), Shape("struct")
    survey = JsonSurvey(quick, relearn_after=1)
    for value in values:
        parsed = json_object(value)
        thorough.observe(parsed)
        assert survey.observe(value) == (parsed is not None)
        assert columns_of(quick) == columns_of(thorough)


@settings(max_examples=300)
@given(st.lists(VALUES, max_size=12))
def test_it_gives_the_columns_that_parsing_every_value_gives(values):
    assert_same_as_parsing(values)


@pytest.mark.parametrize(
    "texts",
    [
        b"10 999 0.10000000000000000001",
        b"0 5 0.10000000000000000001",
        b"1000000000000000 9007199254740993 0.5",
        b"1000000000.5 0.00000001 9999999999.99999999",
        b"1.5 1.25 9007199254740993",
        b"1 1.0 01 1. true",
        b'"x" "\xff" "\\" "\t" "\xc3\xa9" 1',
        b"null 1",
    ],
)
def test_a_value_just_beyond_the_pattern_is_parsed(texts):
    assert_same_as_parsing([b'{"a":%b}' % each for each in texts.split(b" ")])


def test_objects_like_the_last_are_not_parsed(monkeypatch):
    survey = JsonSurvey(Shape(), relearn_after=1)
    survey.observe(b'{"id":123,"price":1.25,"name":"a","paid":true}')
    monkeypatch.delattr(json_survey, "json_object")

    assert survey.observe('{"id": -7, "price": 9.5, "name": "é", "paid": null}'.encode())


def test_a_long_value_is_parsed_and_counts():
    long = b'{"a":1,"s":"%b"}' % (b"x" * 2000)

    assert_same_as_parsing([long, b'{"a":2,"s":""}', long.replace(b"1", b"1.5")])
