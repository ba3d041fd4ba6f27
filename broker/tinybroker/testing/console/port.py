"""The console on a port of the supervisor's, where the secret in the URL gives every right."""

from http import HTTPStatus
from urllib.parse import urlsplit

from tinybroker.console.app import WebConsole
from tinybroker.console.sessions import NodeDirectory
from tinybroker.local.layout import reachable
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http import origins, pages
from tinybroker.server.http.messages import HttpRequest, HttpResponse
from tinybroker.server.security.access import Access
from tinybroker.server.security.listener import node_login
from tinybroker.testing.console.faults import FaultPanel
from tinybroker.testing.remote.port import PortHandler, SecretPort
from tinybroker.testing.running import RunningCluster

_OWNER = Access("", "127.0.0.1", True, None)


def console_port(running: RunningCluster) -> SecretPort:
    return SecretPort(lambda tasks, url: open_console(running, tasks, url, crash_is_fatal=True))


def open_console(
    running: RunningCluster, tasks: Tasks, url: str, *, crash_is_fatal: bool
) -> PortHandler:
    supervisor, config = running.supervisor, running.supervisor.config
    login = node_login(config, config.inter_broker_listener)

    def directory() -> NodeDirectory:
        addresses = {n.id: reachable(n.address) for n in supervisor.nodes if not n.removed}
        return NodeDirectory(addresses, lambda _: login)

    console = WebConsole(
        tasks,
        directory,
        lambda: config.console_read_only,
        home=urlsplit(url).path,
        faults=FaultPanel(running, crash_is_fatal),
    )

    async def answer(request: HttpRequest) -> HttpResponse:
        if problem := origins.why_foreign(request, (), config.http_allowed_hosts):
            return pages.refusal(HTTPStatus.FORBIDDEN, problem)
        return await console.answer(request, _OWNER)

    return answer
