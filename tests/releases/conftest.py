import pytest

from tests.releases.history import RELEASES, UnknownCommitError, install
from tests.support.toolchains import require, unavailable


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    require("git")
    try:
        return install(request.param)
    except UnknownCommitError as error:
        unavailable(str(error))
