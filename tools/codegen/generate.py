"""Brings a directory of modules in line with a set of schemas."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from tools.codegen.render import BANNER, render, response_name
from tools.codegen.schema import SchemaError, parse_schema, snake_case

ROOT = Path(__file__).parents[2]
MESSAGES = ROOT / "protocol" / "tinybroker_protocol" / "messages"


def generate(schemas: Mapping[str, str], directory: Path, only: Collection[str] = ()) -> list[str]:
    """Write each schema's module, remove those of no schema, and return the problems met.

    A bad schema keeps its old module and does not hold up the others.
    """
    problems = [f"{name}: there is no such schema" for name in only if name not in schemas]
    modules = {}
    for name, text in schemas.items():
        if not only or name in only:
            try:
                modules[_file_name(name)] = _module(name, text, schemas)
            except SchemaError as error:
                problems.append(f"{name}: {error}")
    _install({**modules, "__init__.pyi": _index(schemas)}, directory)
    if not only:
        wanted = {_file_name(name) for name in schemas}
        for path in directory.glob("*.py"):
            if path.name not in wanted and path.read_text().startswith(BANNER):
                path.unlink()
    return problems


def _file_name(schema_name: str) -> str:
    return f"{snake_case(schema_name)}.py"


def _index(names: Collection[str]) -> str:
    rows = (f"from .{snake_case(name)} import {name} as {name}" for name in names)
    return "\n".join([BANNER, *sorted(rows), ""])


def _module(name: str, text: str, known: Collection[str]) -> str:
    schema = parse_schema(text)
    if schema.name != name:
        raise SchemaError(f"the schema calls itself {schema.name!r}")
    if schema.is_request and response_name(name) not in known:
        raise SchemaError(f"there is no {response_name(name)}")
    return render(schema)


def _install(modules: Mapping[str, str], directory: Path) -> None:
    """Replace each changed file in one step, so that a running import never sees half of one."""
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".codegen-") as staging:
        drafts = [Path(staging, name) for name in modules]
        for draft in drafts:
            draft.write_text(modules[draft.name])
        if drafts:
            ruff = [sys.executable, "-m", "ruff", "format", "--quiet", "--no-cache"]
            subprocess.run([*ruff, "--config", ROOT / "pyproject.toml", *drafts], check=True)
        for draft in drafts:
            target = directory / draft.name
            if not target.exists() or target.read_text() != draft.read_text():
                os.replace(draft, target)
