"""Every name, argument, command, flag, setting and metric of a release is still there."""

import ast
import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.releases.history import RELEASES
from tests.support.processes import run

PROGRAM = Path(__file__).with_name("public_face.py")
REQUIRES = " requires only "


def facts(release, env=None):
    """What is true of the code that `env` selects, among the things in the release's manual."""
    command = [sys.executable, PROGRAM, release.source / "docs"]
    return set(json.loads(run(command, env=env, timeout=280).stdout))


@pytest.fixture(scope="module")
def promised(release):
    return facts(release, release.env)


def broken(promised, present):
    """The promises that no longer hold. To require less than before breaks no caller."""
    required = dict(each.split(REQUIRES) for each in present if REQUIRES in each)

    def requires_less(fact):
        path, _, before = fact.partition(REQUIRES)
        if not before or path not in required:
            return False
        return Counter(ast.literal_eval(required[path])) <= Counter(ast.literal_eval(before))

    return sorted(each for each in promised - present if not requires_less(each))


def test_nothing_is_gone_or_changed(release, promised):
    assert broken(promised, facts(release)) == []


def test_requiring_more_or_something_else_breaks_a_promise():
    promise = f"f{REQUIRES}['a']"
    assert broken({promise}, {f"f{REQUIRES}[]"}) == []
    for present in (f"f{REQUIRES}['a', 'a']", f"f{REQUIRES}['b']", f"g{REQUIRES}[]"):
        assert broken({promise}, {present}) == [promise]


def first_cells(page):
    """The code in the first cell of each row of a page's tables."""
    cells = re.findall(r"^\| (`.*?) \|(?!.*\n\|---)", page, re.MULTILINE)
    return [code for cell in cells for code in re.findall(r"`([^`]+)`", cell)]


def unchecked(patterns, promised):
    assert patterns, "the manual was not understood"
    text = "\n".join(promised)
    return sorted(each for each in patterns if not re.search(each, text))


def test_the_check_covers_the_python_api_of_the_manual(release, promised):
    page = release.page("api.md")
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", page)
    names = {re.match(r"\w*", code)[0] for code in first_cells(page)} | {name for name, _ in calls}
    wanted = {rf"[. ]{name} (exists|is a)" for name in names - {""}}
    for name, arguments in calls:
        wanted |= {
            rf"\.{name} takes {each}," for each in re.findall(r"(?<![=\w\"])[a-z_]+", arguments)
        }
    options = re.findall(r"`(\w+)`", re.search(r"mark\.kafka.* with (.*)", page)[1])
    wanted |= {f"the marker takes {name}" for name in options}
    assert unchecked(wanted, promised) == []


def test_the_check_covers_the_flags_of_the_manual(release, promised):
    pages = "".join(map(release.page, ["commands.md", "spark.md", "security.md", "monitoring.md"]))
    flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", pages)) - {"--help"}
    assert unchecked({rf"takes {flag}\b" for flag in flags}, promised) == []


def test_the_check_covers_the_settings_of_the_manual(release, promised):
    page = release.page("settings.md")
    aliases = re.findall(r"[Oo]r `([a-z]+\.[a-z.]+)`", page)
    without_effect = page.partition("## Accepted without effect")[2].partition("\n## ")[0]
    names = [*first_cells(page), *aliases, *re.findall(r"`([a-z.]+)[`=]", without_effect)]
    assert unchecked({f"setting {re.escape(name)} " for name in names}, promised) == []


def test_the_check_covers_the_metrics_of_the_manual(release, promised):
    section = release.page("monitoring.md").partition("## Metrics")[2]
    wanted = set()
    for names, labels in re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.MULTILINE):
        for name in re.findall(r"`(\w+)`", names):
            wanted.add(f"metric tinybroker_{name} is a")
            for label in re.findall(r"`(\w+)`", labels):
                wanted.add(f"metric tinybroker_{name} has the label {label}")
    assert unchecked(wanted, promised) == []


# In the first release's source, which never changes: a file, a text, its replacement, and what
# the check must then miss.
DAMAGE = [
    ("__init__.py", '"Fault": "testing.faults",', "", "tinybroker.Fault exists"),
    ("testing/node.py", "def wipe(", "def erase(", "tinybroker.Node.wipe is a method"),
    (
        "spark/api.py",
        'label: str = ""',
        'label: str = "x"',
        "tinybroker.spark.load takes label with the default ''",
    ),
    (
        "spark/api.py",
        "query: str,\n    *,",
        "*,\n    query: str,",
        "tinybroker.spark.sql takes query, positional or keyword at 1",
    ),
    (
        "spark/api.py",
        "allow_pending: bool = False,",
        "allow_pending: bool = False, more: int,",
        "tinybroker.spark.audit requires only ['spark', 'topic', 'directory', 'bootstrap_servers']",
    ),
    (
        "cli/root.py",
        '"run": "Run a command beside a throwaway cluster.",',
        "",
        "`tinybroker run` is a command",
    ),
    ("cli/consume.py", '"--max"', '"--most"', "`tinybroker consume` takes --max"),
    (
        "config/broker_settings.py",
        "delete_topic_enable =",
        "delete_topics =",
        "setting delete.topic.enable of a broker exists",
    ),
    (
        "config/broker_settings.py",
        "controlled_shutdown_enable = boolean(True",
        "controlled_shutdown_enable = boolean(False",
        "setting controlled.shutdown.enable of a broker has the default 'true'",
    ),
    (
        "config/kafka_only.py",
        "num.io.threads",
        "num.disk.threads",
        "setting num.io.threads may be '1'",
    ),
    (
        "node/metrics/families.py",
        '"led_partitions"',
        '"led"',
        "metric tinybroker_led_partitions is a gauge",
    ),
    ("pytest_plugin.py", "def kafka_spark(", "def spark(", "fixture kafka_spark exists"),
    ("pytest_plugin.py", '"tls", "users")', '"users")', "the marker takes tls"),
]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES[:1], indirect=True)
def test_the_check_notices_each_kind_of_damage(release, promised, tmp_path):
    damaged = release._replace(packages=shutil.copytree(release.packages, tmp_path / "packages"))
    for name, text, replacement, _ in DAMAGE:
        path = damaged.packages / "tinybroker" / name
        assert text in path.read_text(), (name, text)
        path.write_text(path.read_text().replace(text, replacement))
    missing = broken(promised, facts(release, damaged.env))
    assert [fact for *_, fact in DAMAGE if fact not in missing] == []
