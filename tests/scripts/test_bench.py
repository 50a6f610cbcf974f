"""The benchmark's bookkeeping. Nothing here is timed."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

from support.paths import REPOSITORY


def test_rows_that_were_run_are_published_with_their_losses(tmp_path):
    for directory in ("scripts", "docs"):
        shutil.copytree(REPOSITORY / directory, tmp_path / directory)
    results = tmp_path / "results.json"
    results.write_text(json.dumps({
        "small": {"reactord": {"value": 4}, "nginx": {"value": 8}, "h2o": {"value": 6}},
        "churn": {"reactord": {"value": 20}, "nginx": {"value": 10}, "h2o": "did not start"},
        "tree": {"reactord": "got the wrong body", "nginx": {"value": 10}},
        "hash-large": {"reactord": {"value": 900}, "node": {"value": 700},
                       "openssl speed": {"value": 1000}},
    }))
    subprocess.run([tmp_path / "scripts/bench", "--publish", "--results", results], check=True)

    page = (tmp_path / "docs/performance.md").read_text().partition("<!-- to here -->")[0]
    lines = {line.split("`")[1]: line for line in page.splitlines() if line.startswith("| `")}
    assert "| 1.50x | 1.15x: met |" in lines["small"]
    assert "h2o failed | **0.500x, behind** | 1x: **missed** |" in lines["churn"]
    assert "**failed**" in lines["tree"]
    assert "| **0.900x, behind** | 0.8x: met |" in lines["hash-large"]
    assert "pipelined" not in lines
    chart = ElementTree.parse(tmp_path / "docs/performance.svg")
    kinds = [bar.get("class") for bar in chart.iterfind("{*}rect")]
    assert kinds == ["page", "ahead", "behind", "behind"]
