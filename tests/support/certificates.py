"""Test certificates, generated with the openssl command."""

import atexit
import dataclasses
import functools
import itertools
import pathlib
import shutil
import ssl
import subprocess
import tempfile
import time

SECONDS_PER_DAY = 86400
KEY_TYPES = {"ec": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa": ["rsa:2048"],
             "short rsa": ["rsa:512"]}
OPENSSL_CONFIG = """
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
default_crl_days = 30
copy_extensions = copy
policy = policy
[policy]
commonName = supplied
[with_key_id]
authorityKeyIdentifier = keyid
"""


@dataclasses.dataclass(frozen=True)
class Certificate:
    cert: pathlib.Path  # includes the chain
    key: pathlib.Path
    expiry: int

    @property
    def der(self):
        """The leaf, as getpeercert(binary_form=True) returns it."""
        end = "-----END CERTIFICATE-----\n"
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text().partition(end)[0] + end)

    def section(self, name="test"):
        return f"\n[certificate {name}]\ncert = {self.cert}\nkey = {self.key}\n"


class Authority:
    """A root CA, or an intermediate CA if it has a `parent`. `cert` is its certificate's path."""

    def __init__(self, name, parent=None):
        self._directory = pathlib.Path(tempfile.mkdtemp(prefix="reactord-authority-"))
        self._directory.chmod(0o755)
        atexit.register(shutil.rmtree, self._directory, ignore_errors=True)
        (self._directory / "ca.cnf").write_text(OPENSSL_CONFIG)
        (self._directory / "index.txt").touch()
        self._file_counter = itertools.count()
        self.cert, self._key = self._directory / "ca.pem", self._directory / "ca.key"
        signer = ["-CA", parent.cert, "-CAkey", parent._key] if parent else []
        self._run_openssl("req", "-x509", "-newkey", *KEY_TYPES["ec"], "-noenc", "-subj",
                          f"/CN={name}",
                          "-addext", "keyUsage=critical,keyCertSign,cRLSign", "-days", "365",
                          "-keyout", self._key, "-out", self.cert, *signer)
        self._chain = self.cert.read_text() if parent else ""

    def _run_openssl(self, *arguments):
        result = subprocess.run(["openssl", *arguments], cwd=self._directory, capture_output=True,
                                text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _run_ca(self, *arguments):
        return self._run_openssl("ca", "-batch", "-config", "ca.cnf", "-cert", self.cert,
                                 "-keyfile", self._key, *arguments)

    def issue(self, *names, key_type="ec", days=(-1, 89), alternative_names=True):
        """`names` may include IPv4 addresses. `days` is the validity period, relative to now."""
        stem = self._directory / str(next(self._file_counter))
        cert, key, request = (stem.with_suffix(suffix) for suffix in (".pem", ".key", ".csr"))
        san_list = ",".join(("IP:" if name[0].isdigit() else "DNS:") + name for name in names)
        extension = ["-addext", f"subjectAltName={san_list}"] if alternative_names else []
        self._run_openssl("req", "-new", "-newkey", *KEY_TYPES[key_type], "-noenc", *extension,
                          "-subj", f"/CN={names[0]}", "-keyout", key, "-out", request)
        times = [int(time.time() + count * SECONDS_PER_DAY) for count in days]
        start, end = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(each)) for each in times)
        leaf = self._run_ca("-notext", "-in", request, "-startdate", start, "-enddate", end)
        cert.write_text(leaf + self._chain)
        return Certificate(cert, key, times[1])

    def revoke(self, *certificates, with_key_id=False):
        """Revokes `certificates`, which may be intermediate CAs. Returns the CRL in PEM format."""
        for certificate in certificates:
            self._run_ca("-revoke", certificate.cert)
        return self._run_ca("-gencrl", *(["-crlexts", "with_key_id"] if with_key_id else []))


@functools.cache
def get_root_ca():
    """Returns the root CA that test clients trust."""
    return Authority("reactord test root")


@functools.cache
def get_localhost_certificate():
    return get_root_ca().issue("localhost", "127.0.0.1")
