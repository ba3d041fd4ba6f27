"""Compiles the hot modules with mypyc where that works. Their source is the fallback."""

import os
import platform
import sys
from pathlib import Path
from typing import Any

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

# Leaf modules only: each is compiled without a look at the rest of the project.
COMPILED_MODULES = ["protocol/tinybroker_protocol/records/walk.py"]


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
            self._compile()
        except (Exception, SystemExit) as error:
            for leftover in [*Path(self.build_lib).rglob("*.so")]:
                leftover.unlink()
            print(f"tinybroker: compiling failed, so using pure Python: {error}", file=sys.stderr)

    def _compile(self) -> None:
        from mypyc.build import mypycify

        flags = ["--config-file=", "--follow-imports=skip", f"--cache-dir={self.build_temp}/mypy"]
        extensions: list[Any] = mypycify(
            [*flags, *COMPILED_MODULES], debug_level="0", target_dir=f"{self.build_temp}/mypyc"
        )
        self.distribution.ext_modules = extensions
        compiler = build_ext(self.distribution)
        compiler.ensure_finalized()
        compiler.run()


setup(distclass=MaybeCompiled, cmdclass={"build_ext": CompileOrFallBack})
