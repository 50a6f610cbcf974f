"""A write gives no user new access, and a sweep removes only the store's temporary files."""

import os
import stat
import struct
import uuid

import pytest

from support.stores import format_put_headers, list_staged_uploads, read_tree, start_store
from support.waiting import wait_until

MIB = 1 << 20
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
FOREIGN_ID = 54321


def encode_acl(user_permissions):
    """Owner rw, FOREIGN_ID as given, group none, mask r and other none (linux/posix_acl.h)."""
    entries = [(0x01, 6, -1), (0x02, user_permissions, FOREIGN_ID), (0x04, 0, -1), (0x10, 4, -1),
               (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def get_mode(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.fixture(scope="module")
def daemon(start_for_module):
    return start_store(start_for_module)


@pytest.fixture
def file(daemon):
    """A file that the workers' user owns."""
    name = uuid.uuid4().hex
    assert daemon.client().put(f"/{name}", "old").status == 201
    return daemon.store / name


def replace_file(daemon, file, body=b"new"):
    assert daemon.client().put(f"/{file.name}", body).status == 204


@pytest.mark.parametrize("size", [3, 2 * MIB])
@pytest.mark.parametrize("old_mode, expected_mode", [
    (0o600, 0o600), (0o640, 0o640), (0o400, 0o400), (0o604, 0o604), (0o6750, 0o750)])
def test_replacement_preserves_the_mode(daemon, file, old_mode, expected_mode, size):
    file.chmod(old_mode)
    replace_file(daemon, file, bytes(size))
    assert get_mode(file) == expected_mode and file.read_bytes() == bytes(size)


def test_upload_is_private_and_gets_the_mode_at_commit(daemon, connection, file):
    connection.send(format_put_headers(f"/{file.name}", 2 * MIB) + bytes(MIB))
    wait_until(lambda: list_staged_uploads(daemon.store))
    assert get_mode(daemon.store / ".uploads") == 0o700
    file.chmod(0o600)
    assert connection.send_request(bytes(MIB)).status == 204
    assert get_mode(file) == 0o600


@pytest.mark.root
@pytest.mark.parametrize("owner, group, old_mode, expected_mode, expected_status", [
    (-1, FOREIGN_ID, 0o640, 0o600, 200), (-1, FOREIGN_ID, 0o604, 0o600, 200),
    (FOREIGN_ID, -1, 0o640, 0o640, 200), (FOREIGN_ID, FOREIGN_ID, 0o664, 0o644, 200),
    (FOREIGN_ID, FOREIGN_ID, 0o640, 0o200, 403)])
def test_change_of_owner_or_group_grants_nothing(daemon, file, owner, group, old_mode,
                                                 expected_mode, expected_status):
    os.chown(file, owner, group)
    file.chmod(old_mode)
    assert daemon.client().get(f"/{file.name}").status == expected_status
    replace_file(daemon, file)
    assert get_mode(file) == expected_mode
    assert daemon.client().get(f"/{file.name}").status == expected_status


def test_replacement_preserves_the_acl(daemon, file):
    os.setxattr(file, ACCESS_ACL, encode_acl(4))
    replace_file(daemon, file)
    assert os.getxattr(file, ACCESS_ACL) == encode_acl(4)


def test_replacement_gains_no_default_acl(daemon, file):
    file.chmod(0o640)
    staging_directory = daemon.store / ".uploads"
    os.setxattr(staging_directory, DEFAULT_ACL, encode_acl(4))
    replace_file(daemon, file)
    os.removexattr(staging_directory, DEFAULT_ACL)
    assert ACCESS_ACL not in os.listxattr(file) and get_mode(file) == 0o640


@pytest.mark.parametrize("old_tree, is_temporary", [
    (["folders/a/file"], True), (["folders/a/one", "folders/a/two"], False)])
def test_sweep_removes_only_temporary_files(start, old_tree, is_temporary):
    daemon = start_store(start)
    assert daemon.client().put("/file", "new").status == 201
    owner, staging_directory = (daemon.store / "file").stat().st_uid, daemon.store / ".uploads"
    assert daemon.stop() == 0
    foreign = ["notes.txt", "0123456789abcdef.txt", "0123456789ABCDEF", "0123456789abcde",
               "photos/a.jpg", "fedcba9876543210/file", *([] if is_temporary else old_tree)]
    temporary = ["0123456789abcdef", "0123456789abcdef.d/a/file", *old_tree]
    daemon.write({f"store/.uploads/{name}": "x" for name in foreign + temporary})
    for entry in staging_directory, *staging_directory.rglob("*"):
        os.chown(entry, owner, -1)
    staging_directory.chmod(0o755)
    daemon.launch()
    wait_until(lambda: get_mode(staging_directory) == 0o700)
    assert daemon.client().put("/new/directory/file", "new").status == 201
    assert daemon.stop() == 0
    assert sorted(read_tree(staging_directory)) == sorted(foreign)
