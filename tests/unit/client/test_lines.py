import pytest

from tinybroker import ArgumentError
from tinybroker.client import lines as module
from tinybroker.client.lines import read_lines

LINES = ["Zoë;1", "", "東京 \t 2", "last"]


def read(data, size=1 << 20, encoding=None):
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    return [line for lines in read_lines(chunks, encoding) for line in lines]


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_the_same_however_they_were_saved_and_arrive(size, encoding, end):
    for text in (end.join(LINES), end.join(LINES) + end):
        assert read(text.encode(encoding), size) == [line.encode() for line in LINES]


def test_bytes_that_are_not_text_pass_unchanged():
    assert read(b"\x80\x00\xfe\nkeeps\rits CR\n") == [b"\x80\x00\xfe", b"keeps\rits CR"]


def test_no_input_is_no_line():
    assert read(b"") == read("".encode("utf-8-sig")) == []


def test_a_line_is_given_before_the_next_is_asked_for():
    def typed():
        yield b"a\n"
        pytest.fail("it waited for more input")

    assert next(read_lines(typed())) == [b"a"]


def test_a_named_encoding_is_converted_or_refused():
    assert read("Zoë\n".encode("cp1252"), encoding="cp1252") == ["Zoë".encode()]
    with pytest.raises(ArgumentError, match="the input is not ascii"):
        read("Zoë\n".encode(), encoding="ascii")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_not_guessed(encoding):
    with pytest.raises(ArgumentError, match=f"--encoding {encoding}"):
        read("hello\n".encode(encoding))
    assert read("hello\n".encode(encoding), encoding=encoding) == [b"hello"]


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_LINE_BYTES", 10)
    with pytest.raises(ArgumentError, match="a line is longer than"):
        read(b"x" * 20, 4)
