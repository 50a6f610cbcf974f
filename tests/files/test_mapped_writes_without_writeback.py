"""tmpfs and overlayfs ignore sync_file_range, which elsewhere makes a write through mmap update
the timestamps."""

import mmap
import subprocess
import time
from pathlib import Path

import pytest

from support.waiting import wait_until

MOUNT_OPTIONS = {"tmpfs": "mode=755", "overlay": "lowerdir=lower,upperdir=upper,workdir=work"}


@pytest.mark.root
@pytest.mark.parametrize("file_system", MOUNT_OPTIONS)
def test_second_write_to_mapped_page_changes_etag(start, file_system):
    mount = f'mount -t {file_system} -o {MOUNT_OPTIONS[file_system]} none www && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    daemon = start("[server]\nworkers = 2\n[route /]\nfiles = www",
                   dict.fromkeys(["www/", "lower/", "upper/", "work/"], ""), launch=False)
    if subprocess.run([*wrapper, "true"], cwd=daemon.dir, capture_output=True).returncode:
        pytest.skip(f"cannot mount {file_system}")
    daemon.launch(wrapper=wrapper)
    path = Path(f"/proc/{daemon.pid}/root{daemon.dir}/www/data")
    path.write_bytes(bytes(2 << 20))
    clients = [daemon.client() for _ in range(6)]
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:3] = b"one"
        wait_until(lambda: time.time() > path.stat().st_ctime + 2.1)
        old_etag, = {client.head("/data").headers["etag"] for client in clients}
        mapping[:3] = b"two"
    new_etag, = {client.head("/data").headers["etag"] for client in clients}
    assert new_etag != old_etag
    assert clients[0].head("/data", {"If-None-Match": new_etag}).status == 304
    response = clients[0].get("/data", {"If-Range": old_etag, "Range": "bytes=1-"})
    assert response.status == 200 and response.body.startswith(b"two")
