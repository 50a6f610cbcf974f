"""The soak test passes on a correct daemon, and detects incorrect responses and leaks."""

import os
import re
import subprocess

import pytest

from support.paths import BINARY, REPOSITORY


def run_soak(binary, seconds):
    return subprocess.run([REPOSITORY / "scripts/soak", "--seconds", str(seconds)], text=True,
                          capture_output=True, env=os.environ | {"REACTORD": str(binary)})


def test_short_soak_passes():
    result = run_soak(BINARY, 4)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d scenarios", result.stdout) and re.search(r"\d kills", result.stdout)


def test_incorrect_byte_fails_the_soak(tmp_path):
    wrapper = tmp_path / "reactord"
    wrapper.write_text('#!/bin/sh\n[ "$1" != --config ] || sed -i s/welcome/welcomb/ "$2"\n'
                       f'exec {BINARY} "$@"\n')
    wrapper.chmod(0o755)
    result = run_soak(wrapper, 60)
    assert result.returncode == 1 and "welcomb" in result.stderr, result.stderr


@pytest.mark.parametrize("get_sample, is_flat", [
    (lambda time: min(time, 100) + 50 * (time % 7), True),  # warm-up, then request noise
    (lambda time: time // 10 + 50 * (time % 7), False),
    (lambda time: 0 if time == 150 else 20, True),
], ids=["warm-up", "leak", "dip"])
def test_leak_is_distinguished_from_noise(monkeypatch, get_sample, is_flat):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    from soak_test.gauges import Gauge
    assert Gauge("", 5, [get_sample(time) for time in range(300)]).is_flat() == is_flat
