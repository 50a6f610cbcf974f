"""Deployments that leave no timestamp on the files or on a renamed directory."""

import os
import time

import pytest

from support.dates import wait_for_valid_date
from support.waiting import wait_until

ROUTES = "[route /]\nfiles = {}\n[route /other]\nfiles = releases/other"


@pytest.fixture
def daemon(start):
    """The two releases are unpacked early in one second, so that their files share a ctime."""
    daemon = start(ROUTES.format("releases/one"), launch=False, files={
        "releases/one/": "", "releases/two/": "", "releases/other/app": "other"})
    second = int(time.time())
    wait_until(lambda: time.time() > second + 1.02)
    daemon.write({"releases/one/app": "one", "releases/two/app": "two"})
    daemon.launch()
    return daemon


def check_date_is_stale(daemon, date, expected_text):
    client = daemon.client()
    wait_for_valid_date(client, "/app")
    for headers in {"If-Modified-Since": date}, {"If-Range": date, "Range": "bytes=1-"}:
        response = client.get("/app", headers)
        assert (response.status, response.text) == (200, expected_text)


def test_reload_with_another_directory_changes_date(daemon):
    other_date = wait_for_valid_date(daemon.client(), "/other/app")
    for release in "two", "one":
        date = wait_for_valid_date(daemon.client(), "/app")
        daemon.configure(ROUTES.format(f"releases/{release}"))
        assert daemon.run_command("reload").returncode == 0
        check_date_is_stale(daemon, date, release)
    date = wait_for_valid_date(daemon.client(), "/app")
    assert daemon.run_command("reload").returncode == 0
    assert daemon.client().get("/app", {"If-Modified-Since": date}).status == 304
    assert daemon.client().get("/other/app", {"If-Modified-Since": other_date}).status == 304


def test_new_entry_in_renamed_root_does_not_restore_date(daemon):
    date = wait_for_valid_date(daemon.client(), "/app")
    os.rename(daemon.dir / "releases/one", daemon.dir / "releases/old")
    os.rename(daemon.dir / "releases/two", daemon.dir / "releases/one")
    daemon.write({"releases/one/REVISION": "2"})
    check_date_is_stale(daemon, date, "two")
