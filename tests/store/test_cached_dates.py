"""A write accepts the Last-Modified date that a GET serves from the cache."""

import time

from support.stores import start_store
from support.waiting import wait_until


def wait_until_settled(path):
    wait_until(lambda: time.time() > path.stat().st_ctime + 2.1)


def test_served_date_is_accepted_after_chmod_of_directory(start):
    daemon = start_store(start, files={"store/directory/file": "old"})
    client, directory = daemon.client(), daemon.store / "directory"
    wait_until_settled(directory)
    directory.chmod(0o2777)
    for _ in range(2):
        assert client.get("/directory/file").status == 200
    assert client.put("/sibling", b"new").status == 201

    def put_with_served_date():
        date = client.get("/directory/file").headers["last-modified"]
        return client.put("/directory/file", b"new", {"If-Unmodified-Since": date}).status
    wait_until(lambda: put_with_served_date() == 204)
