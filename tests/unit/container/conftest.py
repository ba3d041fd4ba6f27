import pytest

from tinybroker.container.plan import make_plan
from tinybroker.container.variables import read_settings


@pytest.fixture
def plan(tmp_path):
    def plan(*files, **variables):
        environ = {"KAFKA_LOG_DIRS": str(tmp_path / "data"), **variables}
        plan.settings = read_settings(environ, map(str, files))
        return make_plan(plan.settings, environ)

    return plan
