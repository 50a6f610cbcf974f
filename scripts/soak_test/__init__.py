"""The implementation of scripts/soak, on the test suite's daemon, clients and scenarios."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))
