"""Which rows a load adds, given the loads before it. The executors' work is done in-process."""

import concurrent.futures
import contextlib
import gzip
import hashlib
import itertools
import random
import struct

import pytest

from tests.support.inline_spark import InlineSpark
from tests.support.spark import assert_once_and_in_order, numbered, values
from tinybroker import ArgumentError
from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.spark import Loaded, load
from tinybroker.spark.inputs import decoding
from tinybroker.spark.loading import history, planning, producing


@pytest.fixture
def said():
    return []


@pytest.fixture
def run(where, tmp_path, said, monkeypatch):
    """Writes the files that are given with a content, and loads all that are named."""
    monkeypatch.setattr(decoding, "BLOCK_CHARS", 700)
    monkeypatch.setattr(planning, "_ROWS_PER_LANE", 100)
    monkeypatch.setattr(producing, "_TRANSACTION_ROWS", 50)

    def run(*files, **options):
        said.clear()
        paths = [tmp_path / (each if isinstance(each, str) else each[0]) for each in files]
        for path, each in zip(paths, files, strict=True):
            if not isinstance(each, str):
                path.write_bytes(each[1] if isinstance(each[1], bytes) else each[1].encode())
        return load(InlineSpark(), paths, topic="t", progress=said.append, **where, **options)

    return run


@pytest.fixture
def loaded(kafka_cluster):
    return lambda name="n": [row[name] for row in values(kafka_cluster.records("t"))]


@contextlib.contextmanager
def dying_after(rows):
    produce, left = producing._produce, itertools.count(rows, -1)

    def mortal(given):
        for row in given:
            if next(left) <= 0:
                raise MemoryError
            yield row

    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(producing, "_produce", lambda p, t, given: produce(p, t, mortal(given)))
        yield


FIVE, NONE = "k,n\nA,5\n", "k,n\nA,0\n"


def test_equal_files_in_one_call_all_load(run, loaded):
    assert run(("a", FIVE), ("b", NONE), ("c", FIVE), "a", key="k") == Loaded(3, 0, 0)
    assert run("a", "b", "c", key="k") == Loaded(0, 3, 0)
    assert loaded() == [5, 0, 5]


def test_a_later_call_skips_known_content_unless_it_names_the_earlier_file(run, said, tmp_path):
    run(("a", FIVE))
    for _ in range(2):
        assert run(("c", FIVE), ("d", FIVE)) == Loaded(0, 2, 0)
    line = f"{tmp_path / 'c'} was loaded before, as {tmp_path / 'a'}; a new --label loads it again"
    assert line in said
    assert run("c", "a") == Loaded(1, 1, 0)
    assert f"{tmp_path / 'a'} was loaded before; a new --label loads it again" in said
    assert run("c", "a") == Loaded(0, 2, 0)
    assert run("a", label="again") == Loaded(1, 0, 0)


def test_a_rotated_file_is_not_the_one_that_took_its_name(run, loaded):
    run(("a", FIVE))
    assert run(("a.1", FIVE), ("a", NONE)) == Loaded(1, 1, 0)
    assert run("a.1", "a") == Loaded(0, 2, 0)
    assert run("a.1", ("a", FIVE)) == Loaded(1, 1, 0)
    assert loaded() == [5, 0, 5]


def test_a_file_is_known_however_it_is_saved(run, loaded):
    run(("a", FIVE))
    assert run(("b.gz", gzip.compress(FIVE.encode("utf-16")))) == Loaded(0, 1, 0)
    assert run(("a", "Stock\r\n\r\nk;n\r\nA;5\r\n")) == Loaded(0, 1, 0)
    assert run(("a", "Stock\r\n\r\nk;n\r\nA;5\r\nB;6\r\n")) == Loaded(1, 1, 0)
    assert loaded() == [5, 6]


def test_rejected_rows_that_now_pass_and_appended_rows_are_all_that_is_added(run, loaded, tmp_path):
    content, rejects = "n,note\n1,N/A\nN/A,x\n2,x\n3\n4,x\n", tmp_path / "rejects"
    assert run(("a", content), rejects=rejects) == Loaded(3, 0, 2)
    assert run("a", rejects=rejects, null="N/A") == Loaded(1, 3, 1)
    assert run(("a", content + "5,x\n"), rejects=rejects) == Loaded(1, 3, 2)
    assert run(("a", content.replace("3\n", "3,x\n") + "5,x\n"), null="N/A") == Loaded(1, 5, 0)
    assert loaded() == [1, 2, 4, None, 5, 3]


def test_the_rows_that_an_open_quote_swallowed_are_added_once_it_is_closed(run, loaded, tmp_path):
    content = 'n,a\n1,x\n2,x\n3,"x\n4,x\n5,"x"\n6,x\n'
    assert run(("a", content), rejects=tmp_path / "rejects") == Loaded(3, 0, 1)
    assert run(("a", content.replace('"x\n', "x\n"))) == Loaded(3, 3, 0)
    assert loaded() == [1, 2, 6, 3, 4, 5]


def test_an_appended_row_that_changes_a_type_is_still_the_only_new_one(run, loaded):
    run(("a", "n\n10001"))
    assert run(("a", "n\n10001\n00501\n")) == Loaded(1, 1, 0)
    assert loaded() == [10001, "00501"]


def test_an_array_that_grows_on_its_one_line_adds_its_new_items(run, loaded):
    run(("a.json", '[{"n":1}]'))
    assert run(("a.json", '[{"n":1},{"n":2}]')) == Loaded(1, 1, 0)
    assert loaded() == [1, 2]


