"""Compiles the hot modules with mypyc where that works. Their source is the fallback."""

import os
import platform
import sys
from pathlib import Path
from typing import Any

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

# What every record passes through. docs/protocol.md has the rules for code in these.
COMPILED_MODULES = [
    "protocol/tinybroker_protocol/records/walk.py",
    "broker/tinybroker/ports/timeouts.py",
    "broker/tinybroker/rpc/frames.py",
    "broker/tinybroker/log/replication/isr.py",
    "broker/tinybroker/log/replication/leader_partition.py",
    "broker/tinybroker/log/fetch/delayed_fetch.py",
    "broker/tinybroker/log/fetch/fetch_session.py",
    "broker/tinybroker/server/network/connection.py",
    "broker/tinybroker/server/network/fair_scheduler.py",
    "broker/tinybroker/server/network/pipeline.py",
    "broker/tinybroker/server/network/produce_runs.py",
    "broker/tinybroker/server/network/request_context.py",
    "broker/tinybroker/server/network/streams.py",
    "broker/tinybroker/server/apis/produce/produce.py",
]


class MaybeCompiled(Distribution):
    """Has a build step for extensions, although they are known only once mypyc has run."""

    def has_ext_modules(self) -> bool:
        wanted = os.environ.get("TINYBROKER_PURE_PYTHON", "") in ("", "0")
        return wanted and platform.python_implementation() == "CPython"


class CompileOrFallBack(build_ext):
    def run(self) -> None:
        if self.editable_mode or self.inplace:
            return  # An extension beside its source would hide every later edit.
        try:
            built = self._compile()
        except (Exception, SystemExit) as error:
            built = []
            print(f"tinybroker: compiling failed, so using pure Python: {error}", file=sys.stderr)
        for extension in [
            *Path(self.build_lib).rglob("*.so"),
            *Path(self.build_lib).rglob("*.pyd"),
        ]:
            if extension not in built:  # of a failed build, or of an earlier one
                extension.unlink()

    def _compile(self) -> list[Path]:
        from mypyc.build import mypycify

        flags = ["--config-file=", f"--cache-dir={self.build_temp}/mypy"]
        flags += ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
        extensions: list[Any] = mypycify(
            [*flags, *COMPILED_MODULES],
            opt_level="1",
            debug_level="0",
            group_name="tinybroker_protocol.modules",
            target_dir=f"{self.build_temp}/mypyc",
        )
        self.distribution.ext_modules = extensions
        compiler = build_ext(self.distribution)
        compiler.ensure_finalized()
        compiler.run()
        return [Path(each) for each in compiler.get_outputs()]


setup(distclass=MaybeCompiled, cmdclass={"build_ext": CompileOrFallBack})
