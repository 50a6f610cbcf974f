"""Headless Chromium, for pages served on loopback."""

import os
import shutil
import subprocess
import tempfile

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
         "--disable-dev-shm-usage", "--enable-logging=stderr"]


def render_page(url, *flags, screenshot=None, size=(1280, 800), virtual_time_ms=2000, profile=None):
    """Loads `url` and advances its virtual time by `virtual_time_ms`. Returns the DOM as HTML, and
    the console lines. Calls with the same `profile` directory share the HTTP cache."""
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH: scripts/test installs it"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_profile:
        profile = profile or temporary_profile
        command = [program, *FLAGS, *flags, f"--user-data-dir={profile}", "--dump-dom",
                   "--window-size=%d,%d" % size, f"--virtual-time-budget={virtual_time_ms}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")  # required as root
        if screenshot:
            command.append(f"--screenshot={screenshot}")
        result = subprocess.run([*command, url], capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr
    return result.stdout, [line for line in result.stderr.splitlines() if ":CONSOLE" in line]
