"""Runs the reactord binary, and asserts that it exits cleanly."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import textwrap

from support.certificates import get_localhost_certificate
from support.client import PROTOCOLS
from support.paths import BINARY, write_files
from support.ports import find_free_port
from support.raw_connection import RawConnection, open_socket
from support.waiting import TIMEOUT_SECONDS, wait_until

SERVER_DEFAULTS = {"workers": "1", "control": "$dir/control.sock"}
DEFAULT_LISTENERS = "[listen main]\naddress = 127.0.0.1:$port\n"
TLS_LISTENER = "\n[listen secure]\naddress = 127.0.0.1:$port_tls\ntls = on\n"
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
WORKER_CRASH = re.compile(r"worker.* (killed by|crashed|died|exited with|ended with)")


def run_reactord(*arguments, **options):
    """Runs a one-shot command, such as `check`, and returns the CompletedProcess."""
    result = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True,
                            errors="replace", timeout=TIMEOUT_SECONDS, **options)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def add_defaults(ini, tls=False):
    if not re.search(r"^\s*\[(listen|tcp)\b", ini, re.M):
        ini += "\n" + DEFAULT_LISTENERS
    if tls and "$port_tls" not in ini:
        ini += TLS_LISTENER
    if tls and "[certificate" not in ini:
        ini += get_localhost_certificate().section()
    if "[server]" not in ini:
        ini += "\n[server]\n"
    missing = [f"\n{key} = {value}" for key, value in SERVER_DEFAULTS.items()
               if not re.search(rf"^\s*{key}\s*=", ini, re.M)]
    return ini.replace("[server]", "[server]" + "".join(missing), 1)


class Daemon:
    """In ini text and arguments, $dir expands to the temporary directory, and $port and each
    $port_NAME to a free port, available as `port` and `ports["NAME"]`."""

    def __init__(self, directory, tls=False):
        self.tls = tls  # whether the ini gets a TLS listener on $port_tls, and a certificate
        self.dir = directory
        self.config = directory / "reactord.ini"
        self.control = directory / "control.sock"
        self.ports = collections.defaultdict(find_free_port)
        self.process = None
        self.expect_crash = False  # set by a test that kills a worker
        self.expect_status = 0     # None for any
        self._connections = contextlib.ExitStack()

    @property
    def port(self):
        return self.ports[""]

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.dir / "stderr.txt").read_text(errors="replace")

    @property
    def stdout(self):
        return (self.dir / "stdout.txt").read_text(errors="replace")

    def url(self, target="/"):
        return f"http://127.0.0.1:{self.port}{target}"

    def get_worker_pids(self):
        """Returns the pids of the supervisor's children."""
        output = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True).stdout
        return [int(pid) for pid in output.split()]

    def expand(self, text):
        text = re.sub(r"\$port(?:_(\w+))?", lambda name: str(self.ports[name[1] or ""]), text)
        return text.replace("$dir", str(self.dir))

    def write(self, files):
        write_files(self.dir, files)

    def configure(self, ini):
        """Writes the ini file, with one worker, a control socket and a listener unless given."""
        self.config.write_text(self.expand(add_defaults(textwrap.dedent(ini), self.tls)))

    def launch(self, arguments=None, env=(), wrapper=(), binary=BINARY, ready=True, **options):
        """`wrapper` is a command prefix; `options` are passed to Popen."""
        arguments = ["--config", self.config] if arguments is None else arguments
        command = [self.expand(str(argument)) for argument in (*wrapper, binary, *arguments)]
        with open(self.dir / "stdout.txt", "wb") as out, open(self.dir / "stderr.txt", "wb") as err:
            defaults = dict(stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=self.dir)
            self.process = subprocess.Popen(command, env=os.environ | dict(env),
                                            start_new_session=True, **defaults | options)
        if ready:
            self.wait_for_log(r"\bready\b")

    def wait_for_log(self, pattern, count=1):
        """Waits until the error log has matched `count` times, and returns the matches."""
        def find_matches():
            has_exited = self.process.poll() is not None
            matches = re.findall(pattern, self.log)
            assert len(matches) >= count or not has_exited, \
                f"exited without logging {pattern!r}:\n{self.log}"
            return matches if len(matches) >= count else None
        return wait_until(find_matches, f"{pattern!r} in the log")

    def run_command(self, *arguments):
        """Runs `reactord reload`, `status` and the like against this daemon."""
        return run_reactord(*arguments, "--config", self.config)

    def client(self, protocol="http1"):
        return self._connections.enter_context(PROTOCOLS[protocol](self))

    def connect(self, address=None, source=None):
        return self._connections.enter_context(
            RawConnection(open_socket(address or self.port, source)))

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def stop(self):
        """Closes the test's connections, sends SIGTERM and returns the exit status."""
        self._connections.close()
        self.signal(signal.SIGTERM)
        try:
            return self.wait()
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()
            raise AssertionError(
                f"still running {TIMEOUT_SECONDS} s after SIGTERM:\n{self.log}") from None

    def check_log(self):
        log = self.log
        assert not SANITIZER_REPORT.search(log), log
        assert self.expect_crash or not WORKER_CRASH.search(log), log

    def finish(self):
        if self.process:
            status = self.stop()
            self.check_log()
            assert self.expect_status in (status, None), f"exit status {status}:\n{self.log}"