@pytest.mark.parametrize(
    ("name", "edited"),
    [
        ("a", "n\n1\n3\n"),
        ("a", "n\n2\n1\n"),
        ("a", "n\n1\n"),
        ("a", "m\n1\n2\n"),
        ("b", "n\n1\n2\n3\n"),
    ],
)
def test_any_other_edit_makes_a_new_file(run, name, edited):
    run(("a", "n\n1\n2\n"))
    assert run((name, edited)) == Loaded(edited.count("\n") - 1, 0, 0)


def test_many_scattered_rejects_take_several_pages(
    run, loaded, tmp_path, monkeypatch, kafka_cluster
):
    monkeypatch.setattr(history, "_PAGE_CHARS", 200)
    cells = random.Random(1).choices(["1", "1", "NA"], k=200)
    run(("a", "\n".join(["n", *cells])), rejects=tmp_path / "rejects")
    assert run("a", null="NA") == Loaded(cells.count("NA"), cells.count("1"), 0)
    assert loaded() == [1] * cells.count("1") + [None] * cells.count("NA")


@pytest.mark.kafka(topics={"t": 2})
def test_a_load_that_was_cut_short_goes_on_over_the_partitions_that_it_began_with(
    run, kafka_cluster, where, tmp_path
):
    numbered(tmp_path / "a", 400)
    with dying_after(70):
        run("a", key="k")
    assert len(kafka_cluster.records("t")) == 50
    with ClientSession(*where.values()) as session:
        topics.add_partitions(session, "t", 3)
    with dying_after(220):
        run("a", key="k")
    written = len(kafka_cluster.records("t"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert run("b", key="k") == Loaded(400 - written, written, 0)
    assert_once_and_in_order(kafka_cluster.records("t"), 400, 2)


@pytest.mark.kafka(topics={"t": 2})
def test_keys_keep_their_order_through_files_that_grow_between_attempts(
    run, kafka_cluster, tmp_path
):
    header, *lines = numbered(tmp_path / "all", 400).read_text().splitlines(keepends=True)
    files = [(f"{at}", header + "".join(lines[at : at + 30])) for at in range(0, 240, 30)]
    with dying_after(110):
        run(*files, ("last", header + "".join(lines[240:300])), key="k")
    written = len(kafka_cluster.records("t"))
    result = run(*files, ("last", header + "".join(lines[240:])), key="k")
    assert written and result == Loaded(400 - written, written, 0)
    assert_once_and_in_order(kafka_cluster.records("t"), 400, 2)


def test_a_load_that_was_cut_short_cannot_go_on_with_other_keys(run, tmp_path):
    numbered(tmp_path / "a", 100)
    with dying_after(70):
        run("a", key="k")
    with pytest.raises(ArgumentError, match="those rows now have other keys"):
        run("a", key="k", null="k1")


@pytest.mark.kafka(topics={"t": 1})
def test_loads_at_the_same_time_write_each_file_once(run, loaded, tmp_path):
    for number in range(2):
        (tmp_path / str(number)).write_text(f"n\n{number}\n")

    def attempt(names):
        with contextlib.suppress(producing.FencedError):  # Spark would run the task again
            run(*names)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(attempt, ["0", "01", "1"]))
    run("0", "1")
    assert sorted(loaded()) == [0, 1]


@pytest.mark.kafka(topics={"t": 2})
def test_the_progress_that_release_094db85_stored_still_counts(run, kafka_cluster, where, loaded):
    """It named a group for the records' digest. tests/releases/ has it write one itself."""
    records = [b'{"n":%d}' % n for n in range(1500)]
    digest = hashlib.sha256(b"".join(struct.pack(">iiq", -1, len(v), -1) + v for v in records))
    with ClientSession(*where.values()) as session:
        identity = ("t", topics.describe_topic(session, "t").id.hex(), digest.hexdigest(), "")
    group = f"tinybroker-load-{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    writer = producing.TransactionalWriter(
        producing.Job(*where.values(), {}, 60, "t", 1 << 20), f"{group}-0"
    )
    with writer.transaction():
        for n, value in enumerate(records[:1450]):
            writer.producer.produce("t", value, partition=n // 1000)
        writer.commit_offset(group, 0, 1450, "2")

    content = "n\n" + "".join(f"{n}\n" for n in range(1500))
    assert run(("a", content)) == Loaded(50, 1450, 0)
    assert run(("a", content + "1500\n")) == Loaded(1, 1500, 0)
    assert loaded() == [*range(1000), 1500, *range(1000, 1500)]


def test_a_file_that_was_moved_and_skipped_adds_only_its_new_rows(run, loaded):
    assert run(("old.csv", "n\n1\n2\n")) == Loaded(2, 0, 0)
    assert run(("new.csv", "n\n1\n2\n")) == Loaded(0, 2, 0)
    assert run(("new.csv", "n\n1\n2\n3\n")) == Loaded(1, 2, 0)
    assert run("new.csv") == Loaded(0, 3, 0)
    assert loaded() == [1, 2, 3]


def test_a_skipped_copy_still_loads_beside_its_original(run, loaded):
    run(("old.csv", "n\n1\n"))
    assert run(("new.csv", "n\n1\n")) == Loaded(0, 1, 0)
    assert run("old.csv", "new.csv") == Loaded(1, 1, 0)
    assert loaded() == [1, 1]
