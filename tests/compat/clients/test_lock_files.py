"""The clients' lock files work with whichever registry a machine is set up to use."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["node/package-lock.json", "go/go.mod", "go/go.sum"])
def test_a_lock_file_names_no_registry(name):
    assert "://" not in (HERE / name).read_text()
