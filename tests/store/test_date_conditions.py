"""If-Unmodified-Since loses no update, although a date has a resolution of one second."""

import email.utils
import time

import pytest

from support.dates import wait_for_valid_date
from support.stores import OPEN_STORE, start_store
from support.waiting import wait_until


@pytest.fixture
def daemon(start):
    return start_store(start, "[server]\nworkers = 2\n" + OPEN_STORE + "sync = off\n")


def put_if_unmodified(daemon, path, body, date):
    return daemon.client().put(path, body, {"If-Unmodified-Since": date}).status


def test_date_of_a_new_file_admits_at_most_one_write(daemon):
    client = daemon.client()
    for index in range(5):
        client.put(path := f"/{index}", "old")
        date = client.head(path).headers["last-modified"]
        statuses = [put_if_unmodified(daemon, path, body, date) for body in ("one", "two")]
        assert statuses in ([204, 412], [412, 412])
        assert client.get(path).text == ("one" if 204 in statuses else "old")


@pytest.mark.parametrize("path, status", [("/existing", 204), ("/absent", 201)])
def test_current_date_admits_one_write_even_after_its_second(daemon, path, status):
    client = daemon.client()
    client.put("/existing", "old")
    wait_for_valid_date(client, "/existing")
    date = client.head("/existing").headers["date"]
    assert put_if_unmodified(daemon, path, "one", date) == status
    assert put_if_unmodified(daemon, path, "two", date) == 412
    wait_for_valid_date(client, path)
    assert put_if_unmodified(daemon, path, "two", date) == 412
    assert client.request("DELETE", path, {"If-Unmodified-Since": date}).status == 412
    assert client.get(path).text == "one"


def test_renamed_directory_fails_the_condition(daemon):
    client = daemon.client()
    for path in "/previous/file", "/current/file":
        client.put(path, path)
    date = wait_for_valid_date(client, "/current/file")
    wait_until(lambda: time.time() > email.utils.parsedate_to_datetime(date).timestamp() + 1.02)
    (daemon.store / "current").rename(daemon.store / "retired")
    (daemon.store / "previous").rename(daemon.store / "current")
    assert put_if_unmodified(daemon, "/current/file", "new", date) == 412
    date = wait_for_valid_date(client, "/current/file")
    assert put_if_unmodified(daemon, "/current/file", "new", date) == 204
