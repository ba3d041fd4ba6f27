"""Asking one node for its report, without waiting for a node that has stopped answering."""

from concurrent.futures import Future
from functools import partial
from typing import Literal

from tinybroker import real_time
from tinybroker.config.address import Address
from tinybroker.console.sessions import ConsoleSession, NodeDirectory
from tinybroker.console.threads import in_thread
from tinybroker.errors import TinybrokerError, check
from tinybroker_protocol.messages import NodeReportRequest, NodeReportResponse

Hearing = Literal["up", "down", "silent"]

SILENT_AFTER_S = 2.0
_TIMEOUT_S = 5.0


class NodeProbe:
    """One request is in flight at most. `report` is the last that came, however old.

    A node is down if its port is closed, and silent if it leaves a request unanswered.
    """

    def __init__(self, node_id: int, address: Address, directory: NodeDirectory) -> None:
        self.id = node_id
        self.address = address
        self.hearing: Hearing | None = None
        self.report: NodeReportResponse | None = None
        self.rates: tuple[float, float] | None = None  # of records and bytes written to it
        self.pending: Future[tuple[NodeReportResponse, float]] | None = None
        self._session = ConsoleSession(directory)
        self._asked_s = self._reported_s = 0.0

    def ask(self, request: NodeReportRequest) -> None:
        if self.pending is None:
            self._asked_s = real_time.monotonic()
            self.pending = in_thread(partial(self.call, request))

    def call(self, request: NodeReportRequest) -> tuple[NodeReportResponse, float]:
        """The report, and when it came. A connection from before a restart fails once."""
        try:
            report = self._session.call(request, self.address, timeout=_TIMEOUT_S)
        except OSError as error:
            if isinstance(error.__cause__, TimeoutError):
                raise
            report = self._session.call(request, self.address, timeout=_TIMEOUT_S)
        check(report.error_code, f"ask node {self.id}")
        return report, real_time.monotonic()

    def collect(self) -> bool:
        """Take the answer if it is there, and say whether `report` is new."""
        pending = self.pending
        if pending is None:
            return False
        if not pending.done():
            if real_time.monotonic() - self._asked_s > SILENT_AFTER_S:
                self.hearing, self.rates = "silent", None
            return False
        self.pending = None
        try:
            report, at_s = pending.result()
        except (OSError, TinybrokerError) as error:
            refused = isinstance(error.__cause__, ConnectionRefusedError)
            self.hearing, self.rates = "down" if refused else "silent", None
            return False
        before, seconds = self.report, at_s - self._reported_s
        # Other metadata may mean other partitions to lead, and then the sums do not compare.
        if self.hearing == "up" and before and before.metadata_offset == report.metadata_offset:
            self.rates = (
                max(0, report.led_records - before.led_records) / seconds,
                max(0, report.led_bytes - before.led_bytes) / seconds,
            )
        self.hearing, self.report, self._reported_s = "up", report, at_s
        return True

    def close(self) -> None:
        if self.pending is None:
            self._session.close()
        else:
            self.pending.add_done_callback(lambda _: self._session.close())
