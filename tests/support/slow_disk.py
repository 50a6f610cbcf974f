"""A FUSE disk that is slow, or stalls on demand. Mark its tests with `fuse`."""

import subprocess

from support.paths import get_test_program
from support.waiting import wait_until


class SlowDisk:
    """A context manager that mounts `directory/backing` at `directory/disk`. Writes to `backing`
    raise no inotify event on the mount, like another host's writes on NFS."""

    def __init__(self, directory, delay_ms=0):
        self.backing, self.path = directory / "backing", directory / "disk"
        self.backing.mkdir(exist_ok=True)
        self.path.mkdir()
        self.process = subprocess.Popen(
            [get_test_program("files/slow_disk"), self.backing, self.path, str(delay_ms)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        assert self.process.stdout.readline() == "ready\n"

    def _send_command(self, line):
        print(line, file=self.process.stdin)
        return int(self.process.stdout.readline())

    def stall(self):
        self._send_command("stall")

    def resume(self):
        self._send_command("resume")

    def get_stalled_count(self):
        """Returns the number of stalled operations."""
        return self._send_command("")

    def wait_until_stalled(self, count=1):
        wait_until(lambda: self.get_stalled_count() >= count, f"{count} stalled operations")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        self.process.communicate()
