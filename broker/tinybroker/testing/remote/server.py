"""The port on which a cluster takes calls over HTTP, and shows its console."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from tinybroker.ports.tasks import Tasks
from tinybroker.server.http import pages
from tinybroker.server.http.messages import HttpRequest, HttpResponse
from tinybroker.testing.remote.port import PortHandler, SecretPort

if TYPE_CHECKING:
    from tinybroker.testing.cluster import Cluster


class ControlServer(SecretPort):
    def __init__(self, get_cluster: Callable[[], "Cluster"], *, crash_is_fatal: bool) -> None:
        """`get_cluster` is called at the first request.

        With `crash_is_fatal`, a crash that a call reports is still there for the cluster's owner.
        """
        self._get_cluster = get_cluster
        self._crash_is_fatal = crash_is_fatal
        super().__init__(self._open)

    def _open(self, tasks: Tasks, url: str) -> PortHandler:
        from tinybroker.testing.remote.calls import AsyncControls, Controls

        cluster = self._get_cluster()
        controls = AsyncControls(Controls(cluster, url, self._crash_is_fatal))

        @cache
        def console() -> PortHandler:
            from tinybroker.testing.console.port import open_console

            return open_console(cluster._running, tasks, url, crash_is_fatal=self._crash_is_fatal)

        async def answer(request: HttpRequest) -> HttpResponse:
            if pages.is_for_console(request):
                return await console()(request)
            return await controls.answer(request._replace(path=f"/{request.path.strip('/')}"))

        return answer
