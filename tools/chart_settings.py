"""Write the rules by which the Helm chart checks settings: `python -m tools.chart_settings`."""

import json
import re
from pathlib import Path
from typing import Any

from tinybroker.config import broker, kafka_only
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.security_settings import MECHANISMS
from tinybroker.config.setting import Setting
from tinybroker.config.topic import TopicConfig

FILE = Path(__file__).parents[1] / "kubernetes" / "tinybroker" / "settings.json"

Rule = dict[str, str]

# What `container/kubernetes/pod.py` sets, or what would undo that.
_OF_THE_CHART = {
    r"broker\.rack": "use rackLabel",
    r"ssl\.(key|trust)store\..*|ssl\.key\.password|ssl\.client\.auth": "use tls",
    r"sasl\.jaas\.config|sasl\.mechanism\..*": "use users",
    r"(advertised\.)?listeners|.*listener\.(names?|security\..*)|security\..*": "use external",
    r"(node|broker)\.id|process\.roles|(metadata\.)?log\.dirs?|http\.port"
    r"|controller\.quorum\.(voters|bootstrap\.servers|target\.voters)": "the chart decides it",
}


def _list_of(item: str) -> str:
    return rf"({item})( *, *({item}))*"


# By what a row says that it takes, where that is not a range or a set of words.
_PATTERNS = {
    "text": ".*",
    "a list": f"({_list_of('[^, ][^,]*')})?",
    "true or false": "(?i)true|false",
    "a number from 0 to 1": r"0?\.[0-9]+|0|1(\.0*)?|[1-9](\.[0-9]+)?e-0*[1-9][0-9]*",
    "1 to 9, or -1": "[1-9]|-1",
    "a list of rules": _list_of(r"DEFAULT|RULE:(\\.|[^\\/])*/(\\.|[^\\/])*/[LU]?"),
    "principals such as User:admin, with `;` between them": "([^;]*:[^;]*(;|$) *)*",
    "* or a list of PARTITION:NODE": rf"\*|({_list_of('[0-9]+:[0-9]+')})?",
}


def render() -> str:
    """One rule on each line. Numbers are text, since Helm would read them as floats."""
    tuning = {name: {"pattern": ".*"} for name in kafka_only.TUNING}
    of_brokers = {name: _rule(name, row) for name, row in BrokerConfig.SETTINGS.items()} | tuning
    for lesser, greater in broker._ORDERED:
        of_brokers[lesser] |= {"atMost": greater, "default": str(_default(lesser))}
        if greater not in broker._STRETCHED:
            of_brokers[greater] |= {"default": str(_default(greater))}
    of_topics = {
        name: _rule(name, row)
        for name, row in TopicConfig.SETTINGS.items()
        if not name.startswith("internal.")
    }
    of_topics["min.compaction.lag.ms"] |= {"atMost": "max.compaction.lag.ms"}
    sections = (
        f'"{kind}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(rules[name])}' for name in sorted(rules))
        + "\n}"
        for kind, rules in (("broker", of_brokers), ("topic", of_topics))
    )
    return "{" + ",\n".join(sections) + "}\n"


def _default(name: str) -> object:
    return BrokerConfig.SETTINGS[name].default


def _rule(name: str, row: Setting[Any]) -> Rule:
    for pattern, advice in _OF_THE_CHART.items():
        if re.fullmatch(pattern, name):
            return {"refused": advice}
    takes = row.takes
    if match := re.fullmatch(r"a whole number from (-?\d+) to (\d+)", takes):
        unit, low, high = row.synonyms.get(name, 1), int(match[1]), int(match[2])
        return {"min": str(low if low <= 0 else -(-low // unit)), "max": str(high // unit)}
    if name == "sasl.enabled.mechanisms":  # the nodes log in with the first
        takes = f"a non-empty list of {', '.join(MECHANISMS)}"
    return {"pattern": _pattern(takes), "takes": takes.replace("`", "")}


def _pattern(takes: str) -> str:
    def any_of(words: str) -> str:
        return "|".join(word.replace(".", r"\.") for word in words.split(", "))

    if takes in _PATTERNS:
        return _PATTERNS[takes]
    if match := re.fullmatch(r"one of (.*?)(, or empty)?", takes):
        return any_of(match[1]) + ("|" if match[2] else "")
    if match := re.fullmatch(r"a (non-empty )?list of (.*)", takes):
        return f"({_list_of(any_of(match[2]))}){'' if match[1] else '?'}"
    if match := re.fullmatch(r"`(.*)`", takes):
        return any_of(match[1]) + "|"
    if takes.startswith("false, since "):
        return "(?i)false"
    raise ValueError(f"no pattern for a setting that takes {takes!r}")


if __name__ == "__main__":
    FILE.write_text(render())
