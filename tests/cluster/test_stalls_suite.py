"""The `stalls` benchmark is what shows that a handler shares the loop, so it must know each one."""

from types import SimpleNamespace

import pytest

from benchmarks.stalls.apis import ApiTour
from benchmarks.stalls.stage import WITH_ACLS, Stage
from tinybroker.server.apis.table import APIS


@pytest.mark.slow
def test_the_suite_has_a_row_for_every_advertised_api(tmp_path, monkeypatch):
    monkeypatch.setattr(Stage, "wait_until_quiet", lambda stage: stage.light.catch_up())
    run = SimpleNamespace(new_directory=lambda: tmp_path / "stage")
    with Stage.running(run, WITH_ACLS) as stage:
        tour = ApiTour(stage, 10)
        tour.run()
    assert [api.title for api in APIS if api.advertised and api.key not in tour.figures] == []
