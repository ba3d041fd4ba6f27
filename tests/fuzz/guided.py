"""Coverage-guided fuzzing: `python -m tests.fuzz.guided TARGET [libFuzzer's options]`.

It needs `pip install atheris`. A failing input is saved under build/fuzz, and is replayed by giving
its path as the only option.
"""

import logging
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tinybroker", "tinybroker_protocol"]):
    from tests.fuzz.targets import TARGETS, check
    from tinybroker_protocol.codec.source import Source

OUTPUT = Path(__file__).parents[2] / "build" / "fuzz"
DEFAULTS = ["-max_total_time=60", "-max_len=4096", "-timeout=20", "-rss_limit_mb=1024"]


def main(name="", *options):
    if name not in TARGETS:
        sys.exit(f"Name a target: {', '.join(TARGETS)}")
    # The codec compiles its readers at run time, where no import hook sees them.
    build = Source.build
    Source.build = lambda source: atheris.instrument_func(build(source))
    logging.disable()
    target, corpus = TARGETS[name], OUTPUT / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        target.parse(seed)
        (corpus / f"seed-{number}").write_bytes(seed)
    replays = any(not option.startswith("-") for option in options)
    arguments = [*DEFAULTS, f"-artifact_prefix={corpus}-", "-print_final_stats=1", *options]
    arguments += [] if replays else [str(corpus)]
    atheris.Setup([sys.argv[0], *arguments], lambda data: check(target, data))
    atheris.Fuzz()


main(*sys.argv[1:])
