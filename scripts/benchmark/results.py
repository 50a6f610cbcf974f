"""Compares a row's measurements, and stores the latest result of each row."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional

from benchmark.model import REACTORD_NAME, Row, Sample
from benchmark.runner import Outcome


def format_number(value: float) -> str:
    """Three significant digits, or all digits of the integer part."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


@dataclass(frozen=True)
class Result:
    row: Row
    outcomes: dict[str, Outcome]

    @property
    def samples(self) -> dict[str, Sample]:
        return {name: item for name, item in self.outcomes.items() if isinstance(item, Sample)}

    @property
    def best_peer(self) -> Optional[str]:
        peers = {name: sample.value for name, sample in self.samples.items()
                 if name != REACTORD_NAME}
        ranked = sorted(peers, key=peers.__getitem__, reverse=self.row.higher_is_better)
        return ranked[0] if ranked else None

    @property
    def ratio(self) -> Optional[float]:
        """Above 1, reactord is ahead."""
        if REACTORD_NAME not in self.samples or not self.best_peer:
            return None
        own, peer = self.samples[REACTORD_NAME].value, self.samples[self.best_peer].value
        if min(own, peer) <= 0:
            return None
        return own / peer if self.row.higher_is_better else peer / own

    @property
    def goal(self) -> str:
        if self.row.goal.limit is None:
            return f"{self.row.goal.ratio:g}x" if self.row.goal.ratio else "none"
        relation = "≥" if self.row.higher_is_better else "≤"
        return f"{relation} {self.row.goal.limit:g} {self.row.unit}"

    @property
    def status(self) -> str:
        goal, own = self.row.goal, self.outcomes.get(REACTORD_NAME)
        if not isinstance(own, Sample):
            return "failed" if own else "not judged"
        if goal.limit is not None:
            is_met = (own.value >= goal.limit if self.row.higher_is_better
                      else own.value <= goal.limit)
        elif goal.ratio is not None and self.ratio is not None:
            is_met = self.ratio >= goal.ratio
        else:
            return "not judged"
        return "met" if is_met else "missed"


def save(path: Path, result: Result) -> None:
    saved = json.loads(path.read_text()) if path.exists() else {}
    saved[result.row.name] = {name: asdict(item) if isinstance(item, Sample) else item
                              for name, item in result.outcomes.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(saved, indent=1))


def load(path: Path, rows: list[Row]) -> list[Result]:
    saved = json.loads(path.read_text())
    return [Result(row, {name: Sample(**item) if isinstance(item, dict) else item
                         for name, item in saved[row.name].items()})
            for row in rows if row.name in saved]
