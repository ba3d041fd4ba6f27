"""Tables and charts."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.run import KAFKA, OURS, Row

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "build" / "bench"
PAGE = ROOT / "docs" / "performance.md"


def table(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row.figures))
    lines = [["Measure", *columns, "Target"], ["---", *["--:"] * len(columns), "---"]]
    for row in rows:
        figures = [_number(row.figures[c]) if c in row.figures else "" for c in columns]
        lines.append([row.measure, *figures, _verdicts(row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def keep(suite: str, rows: Sequence[Row], *, publish: bool) -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (OUTPUT / f"{suite}.md").write_text(table(rows) + "\n")
    _chart(rows, OUTPUT / f"{suite}.svg")
    if not publish:
        return
    section = re.compile(rf"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, found = section.subn(lambda _: table(rows) + "\n", PAGE.read_text(), count=1)
    if not found:
        raise SystemExit(f"{PAGE.name} has no section for the suite {suite}")
    PAGE.write_text(text)
    if f"{suite}.svg" in text:
        _chart(rows, PAGE.with_name(f"{suite}.svg"))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdicts(row: Row) -> str:
    verdicts = []
    for target in row.targets:
        ours = row.figures.get(row.subject)
        met = None if ours is None else target.met(ours, row.figures)
        verdicts.append(f"{target}{'' if met is None else ': met' if met else ': **missed**'}")
    return "; ".join(verdicts)


def _chart(rows: Sequence[Row], path: Path) -> None:
    """How many times better than Kafka each peer is, on the measures that have a target."""
    rows = [row for row in rows if row.targets and {OURS, KAFKA} <= row.figures.keys()]
    if not rows:
        return
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    peers = list(dict.fromkeys(peer for row in rows for peer in row.figures if peer != KAFKA))
    figure = Figure(figsize=(9, 1 + 0.45 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(peers)
    for lane, peer in enumerate(peers):
        ratios = {
            index: (row.figures[peer] / row.figures[KAFKA])
            ** (1 if row.targets[0].at_least else -1)
            for index, row in enumerate(rows)
            if row.figures.get(peer)
        }
        places = [index - 0.4 + (lane + 0.5) * height for index in ratios]
        axes.bar_label(axes.barh(places, list(ratios.values()), height, label=peer), fmt=" %.1f")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row.measure for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("times better than Apache Kafka")
    axes.margins(x=0.1)
    axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tinybroker"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
