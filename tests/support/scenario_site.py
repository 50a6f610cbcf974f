"""The configuration, files and backends that the scenarios in scenarios.py run against."""

import itertools
import random
import shutil
import ssl
import threading

from support.backend import Backend
from support.certificates import get_localhost_certificate, get_root_ca
from support.paths import write_files

KIB, MIB = 1 << 10, 1 << 20
NOISE = random.Random(1).randbytes(1100_000)  # too large for its first request to cache it
SMALL, MEDIUM, BODY = NOISE[:3000], NOISE[:100_000], NOISE[:600_000]
TEXT = b"".join(b"line %d\n" % number for number in range(2000))

TOKEN = "a-token-that-is-long-enough-to-be-accepted"
USER_COUNT = 200
# The hash of "secret", from `openssl passwd -5 -salt 'rounds=1000$salt'`.
PASSWORD_HASH = "$5$rounds=1000$salt$CCvcOM6b7TEJDPb37Aec/9UpOg4QhPNAxPpL9ZzjTB7"
FILES = {
    "www/missing.html": "no such page", "store/": "", "capped/": "", "www/tokens": TOKEN,
    "keys/tokens": TOKEN,
    "users": "".join(f"user{number}:{PASSWORD_HASH}\n" for number in range(USER_COUNT)),
}

INI = """
[server]
max_client_connections = 1000
access_log = www/access.log
{server_keys}
[listen main]
address = 127.0.0.1:$port
[route /]
files = www
listing = on
checksums = on
clean_urls = on
error_page = 404 /missing.html
header = X-Site: test
cors = *
[route /store]
store = store
write_tokens = www/tokens
[route /capped]
store = capped
anonymous_writes = on
max_size = 10k
evict = oldest
[route /keys]
store = keys
write_tokens = keys/tokens
[route /private]
respond = welcome
basic_auth = users
rate_limit = 100000/s
[route /closed]
respond = welcome
deny = 10.0.0.0/8, 127.0.0.0/8
[route /app]
proxy = {backend}
[route /secure]
proxy = https://127.0.0.1:{secure_port}
backend_ca = {root_ca}
backend_name = localhost
[route /moved]
redirect = https://example.com/
keep_path = on
[route /hash]
api = hash
[route /health]
api = health
[route /metrics]
api = metrics
[route /status]
api = status
[tcp echo]
address = 127.0.0.1:$port_echo
service = echo
max_connections = 100
[tcp sha256]
address = 127.0.0.1:$port_sha256
service = sha256
[tcp relay]
address = 127.0.0.1:$port_relay
relay = {backend}
"""

_HEX_NOISE = NOISE.hex().encode()
_name_counter = itertools.count()


def make_unique_name():
    return f"f{next(_name_counter)}"


def make_content(name, version, size):
    """Returns compressible text that depends only on the arguments."""
    offset = random.Random(f"{name} {version}").randrange(MIB)
    block = _HEX_NOISE[offset:offset + min(size, MIB - 1)]
    return (block * (size // len(block) + 1))[:size]


class VersionedFile:
    """A file whose content is a function of its version, so that a response can be verified while
    other threads replace the file."""

    def __init__(self, path, size):
        self.path, self.size = path, size
        self.version = -1
        self._lock = threading.Lock()
        self.replace()

    def replace(self):
        with self._lock:
            temporary_path = self.path.with_name(f".{self.path.name}")
            temporary_path.write_bytes(make_content(self.path.name, self.version + 1, self.size))
            temporary_path.rename(self.path)
            self.version += 1

    def list_contents_since(self, version):
        """Returns each content that the file has had since `version` was current."""
        with self._lock:
            versions = range(version, self.version + 1)
        return [make_content(self.path.name, each, self.size) for each in versions]


class Site:
    """The directory of one daemon. Any thread may use it."""

    def __init__(self, directory):
        self.dir = directory
        self._versioned_files = {}
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        write_files(directory, FILES | {"www/versioned/": ""})
        for name in "store", "capped", "keys":
            (directory / name).chmod(0o777)

    def get_versioned_file(self, name, size):
        """Returns the file at /versioned/`name`, which all scenarios share."""
        with self._lock:
            if name not in self._versioned_files:
                self._versioned_files[name] = VersionedFile(self.dir / "www/versioned" / name, size)
            return self._versioned_files[name]

    def reserve_path(self, relative_path):
        """Returns the absolute path, which `remove_reserved_paths` will delete."""
        vars(self._thread_state).setdefault("paths", []).append(self.dir / relative_path)
        return self.dir / relative_path

    def remove_reserved_paths(self):
        """Deletes the paths that the calling thread has reserved."""
        for path in vars(self._thread_state).pop("paths", []):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)  # a cancelled upload may still write here
            else:
                path.unlink(missing_ok=True)

    def create_directory(self, files, root="www"):
        """Writes `files` to a new directory in `root`, and returns its name."""
        directory = self.reserve_path(f"{root}/{make_unique_name()}")
        write_files(directory, {"./": ""} | files)
        directory.chmod(0o777)
        return directory.name


def send_chunked_response(peer, _):
    peer.send(f"HTTP/1.1 200 OK\r\nX-Long: {'x' * 5000}\r\nTransfer-Encoding: chunked\r\n\r\n")
    for offset in range(0, len(MEDIUM), 25_000):
        peer.send_chunk(MEDIUM[offset:offset + 25_000])
    peer.send_chunk(b"")


def send_nonconforming_response(peer, _):
    """Uses bare LF, obs-fold, a space before a colon, an invalid line and a padded chunk size."""
    peer.send(f"HTTP/1.1  200\nX-Folded : a\n\t{'b' * 5000}\nno colon\n"
              f"Transfer-Encoding: chunked\n\n{len(SMALL):x} \n".encode() + SMALL + b"\n0\n\n")


def echo_trailers(peer, request):
    body = b"".join(request.fragments)
    peer.respond(body, headers="".join(f"{name}: {value}\r\n"
                                       for name, value in peer.trailers.pairs))


def echo_after_upgrade(peer, _):
    peer.send("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    peer.send(peer.read(len(MEDIUM)))


def start_backends(stack):
    """Returns a plain backend and a TLS backend, which close with the ExitStack `stack`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(get_localhost_certificate().cert, get_localhost_certificate().key)
    backend = stack.enter_context(Backend())
    backend.add_handler(send_chunked_response, "/app/stream")
    backend.add_handler(send_nonconforming_response, "/app/nonconforming")
    backend.add_handler(echo_trailers, "/app/trailers")
    backend.add_handler(echo_after_upgrade, "/app/tunnel")
    return backend, stack.enter_context(Backend(tls=context))


def format_ini(backends, server_keys=""):
    """`backends` is the result of start_backends. `server_keys` are added to [server]."""
    backend, tls_backend = backends
    return INI.format(server_keys=server_keys, backend=backend, secure_port=tls_backend.port,
                      root_ca=get_root_ca().cert)
