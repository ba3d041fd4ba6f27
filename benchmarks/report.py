"""Tables and charts."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.run import KAFKA, OURS, PEERS, Row, no_worse_than

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "build" / "bench"
README = ROOT / "README.md"
PAGE = ROOT / "docs" / "performance.md"


def table(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row.figures))
    lines = [["Measure", *columns, "Target"], ["---", *["--:"] * len(columns), "---"]]
    for row in rows:
        figures = [_figure(row, c) if c in row.figures else "" for c in columns]
        lines.append([row.measure, *figures, _verdicts(row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def against(commit: str, rows: Sequence[Row]) -> list[Row]:
    """The rows with one more target: to be little worse than the commit."""
    return [
        row._replace(targets=[*row.targets, no_worse_than(commit, is_rate=row.is_rate)])
        for row in rows
    ]


def keep(suite: str, rows: Sequence[Row], *, publish: bool) -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (OUTPUT / f"{suite}.md").write_text(table(rows) + "\n")
    _chart(rows, OUTPUT / f"{suite}.svg")
    if not publish:
        return
    if not _fill(PAGE, suite, table(rows)):
        raise SystemExit(f"{PAGE.name} has no section for the suite {suite}")
    if f"{suite}.svg" in PAGE.read_text():
        _chart(rows, PAGE.with_name(f"{suite}.svg"))
    _fill(README, suite, headlines(rows))


def headlines(rows: Sequence[Row]) -> str:
    """For the README: the medians alone, of the rows that continue no other."""
    main = [row._replace(ranges=None) for row in rows if not row.measure.startswith("...")]
    return "\n".join(line[: line.rindex("|", 0, -1) + 1] for line in table(main).splitlines())


def _fill(page: Path, suite: str, content: str) -> bool:
    section = re.compile(rf"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, found = section.subn(lambda _: content + "\n", page.read_text(), count=1)
    if found:
        page.write_text(text)
    return bool(found)


def _figure(row: Row, column: str) -> str:
    low, high = map(_number, row.ranges[column]) if row.ranges else ("", "")
    return _number(row.figures[column]) + (f" ({low} to {high})" if low != high else "")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdicts(row: Row) -> str:
    if any(target.subject for target in row.targets):  # the page states these once for all rows
        missed = [
            f"{target.subject} {target}: **missed**"
            for target in row.targets
            if target.subject and not target.met(row.figures[target.subject], row.figures)
        ]
        return "; ".join(missed) or "met"
    verdicts = []
    for target in row.targets:
        ours = row.figures.get(row.subject)
        met = None if ours is None else target.met(ours, row.figures)
        verdict = "" if met is None else ": met" if met else ": **missed**"
        earlier_commit = target.column in row.figures and target.column not in PEERS
        verdicts.append(f"{target}{verdict}{_ratios(row, target.column) if earlier_commit else ''}")
    return "; ".join(verdicts)


def _ratios(row: Row, column: str) -> str:
    """Ours over the column's, and that ratio's range over the rounds, to show the noise."""
    text = f"{row.figures[row.subject] / row.figures[column]:.2f} x"
    if row.rounds and len(row.rounds[row.subject]) > 1:
        ratios = [a / b for a, b in zip(row.rounds[row.subject], row.rounds[column], strict=True)]
        text += f", {len(ratios)} rounds from {min(ratios):.2f} to {max(ratios):.2f}"
    return f" ({text})"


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
