"""One call of `load`. Everything is checked before anything is written."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

from tinybroker import real_time
from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.errors import ArgumentError
from tinybroker.spark.failures import one_line
from tinybroker.spark.inputs import files
from tinybroker.spark.inputs.model import InputError, ReadOptions, quoted
from tinybroker.spark.loading import sources, target, writing
from tinybroker.spark.loading.blocks import Rules
from tinybroker.spark.loading.checking import CheckedRows
from tinybroker.spark.loading.history import History
from tinybroker.spark.loading.planning import Plan, Planner
from tinybroker.spark.loading.producing import FencedError, Job, TransactionalWriter
from tinybroker.spark.loading.restoring import CheckedArchive
from tinybroker.spark.loading.staging import Staging, staging_in
from tinybroker.spark.loading.target import Extent
from tinybroker.spark.loading.value_schema import SchemaOptions, open_schema
from tinybroker.spark.locations import LocalLocation, Location, locate
from tinybroker.spark.results import Loaded, Progress

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_PLAN_TIMEOUT_MS = 600_000
_PLAN_ATTEMPTS = 10


class LoadOptions(NamedTuple):
    reading: ReadOptions
    partitions: int | None = None
    rejects: Path | None = None
    label: str = ""
    staging: str | None = None
    schema: SchemaOptions = SchemaOptions()


def load(
    spark: Callable[[], "SparkSession"],
    session: ClientSession,
    given: "Sequence[Location] | DataFrame",
    topic: str,
    options: LoadOptions,
    progress: Progress,
) -> Loaded:
    files.check_options(options.reading)
    limit = target.max_message_bytes(target.settings_of(session, topic))
    schema = open_schema(session, topic, options.schema)
    with one_line(f"load into {topic!r}"), contextlib.ExitStack() as stack:
        parent = None if options.staging is None else locate(options.staging, spark)
        staging = stack.enter_context(staging_in(parent, spark))
        reading = options.reading
        if schema is not None:
            reading = reading._replace(text=[*reading.text, *schema.encoder.schema.text_fields()])
        found = stage(spark, given, staging, options._replace(reading=reading), progress)
        files.check_columns(staging.files, options.reading)
        archives = {
            at: CheckedArchive(spark, each.location, options.reading)
            for at, each in enumerate(found)
            if each.is_archive
        }
        if archives and schema is not None:
            raise InputError("an archive's values are restored as they are, without --value-schema")
        rows = None
        with _rejects_file(options.rejects) as rejects:
            if staging.files:
                encoder = None if schema is None else schema.encoder
                rules = Rules(staging.files, reading, limit - target.BATCH_OVERHEAD_BYTES, encoder)
                rows = stack.enter_context(
                    contextlib.closing(CheckedRows(staging, rules, progress))
                )
                rows.settle_bad_rows(rejects)

        checked = [] if rows is None else rows.files
        extents = [*(each.extent for each in checked), *(a.extent for a in archives.values())]
        extent = functools.reduce(Extent.merged, extents)
        needed = max((each.partitions for each in archives.values()), default=0)
        job, described = _prepare(session, topic, extent, needed, options.partitions)
        history = History(session, topic, described.id, options.label)
        plan, prefix = Plan([], {}, []), b""
        if rows is not None:
            prefix = schema.register() if schema is not None and extent.rows else b""
            paths = [each.identity for each in found if not each.is_archive]
            names: Sequence[str | None] = paths if found else [None]
            planner = functools.partial(Planner, rows, names, history, len(described.partitions))
            plan = _stored_plan(job, history, lambda stable: planner(stable=stable).plan())
        for note in plan.notes:
            progress(note)

        # An archive is written after the files that were named before it.
        written, work = sum(each.step.rows - each.written for each in plan.work), plan.work
        for before, (at, archive) in enumerate([*archives.items(), (len(found) + 1, None)]):
            due = [each for each in work if each.file < at - before]
            if rows is not None and due:
                writing.write(job, rows, due, prefix, history, progress)
            work = work[len(due) :]
            written += 0 if archive is None else archive.write(job, history, progress)
    return Loaded(written, max(0, extent.rows - written), sum(each.rejected for each in checked))


def stage(
    spark: Callable[[], "SparkSession"],
    given: "Sequence[Location] | DataFrame",
    staging: Staging,
    options: LoadOptions,
    progress: Progress,
) -> list[sources.Source]:
    if not isinstance(given, Sequence):
        staging.add_frame(given)
        return []
    if not given:
        raise ArgumentError("there is nothing to load")
    rejects = None if options.rejects is None else LocalLocation(options.rejects)
    found = sources.find(given, spark, rejects)
    plain = [each for each in found if not each.is_archive]
    headers = set()
    for source, constants in zip(plain, sources.constants(plain, options.reading), strict=True):
        note = functools.partial(_note, progress, source.location)
        note("is being checked")
        staging.add_file(source.location, options.reading, note)
        file = staging.files[-1] = staging.files[-1]._replace(constants=constants)
        layout = None if file.table is None or options.reading.columns else file.table.layout
        if layout is not None and layout.header not in headers:
            headers.add(layout.header)
            note(
                f"has the header {quoted(layout.header)} on line {layout.first_line}; "
                "if that is a row of data, name the columns with --columns"
            )
    return found


def _note(progress: Progress, location: Location, text: str) -> None:
    progress(f"{location} {text}")


@contextlib.contextmanager
def _rejects_file(path: Path | None) -> Iterator[TextIO | None]:
    with contextlib.nullcontext() if path is None else path.open("w", encoding="utf-8") as file:
        yield file


def _prepare(
    session: ClientSession, topic: str, extent: Extent, needed: int, wanted: int | None
) -> tuple[Job, topics.TopicDescription]:
    if wanted is not None and wanted < needed:
        raise ArgumentError(f"the archive has {needed} partitions, and does not fit in {wanted}")
    settings = target.prepare(session, topic, extent, wanted or needed or None)
    described = topics.describe_topic(session, topic)
    count = len(described.partitions)
    if count < needed or wanted not in (None, count):
        raise ArgumentError(f"topic {topic!r} has {count} partitions, not {wanted or needed}")
    limit = target.max_message_bytes(settings)
    return Job(
        session.bootstrap_servers, session.security, session.timeout, topic, limit
    ), described


def _stored_plan(job: Job, history: History, make: Callable[[bool], Plan]) -> Plan:
    """The first look does the measuring, so that the one that others can fence is short."""
    plan = make(False)
    for attempts_left in reversed(range(_PLAN_ATTEMPTS if plan.documents else 0)):
        try:
            writer = TransactionalWriter(job, history.planner, _PLAN_TIMEOUT_MS)
            plan = make(True)
            with writer.transaction():
                for group, offset, metadata in history.pages(plan.documents):
                    writer.commit_offset(group, 0, offset, metadata)
            break
        except FencedError:
            if not attempts_left:
                raise
            real_time.sleep(random.uniform(0, _PLAN_ATTEMPTS - attempts_left))
    return plan
