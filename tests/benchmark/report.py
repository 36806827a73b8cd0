"""The figures as Markdown tables and as a chart."""

from __future__ import annotations

import statistics
from html import escape
from pathlib import Path

from figures import Amount, Cost, Result, Speed
from processes import Failure
from timing import Times

END = "<!-- The benchmark writes up to here. -->"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def seconds(times: Times) -> str:
    spread = f" ({number(min(times.seconds))}–{number(max(times.seconds))})" if len(times.seconds) > 1 else ""
    return number(times.median) + spread


def verdict(mark: float | None, value: float, at_most: bool, unit: str = "×") -> str:
    if mark is None:
        return ""
    shown = f"{mark:,.0f}" if mark >= 100 else f"{mark:.3g}"
    return f"{shown}{unit}, {'met' if (value <= mark if at_most else value >= mark) else '**missed**'}"


def table(header: list[str], lines: list[list[str]]) -> list[str]:
    rows = [header, ["---"] * len(header), *lines]
    return ["\n".join(f"| {' | '.join(row)} |" for row in rows)] if lines else []


def tables(results: dict[str, Result]) -> str:
    speeds, costs, amounts = [], [], []
    rows_by_conditions: dict[str, list[str]] = {}
    for row, result in results.items():
        rows_by_conditions.setdefault(result.conditions, []).append(f"`{row}`")
        for figure in result.figures:
            match figure:
                case Speed(work, ours, peer, mark):
                    cpu = f"{statistics.median(ours.cpu_seconds):.2f}"
                    outcome = [f"**{figure.ratio:.2f}×**", verdict(mark, figure.ratio, at_most=False)]
                    speeds.append([f"{work}, {ours.name}", seconds(ours), cpu, peer.name, seconds(peer), *outcome])
                case Cost(work, case, normal, mark):
                    outcome = [f"**{figure.ratio:.2f}×**", verdict(mark, figure.ratio, at_most=True)]
                    costs.append([f"{work}, {case.name}", seconds(case), normal.name, seconds(normal), *outcome])
                case Amount(what, value, unit, most, least):
                    bounds = [("at most", most, True), ("at least", least, False)]
                    aims = [f"{words} {verdict(mark, value, upper, '')}" for words, mark, upper in bounds if mark]
                    amounts.append([what, f"{number(value)} {unit}", "; ".join(aims)])
    parts = [
        *table(["work", "seconds", "CPU seconds", "peer", "its seconds", "speed-up", "aim: at least"], speeds),
        *table(["work", "seconds", "beside", "its seconds", "time taken", "aim: at most"], costs),
        *table(["quantity", "measured", "aim"], amounts),
        "\n".join(f"- {', '.join(rows)}: {conditions}." for conditions, rows in rows_by_conditions.items()),
    ]
    return "\n\n".join(parts)


def chart(speeds: list[Speed]) -> str:
    """A bar for each speed-up, a tick at its aim, and a line where the peer stands."""
    left, span, top, step = 380, 400, 44, 26
    scale = span / max(1, *(max(speed.ratio, speed.mark or 0) for speed in speeds))
    width, height = left + span + 70, top + step * len(speeds) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#1f2933">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the peer (a black tick marks the aim)</text>',
    ]
    for index, speed in enumerate(speeds):
        y, end, mark = top + index * step, left + speed.ratio * scale, left + (speed.mark or 0) * scale
        label = escape(f"{speed.work}, {speed.ours.name} / {speed.peer.name}".replace("`", ""))
        colour = "#2f7bbf" if speed.ratio >= (speed.mark or 0) else "#d9822b"
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{end - left:.1f}" height="18" fill="{colour}"/>',
            f'<rect x="{mark - 1:.1f}" y="{y - 2}" width="2" height="22"/>',
            f'<text x="{max(end, mark) + 6:.1f}" y="{y + 14}">{speed.ratio:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{height - 26}" stroke="#7b8794" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.1f}" y="{height - 10}" text-anchor="middle">the peer</text></svg>',
    ]
    return "\n".join(parts) + "\n"


def write_section(section: str, results: dict[str, Result], page: Path, with_chart: bool) -> None:
    opening = f'<!-- The benchmark writes "{section}" from here. -->'
    head, begin, rest = page.read_text().partition(opening)
    _, end, tail = rest.partition(END)
    if not end:
        raise Failure(f"{page} lacks the lines {opening} and {END}")
    shown = ""
    if with_chart:
        figures = [figure for result in results.values() for figure in result.figures]
        picture = page.with_suffix(".svg")
        picture.write_text(chart([figure for figure in figures if isinstance(figure, Speed) and figure.mark]))
        shown = f"![Speed-up over each peer]({picture.name})\n\n"
    page.write_text(f"{head}{begin}\n\n{shown}{tables(results)}\n\n{end}{tail}")
