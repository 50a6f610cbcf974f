"""Each module here lists its workloads in ROWS, and its position in the table in ORDER."""

import importlib
import pkgutil

from benchmark.model import Row


def get_all_rows() -> list[Row]:
    workloads = [importlib.import_module(f"{__name__}.{module.name}")
                 for module in pkgutil.iter_modules(__path__)]
    return [row for workload in sorted(workloads, key=lambda workload: int(workload.ORDER))
            for row in workload.ROWS]
