"""The chart: a bar for each ratio, on a log scale so that a loss is as long as an equal win."""

import math
from fractions import Fraction
from html import escape

from benchmark.results import Result, format_number

WIDTH, TOP, ROW_HEIGHT = 800, 56, 20
BASELINE_X, DOUBLING_WIDTH = 385, 60  # the x coordinate of 1x, and the width of a factor of 2
TICKS = [Fraction(2) ** power for power in range(-4, 5)]
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .grid { stroke: #d0d7de } .mark { stroke: #1f2328; stroke-width: 2 }
.ahead { fill: #2f7ed8 } .behind { fill: #e0662b }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .grid { stroke: #30363d } .mark { stroke: #e6edf3 }
}
"""


def draw_chart(results: list[Result]) -> str:
    bars = [(result, result.ratio) for result in results if result.ratio]
    height = TOP + ROW_HEIGHT * len(bars) + 12
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
             f'width="{WIDTH}" height="{height}"><style>{STYLE}</style>',
             '<rect class="page" width="100%" height="100%"/>',
             _draw_text(WIDTH / 2, 20, "middle", "reactord against the best peer: behind to the "
                        "left, ahead to the right. A stroke marks the goal.")]
    for tick in TICKS:
        parts += [_draw_line("grid", _get_x(float(tick)), TOP - 6, height - 8),
                  _draw_text(_get_x(float(tick)), TOP - 12, "middle", f"{tick}x")]
    for index, (result, ratio) in enumerate(bars):
        parts += _draw_bar(result, ratio, TOP + ROW_HEIGHT * index)
    return "\n".join([*parts, "</svg>", ""])


def _draw_bar(result: Result, ratio: float, top: int) -> list[str]:
    left, right = sorted((BASELINE_X, _get_x(ratio)))
    parts = [_draw_text(12, top + 13, "start", result.row.name),
             f'<rect class="{"ahead" if ratio >= 1 else "behind"}" x="{left:.0f}" y="{top + 3}" '
             f'width="{max(right - left, 1):.0f}" height="{ROW_HEIGHT - 6}"/>',
             _draw_text(690, top + 13, "end", f"{format_number(ratio)}x"),
             _draw_text(700, top + 13, "start", result.best_peer or "")]
    if result.row.goal.ratio:
        parts.append(_draw_line("mark", _get_x(result.row.goal.ratio), top + 1,
                                top + ROW_HEIGHT - 1))
    return parts


def _get_x(ratio: float) -> float:
    clamped = min(max(ratio, float(TICKS[0])), float(TICKS[-1]))
    return BASELINE_X + DOUBLING_WIDTH * math.log2(clamped)


def _draw_text(x: float, y: float, anchor: str, content: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def _draw_line(css_class: str, x: float, top: float, bottom: float) -> str:
    return f'<path class="{css_class}" d="M{x:.0f} {top:.0f}V{bottom:.0f}"/>'
