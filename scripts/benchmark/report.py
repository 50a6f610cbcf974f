"""Results as text: for the terminal, and as the table in docs/performance.md."""

import os
import platform
import re
from pathlib import Path

from benchmark.chart import draw_chart
from benchmark.model import REACTORD_NAME, Sample
from benchmark.results import Result, format_number

TABLE_START, TABLE_END = "<!-- scripts/bench --publish writes from here -->", "<!-- to here -->"


def format_result(result: Result) -> str:
    lines = []
    for name, outcome in result.outcomes.items():
        if isinstance(outcome, Sample):
            rate = "" if outcome.rate is None else f"{format_number(outcome.rate):>12} a second"
            p99 = "" if outcome.p99_ms is None else f"   p99 {format_number(outcome.p99_ms)} ms"
            value = format_number(outcome.value)
            lines.append(f"  {name:<14}{value:>9} {result.row.unit}{rate}{p99}")
        else:
            lines.append(f"  {name:<14}FAILED: {outcome}")
    ratio = f"{format_number(result.ratio)}x against {result.best_peer}; " if result.ratio else ""
    return "\n".join([*lines, f"  => {ratio}goal {result.goal}: {result.status}"])


def publish_results(results: list[Result], page: Path) -> None:
    prefix, rest = page.read_text().split(TABLE_START)
    table = [
        f"Measured on {_describe_machine()}.", "",
        "![reactord against the best peer on each workload](performance.svg)", "",
        "| Workload | Unit | reactord | Peers | Against the best | Goal "
        "| Requests a second (best peer) | p99 in ms (best peer) |",
        "|---|---|--:|---|--:|---|--:|--:|",
        *map(_format_table_row, results)]
    page.write_text("\n".join([prefix + TABLE_START, *table, rest[rest.index(TABLE_END):]]))
    page.with_suffix(".svg").write_text(draw_chart(results))


def _describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = ".".join(platform.release().split(".")[:2])
    model = models[0] if models else platform.machine()
    return f"{os.cpu_count()} CPUs ({model}), {system}, Linux {kernel}"


def _format_table_row(result: Result) -> str:
    values = {name: format_number(outcome.value) if isinstance(outcome, Sample) else "failed"
              for name, outcome in result.outcomes.items()}
    own_value = values.pop(REACTORD_NAME)
    ratio = f"{format_number(result.ratio)}x" if result.ratio else ""
    cells = [f"`{result.row.name}`: {result.row.title}", result.row.unit, own_value,
             ", ".join(f"{name} {value}" for name, value in values.items()),
             f"**{ratio}, behind**" if result.ratio and result.ratio < 1 else ratio,
             f"{result.goal}: " + ("met" if result.status == "met" else f"**{result.status}**"),
             _format_with_best_peer(result, "rate"), _format_with_best_peer(result, "p99_ms")]
    return f"| {' | '.join(cells)} |"


def _format_with_best_peer(result: Result, member: str) -> str:
    own_value, peer_value = (getattr(result.samples.get(name or ""), member, None)
                             for name in (REACTORD_NAME, result.best_peer))
    if own_value is None:
        return ""
    suffix = "" if peer_value is None else f" ({format_number(peer_value)})"
    return format_number(own_value) + suffix
