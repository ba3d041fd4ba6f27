import os

import pytest

from tests.support.toolchains import require, unavailable


@pytest.fixture(scope="session", autouse=True)
def kubernetes():
    """Whatever cluster kubectl happens to point at is left alone."""
    if not os.environ.get("TEST_ON_KUBERNETES"):
        unavailable("this test needs `make test-kubernetes WITH_KUBERNETES=COMMAND`")
    require("helm", "kubectl")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except BaseException:
        if release := item.funcargs.get("release"):
            print(release.report())
        raise
