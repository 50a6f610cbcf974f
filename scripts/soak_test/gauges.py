# mypy: disable-error-code="import"
"""Detects growth in the memory and descriptor count of processes."""

from dataclasses import dataclass, field

from support.processes import get_descriptors, get_process_status


def compute_baseline(samples: list[int]) -> int:
    """Returns the 10th percentile: a supervisor's usage dips while it replaces a worker."""
    return sorted(samples)[len(samples) // 10]


@dataclass
class Gauge:
    """Requests in flight add noise to the high samples, while a leak also raises the low ones."""

    name: str
    tolerance: int
    samples: list[int] = field(default_factory=list)

    def compute_baselines(self) -> tuple[int, int]:
        """Returns the baselines of the middle and last thirds. Caches fill during the first."""
        third = len(self.samples) // 3
        return compute_baseline(self.samples[third:2 * third]), compute_baseline(
            self.samples[2 * third:])

    def is_flat(self) -> bool:
        earlier, later = self.compute_baselines()
        return later - earlier <= self.tolerance


class ResourceMonitor:
    def __init__(self, name: str, pids: list[int], memory_tolerance_kib: int,
                 descriptor_tolerance: int) -> None:
        self.pids = pids
        self.memory = Gauge(f"KiB of memory in {name}", memory_tolerance_kib)
        self.descriptors = Gauge(f"descriptors in {name}", descriptor_tolerance)

    def sample(self) -> None:
        self.memory.samples.append(
            sum(int(get_process_status(pid)["RssAnon"].split()[0]) for pid in self.pids))
        self.descriptors.samples.append(sum(len(get_descriptors(pid)) for pid in self.pids))
