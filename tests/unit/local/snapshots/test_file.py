"""A snapshot that is not whole is refused by name."""

import pytest

from tests.docs.pages import ROOT
from tinybroker import ArgumentError, Cluster
from tinybroker.local.snapshots import file

WHOLE = (ROOT / "tests/formats/v1.snapshot").read_bytes()


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(ArgumentError) as raised:
        file.verify(path)
    assert repr(str(path)) in str(raised.value)
    return str(raised.value)


def test_a_file_that_is_cut_short_is_half_written(tmp_path):
    for size in (*range(40), *range(40, len(WHOLE), 17), len(WHOLE) - 1):
        assert "damaged or half-written" in refusal(tmp_path / "s", WHOLE[:size])


def test_no_changed_byte_goes_unnoticed(tmp_path):
    for at in (*range(40), *range(40, len(WHOLE), 13), *range(len(WHOLE) - 20, len(WHOLE))):
        refusal(tmp_path / "s", WHOLE[:at] + bytes([WHOLE[at] ^ 4]) + WHOLE[at + 1 :])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (WHOLE.replace(b"snapshot 1\n", b"snapshot 9\n"), "has format version 9, and this"),
        (WHOLE.replace(b"\n", b"\r\n"), "line endings were converted"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is not a snapshot.*git-lfs"),
        (WHOLE + WHOLE, "fails its checksum"),
    ],
)
def test_the_refusal_gives_the_cause(tmp_path, content, reason):
    refusal(tmp_path / "s", content)
    with pytest.raises(ArgumentError, match=reason):
        Cluster(snapshot=tmp_path / "s").start()


@pytest.mark.parametrize("path", [7, "", b"a", "a\0b"])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(ArgumentError, match="the path of a file"):
        Cluster(snapshot=path)


def test_a_file_that_was_replaced_since_it_was_checked_is_not_read(tmp_path):
    (path := tmp_path / "s").write_bytes(WHOLE)
    checked = file.verify(path)
    with file.writing(checked.path) as writer:
        writer.finish(file.Contents(0, [], []))
    with pytest.raises(ArgumentError, match="was replaced"), file.reading(*checked[:2]):
        pass
