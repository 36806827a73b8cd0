"""The figures as Markdown tables and as a chart."""

from __future__ import annotations

import statistics
from collections.abc import Container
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


def table(header: list[str], lines: list[list[str]]) -> list[str]:
    rows = [header, ["---"] * len(header), *lines]
    return ["\n".join(f"| {' | '.join(row)} |" for row in rows)] if lines else []


def tables(results: dict[str, Result]) -> str:
    speeds, costs = [], []
    amounts_by_subject: dict[str, list[list[str]]] = {}
    rows_by_conditions: dict[str, list[str]] = {}
    for row, result in results.items():
        rows_by_conditions.setdefault(result.conditions, []).append(f"`{row}`")
        for figure in result.figures:
            match figure:
                case Speed(work, ours, peer):
                    cpu, ratio = f"{statistics.median(ours.cpu_seconds):.2f}", f"**{figure.ratio:.2f}×**"
                    speeds.append([f"{work}, {ours.name}", seconds(ours), cpu, peer.name, seconds(peer), ratio])
                case Cost(work, case, normal):
                    ratio = f"**{figure.ratio:.2f}×**"
                    costs.append([f"{work}, {case.name}", seconds(case), normal.name, seconds(normal), ratio])
                case Amount(subject, what, value, unit):
                    amounts_by_subject.setdefault(subject, []).append([what, f"{number(value)} {unit}"])
    parts = [
        *table(["work", "seconds", "CPU seconds", "peer", "peer's seconds", "speed-up"], speeds),
        *table(["work", "seconds", "baseline", "baseline's seconds", "times as long"], costs),
        *(part for subject, lines in amounts_by_subject.items() for part in table([subject, "measured"], lines)),
        "\n".join(f"- {', '.join(rows)}: {conditions}." for conditions, rows in rows_by_conditions.items()),
    ]
    return "\n\n".join(parts)


def chart(speeds: list[Speed]) -> str:
    """A bar for each speed-up, and a line at the peer's speed."""
    left, span, top, step = 380, 400, 44, 26
    scale = span / max(1, *(speed.ratio for speed in speeds))
    width, height = left + span + 70, top + step * len(speeds) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#1f2933">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">Times as fast as the peer</text>',
    ]
    for index, speed in enumerate(speeds):
        y, end = top + index * step, left + speed.ratio * scale
        label = escape(f"{speed.work}, {speed.ours.name} / {speed.peer.name}".replace("`", ""))
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{end - left:.1f}" height="18" fill="#2f7bbf"/>',
            f'<text x="{end + 6:.1f}" y="{y + 14}">{speed.ratio:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{height - 26}" stroke="#7b8794" stroke-dasharray="3"/>',
        f'<text x="{left + scale:.1f}" y="{height - 10}" text-anchor="middle">the peer</text></svg>',
    ]
    return "\n".join(parts) + "\n"


def write_section(section: str, results: dict[str, Result], page: Path, charted_rows: Container[str]) -> None:
    opening = f'<!-- The benchmark writes "{section}" from here. -->'
    head, begin, rest = page.read_text().partition(opening)
    _, end, tail = rest.partition(END)
    if not end:
        raise Failure(f"{page} lacks the lines {opening} and {END}")
    shown = ""
    if figures := [figure for row, result in results.items() if row in charted_rows for figure in result.figures]:
        picture = page.with_suffix(".svg")
        picture.write_text(chart([figure for figure in figures if isinstance(figure, Speed)]))
        shown = f"![Speed-up over each peer]({picture.name})\n\n"
    page.write_text(f"{head}{begin}\n\n{shown}{tables(results)}\n\n{end}{tail}")
