"""Writing rows into the performance page, between its markers, and drawing its chart."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.rows import Row

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_name("speed.png")
_OURS, _PEER = "#1b6b3a", "#a9cdb4"


def write(targets: Sequence[Row], wide: Mapping[str, Sequence[Row]], machine: str) -> None:
    """`wide` holds each group of rows under its heading."""
    sections = {
        "machine": machine,
        "targets": _table(["Work", "Swath", "Peers", "Target", "Notes"], map(cells, targets)),
        "wide": "\n\n".join(f"### {title}\n\n{_wide_table(rows)}" for title, rows in wide.items()),
    }
    page = PAGE.read_text("utf-8")
    for name, text in sections.items():
        before, start, _, end, after = re.split(f"(<!-- /?{name} -->)", page)
        page = f"{before}{start}\n{text}\n{end}{after}"
    PAGE.write_text(page, "utf-8")
    _draw([row for row in targets if row.peers and row.target_ratio])


def cells(row: Row) -> list[str]:
    """A row's work, figure, peers, target and notes."""
    peers = [f"{name} {_figure(value)} ({_times(value / row.swath)})" for name, value in row.peers.items()]
    targets = [f"{row.target_ratio:g}×"] if row.target_ratio else []
    targets += [] if row.limit is None else [f"{row.limit:g} {row.unit}"]
    target = ", ".join(targets) + ("" if row.meets_target else ": **missed**")
    return [
        re.sub("^ +", "… ", row.work),
        f"{_figure(row.swath)} {row.unit}",
        "; ".join(peers),
        target,
        row.note,
    ]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 20 else f"{ratio:.1f}×"


def _wide_table(rows: Sequence[Row]) -> str:
    lines = ([work, figure, "; ".join(filter(None, rest))] for work, figure, *rest in map(cells, rows))
    return _table(["Work", "Swath", "Peers and notes"], lines)


def _table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *lines])


def _draw(rows: Sequence[Row]) -> None:
    """For each row, how many times faster Swath is than the target's peer and than the fastest."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FixedLocator, NullLocator

    figure = Figure((9, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes, most = figure.subplots(), 1.0
    for place, row in enumerate(rows):
        names = list(dict.fromkeys([next(iter(row.peers)), min(row.peers, key=row.peers.__getitem__)]))
        for number, name in enumerate(names):
            ratio, y = row.peers[name] / row.swath, place + 0.38 * (number - (len(names) - 1) / 2)
            axes.barh(y, ratio - 1, 0.34, left=1, color=_PEER if number else _OURS)
            end = max(ratio, 1 if number else row.target_ratio or 1)
            axes.annotate(
                f"{_times(ratio)} {name}", (end, y), (5, 0), textcoords="offset points", va="center"
            )
            if not number:
                (mark,) = axes.plot(row.target_ratio, y, "|", color="#e08a00", markersize=15, mew=2.5)
            most = max(most, ratio)
    axes.set(xscale="log", xlim=(1, 3 * most), xlabel="How many times faster Swath is, on the same cores")
    axes.set_yticks(range(len(rows)), [textwrap.fill(row.work, 24) for row in rows])
    axes.xaxis.set(major_locator=FixedLocator([1, 2, 5, 10, 20, 50, 100]), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([mark], ["Target"], loc="lower right", frameon=False)
    figure.savefig(CHART, dpi=110)
