"""Write docs/openapi.json from the methods of `Cluster`: `python -m tools.openapi`."""

import json
from pathlib import Path

from tinybroker.testing.remote.openapi import openapi_document

PATH = Path(__file__).parents[1] / "docs" / "openapi.json"


def render() -> str:
    return json.dumps(openapi_document(), indent=1) + "\n"


if __name__ == "__main__":
    PATH.write_text(render())
