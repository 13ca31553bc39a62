"""Draws a sweep's CSV as a chart, with a dot for each case, and prints its table in Markdown.

    python tests/sweep/chart.py docs/figures/sweep.svg sweep.csv
    python tests/sweep/chart.py docs/figures/sweep.svg before.csv after.csv

Each library has a lane in each section, and the last one is in colour. All shapes share the lane.
A case that is within its budget counts as near the limit, and is blue.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from results import Result, grouped, read, tables, within_budget

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 90, 640, 44, 46
LANE, GAP = 20, 12
WITHIN, OVER, EARLIER, INK, RULE = "#2a6fb0", "#d9622b", "#9aa3ad", "#24292f", "#e3e6ea"
TICKS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50)


class Axis:
    """Logarithmic, and wide enough for every case and for the limit."""

    def __init__(self, results: Sequence[Result]) -> None:
        limits = [1, *(result.limits for result in results)]
        self.least, self.most = min(limits) / 1.1, max(limits) * 1.1

    def x(self, limits: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * math.log(limits / self.least, self.most / self.least))


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = INK) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def dots(points: set[tuple[int, int]], colour: str) -> str:
    """As one path of round caps, which takes a third of the bytes of circles."""
    moves = "".join(f"M{x} {y}h0" for x, y in sorted(points))
    return f'<path d="{moves}" stroke="{colour}" stroke-width="3.5" stroke-linecap="round" opacity=".8"/>'


def grid(axis: Axis, bottom: int) -> Iterator[str]:
    for tick in TICKS:
        if axis.least <= tick <= axis.most:
            x, colour = axis.x(tick), INK if tick == 1 else RULE
            yield f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{colour}"/>'
            yield text(x, bottom + 15, f"{tick:g}")
    yield text(axis.x(1), TOP - 12, "the limit")
    yield text(WIDTH - 10, TOP - 12, "near the limit", "end")
    yield text((LEFT + RIGHT) / 2, bottom + 35, "time of a call over that of a bare cast: less is better")


def lane(axis: Axis, top: int, results: Sequence[Result], is_last: bool) -> Iterator[str]:
    points: dict[str, set[tuple[int, int]]] = {}
    for index, result in enumerate(results):
        colour = EARLIER if not is_last else WITHIN if result.budgets <= 1 else OVER
        points.setdefault(colour, set()).add((axis.x(result.limits), top + 2 + 7 * index % (LANE - 3)))
    yield from (dots(own, colour) for colour, own in points.items())
    yield text(WIDTH - 10, top + LANE / 2 + 4, within_budget(results), "end", INK if is_last else EARLIER)


def draw(results: Sequence[Result]) -> str:
    axis, sections, libraries = Axis(results), grouped(results, "section"), list(grouped(results, "library"))
    pitch = LANE * len(libraries) + GAP
    bottom = TOP + pitch * len(sections) - GAP // 2
    parts = [*grid(axis, bottom), text(10, 16, " above ".join(libraries), "start")]
    for row, (section, of_section) in enumerate(sections.items()):
        top = TOP + row * pitch
        parts.append(f'<path d="M10 {top + pitch - GAP // 2}H{WIDTH - 10}" stroke="{RULE}"/>')
        parts.append(text(10, top + (pitch - GAP) / 2 + 4, section, "start"))
        for library, own in grouped(of_section, "library").items():
            parts += lane(axis, top + LANE * libraries.index(library), own, library == libraries[-1])
    size = f'width="{WIDTH}" height="{bottom + BOTTOM}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    everything = [result for name in sys.argv[2:] for result in read(Path(name))]
    Path(sys.argv[1]).write_text(draw(everything))
    print(tables(everything))
