import pytest

from tinybroker.config.properties import MAX_FILE_BYTES, parse_properties, read_properties
from tinybroker.config.setting import ConfigError


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("a=1\n  b : 2\nc 3\nd\n", {"a": "1", "b": "2", "c": "3", "d": ""}),
        ("# a=1\\\n! b=2\nc=#3", {"c": "#3"}),
        ("a=1\r\nb=2\rc=3", {"a": "1", "b": "2", "c": "3"}),
        ("a=x,\\\r\n    y,\\\n#z", {"a": "x,y,#z"}),
        ("a=C:\\\\data\\\\\nb=2", {"a": "C:\\data\\", "b": "2"}),
        ("a\\ b\\==\\t\\u00e9\\ud83d\\ude00\\q", {"a b=": "\té\U0001f600q"}),
        ("a=b=c:d\u2028e", {"a": "b=c:d\u2028e"}),
        ("a=1\na=2\\", {"a": "2"}),
    ],
)
def test_text_is_read_as_java_reads_it(text, entries):
    assert parse_properties(text) == entries


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"]
)
def test_the_encoding_is_recognised(tmp_path, encoding):
    path = tmp_path / "server.properties"
    path.write_bytes("log.dirs=/données\r\n".encode(encoding))
    assert read_properties(path) == {"log.dirs": "/données"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"a=1\nlog.dirs=C:\\users", "line 2 has a malformed"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (b"\xff\xfea", "not valid utf-16"),
        (b"#" * (MAX_FILE_BYTES + 1), "bytes long"),
    ],
    ids=["missing", "escape", "binary", "cut", "huge"],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, data, cause):
    path = tmp_path / "server.properties"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ConfigError, match=f"server.properties.*{cause}"):
        read_properties(path)
