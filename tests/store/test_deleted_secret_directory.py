"""A PUT cannot recreate a secret whose parent directories were deleted."""

import shutil

import pytest

from support.stores import OPEN_STORE, start_store

TOKEN = "0123456789abcdef0123456789abcdef"


@pytest.mark.parametrize("token_path", ["store/etc/conf/tokens", "store/etc/./conf//tokens",
                                        "link/tokens"])
@pytest.mark.parametrize("deleted_path", ["etc", "etc/conf"])
def test_put_cannot_recreate_secret_in_deleted_directory(start, token_path, deleted_path):
    daemon = start_store(start, files={"store/etc/conf/tokens": TOKEN, "store2/": ""})
    (daemon.dir / "link").symlink_to("store/etc/conf")
    daemon.configure(f"{OPEN_STORE}[route /private]\nstore = store2\nwrite_tokens = {token_path}\n")
    assert daemon.run_command("reload").returncode == 0
    shutil.rmtree(daemon.store / deleted_path)
    client = daemon.client()
    for target in "/etc/conf/tokens", "/etc/conf/tokens.bak":
        assert client.put(target, TOKEN.upper().encode()).status == 404
    assert not (daemon.store / deleted_path).exists()
    for target in "/conf/tokens", "/other/etc/conf/tokens", "/etc/other/tokens", "/etc/conf/notes":
        assert client.put(target, b"text").status == 201
