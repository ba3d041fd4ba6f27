"""What an operator sees of a malformed frame. The differential suite checks what a client sees."""

import contextlib

from tests.compat.differential.frames import MALFORMED
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.metadata_request import MetadataRequest


def test_each_malformed_frame_costs_one_log_line_that_names_its_sender(server):
    with Connection(server.bootstrap_servers) as bystander:
        for name, data in MALFORMED.items():
            before = len(server.log)
            with Connection(server.bootstrap_servers) as connection:
                connection.socket.sendall(data)
                with contextlib.suppress(ConnectionResetError):
                    assert connection.socket.recv(1) == b"", name
                host, _ = connection.socket.getsockname()
            assert bystander.call(MetadataRequest(topics=[])).brokers
            added = wait_until(lambda before=before: server.log[before:], f"a line for {name}")
            assert added.count("\n") == 1 and host in added, f"{name}: {added}"
