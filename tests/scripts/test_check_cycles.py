import subprocess

import pytest

from support.paths import REPOSITORY


@pytest.mark.parametrize("calls, has_cycle", [
    ({"a": "b", "b": "c", "c": "puts"}, False),
    ({"a": "b", "b": "a"}, True),
    ({"a": "b", "b": "c", "c": "a"}, True),
])
def test_call_cycles_are_reported(tmp_path, calls, has_cycle):
    for caller, callee in calls.items():
        (tmp_path / f"{caller}.c").write_text(
            f"int {callee}(const char *); int {caller}(const char *s) {{ return {callee}(s); }}")
        subprocess.run(["cc", "-c", f"{caller}.c"], cwd=tmp_path, check=True)
    result = subprocess.run([REPOSITORY / "scripts/check-cycles", *tmp_path.glob("*.o")],
                            capture_output=True, text=True)
    assert result.returncode == has_cycle
    assert ("a.o (b)" in result.stderr) == has_cycle
