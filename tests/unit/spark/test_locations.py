from pathlib import Path

import pytest

from tinybroker import ArgumentError
from tinybroker.spark.locations import locate


@pytest.mark.parametrize("kind", ["path", "hadoop"])
def test_files_are_written_listed_read_moved_and_deleted(kind, request, tmp_path):
    given = tmp_path if kind == "path" else request.getfixturevalue("remote")
    root = locate(given, lambda: request.getfixturevalue("spark"))
    file = root / "a b/50% [x].bin"
    assert (file.stat(), (root / "a b").children()) == (None, {})
    with pytest.raises(FileNotFoundError):
        file.read()
    file.write(b"\0\xff23456789")
    (root / "_hidden/x").write(b"")
    found = root.walk(lambda name: name.startswith("_"))
    assert {path: each.size for path, each in found.items()} == {"a b/50% [x].bin": 10}
    with file.open() as stream:
        stream.seek(-3, 2)
        assert (stream.read(), stream.tell()) == (b"789", 10)
    file.move(root / "new/name")
    assert (file.exists(), (root / "new/name").read()) == (False, b"\0\xff23456789")
    for _ in range(2):
        (root / "new").delete()
    assert "new" not in root.children()


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("/a/b:c", "file:///a/b:c"),
        ("file:/a/b", "file:///a/b"),
        ("file:///a/b%20c", "file:///a/b c"),
        ("S3A://bucket/Key/", "s3a://bucket/Key"),
        ("s3a://bucket", "s3a://bucket/"),
        ("hdfs:///a", "hdfs:///a"),
    ],
)
def test_a_name_gives_hadoops_url(given, url):
    assert locate(given, None).url == url


def test_a_url_that_pathlib_has_changed_is_refused():
    with pytest.raises(ArgumentError, match="as a str"):
        locate(Path("s3a://bucket/key"), None)


def test_a_missing_connector_is_named(spark):
    with pytest.raises(OSError, match=r"no S3 connector; add org.apache.hadoop:hadoop-aws:\d"):
        locate("s3a://bucket/key", lambda: spark).exists()
