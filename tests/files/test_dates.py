"""A Last-Modified date never validates different bytes, and does validate an unchanged file."""

import hashlib
import os
import shutil
import subprocess
import time

from support.dates import wait_for_valid_date
from support.waiting import wait_until

NPM_MTIME = 499162500  # 1985-10-26, which npm sets on every file


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (NPM_MTIME, NPM_MTIME))


def run_command(directory, *arguments):
    result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True,
                            env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def get_date_statuses(client, target, date):
    return [client.get(target, headers).status for headers in (
        {"If-Modified-Since": date}, {"If-Range": date, "Range": "bytes=1-"},
        {"If-Unmodified-Since": date, "Range": "bytes=1-"})]


def wait_for_next_second():
    second = int(time.time())
    wait_until(lambda: time.time() > second + 1.02)


# For each method, the shell commands that activate release $1. $2 is the active release.
DEPLOYMENTS = {
    "overwrite": "mkdir -p live/lib && cp -p $1/lib/app live/lib/app",
    "rsync": "rsync -a --checksum $1/ live/",
    "file-rename": "mkdir -p live/lib; mv live/lib/app $2/lib/; mv $1/lib/app live/lib/",
    "file-symlink": "mkdir -p live/lib && ln -sfn ../../$1/lib/app live/lib/app",
    "symlink": "ln -s $1 next && mv -T next live",
    "directory-rename": "mv live $2; mv $1 live",
    "directory-rename-and-cleanup": "mv live $2; mv $1 live && mkdir old && rmdir old",
    "subdirectory-rename": "mkdir -p live; mv live/lib $2/; mv $1/lib live/",
}


def test_a_date_never_validates_another_release(start):
    """The releases have the same size and mtime, and are unpacked in the same second."""
    daemon = start("[route /]\nfiles = www", files={"www/": ""})
    client, root = daemon.client(), daemon.dir / "www"
    wait_for_next_second()
    for method in DEPLOYMENTS:
        for release in ("one", "two"):
            write_file(root / method / release / "lib/app", release)
    wait_for_next_second()
    dates = {}
    for release, previous in [("one", "none"), ("two", "one"), ("one", "two")]:
        for method, script in DEPLOYMENTS.items():
            run_command(root / method, "sh", "-c", script, "sh", release, previous)
        for method, date in dates.items():
            assert get_date_statuses(client, f"/{method}/live/lib/app", date) == [200, 200, 412]
        for method in DEPLOYMENTS:
            target = f"/{method}/live/lib/app"
            dates[method] = wait_for_valid_date(client, target)
            assert client.get(target).text == release
            assert get_date_statuses(client, target, dates[method]) == [304, 206, 206]


def test_two_writes_in_one_second_are_distinguished_after_a_restart(start):
    daemon = start("[route /]\nfiles = www", files={"www/": ""})
    wait_for_next_second()
    daemon.write({"www/app": "one"})
    date = daemon.client().get("/app").headers["last-modified"]
    daemon.write({"www/app": "two"})
    assert daemon.stop() == 0
    daemon.launch()
    assert get_date_statuses(daemon.client(), "/app", date) == [200, 200, 412]
    valid_date = wait_for_valid_date(daemon.client(), "/app")
    assert get_date_statuses(daemon.client(), "/app", date) == [200, 200, 412]
    assert daemon.stop() == 0
    daemon.launch()
    assert get_date_statuses(daemon.client(), "/app", valid_date) == [304, 206, 206]


def test_wget_gets_a_file_that_changes_within_the_second_of_its_download(start, temp_directory):
    daemon = start("[route /]\nfiles = www", files={"www/": ""})
    wait_for_next_second()
    for content in ("one", "two", "six"):
        daemon.write({"www/app": content})
        run_command(temp_directory, "wget", "--no-config", "-N", daemon.url("/app"))
        assert (temp_directory / "app").read_text() == content


def test_the_date_of_a_deleted_page_does_not_validate_the_spa_fallback(start):
    daemon = start("[route /]\nfiles = www\nspa = on",
                   files={"www/index.html": "index", "www/page": "page"})
    date = wait_for_valid_date(daemon.client(), "/page")
    (daemon.dir / "www/page").unlink()
    assert daemon.client().get("/page", {"If-Modified-Since": date}).text == "index"


def test_changes_to_other_files_do_not_change_the_date(start):
    daemon = start("[route /]\nfiles = mirror/www", files={"mirror/www/": ""})
    synchronize = ["rsync", "-a", "source/", "mirror/www/"]
    write_file(daemon.dir / "source/pool/main/app", "one")
    run_command(daemon.dir, *synchronize)
    date = wait_for_valid_date(daemon.client(), "/pool/main/app")
    for name in ("new", "pool/new", "pool/main/new"):
        write_file(daemon.dir / "source" / name, "new")
    wait_for_next_second()
    for command in (synchronize, ["touch", "mirror/www/pool/x", "mirror/www/pool/main/x"]):
        run_command(daemon.dir, *command)
        assert daemon.run_command("reload").returncode == 0
        assert get_date_statuses(daemon.client(), "/pool/main/app", date) == [304, 206, 206]


def test_wget_curl_and_apt_download_a_file_only_if_it_has_changed(start, temp_directory):
    daemon = start("[route /]\nfiles = live", files={"live/": ""})
    url = f"http://127.0.0.1:{daemon.port}"
    for release in ("one", "two"):
        packages = f"Package: {release}\nVersion: 1\nArchitecture: all\n"
        write_file(daemon.dir / release / "Packages", packages)
        write_file(daemon.dir / release / "Release", "Date: Thu, 01 Jan 2026 00:00:00 UTC\n"
                   f"SHA256:\n {hashlib.sha256(packages.encode()).hexdigest()} {len(packages)} "
                   "Packages\n")
    (temp_directory / "lists/partial").mkdir(parents=True)
    (temp_directory / "sources.list").write_text(f"deb [trusted=yes] {url}/ ./\n")
    (temp_directory / "apt.conf").write_text(
        f'Dir "{temp_directory}"; Dir::State::lists "{temp_directory}/lists";\n'
        'APT::Sandbox::User "root";\n'
        f'Dir::Etc::sourcelist "{temp_directory}/sources.list"; Dir::State::status "/dev/null";\n'
        'Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";\n')

    def run_clients():
        """Returns, for each client, whether it found the file unchanged."""
        wget = run_command(temp_directory, "wget", "--no-config", "-N", f"{url}/Packages")
        curl = run_command(temp_directory, "curl", "-qsR", "-z", "curl.out", "-o", "curl.out",
                           "-w", "%{http_code}", f"{url}/Packages")
        apt = run_command(temp_directory, "env", f"APT_CONFIG={temp_directory}/apt.conf",
                          "apt-get", "update")
        return ["304 Not Modified" in wget, curl == "304", "Hit:" in apt]

    shutil.rmtree(daemon.dir / "live")
    for release in ("one", "two", "one"):
        run_command(daemon.dir, "sh", "-c", DEPLOYMENTS["symlink"], "sh", release)
        for name in ("/Packages", "/Release"):
            wait_for_valid_date(daemon.client(), name)
        assert run_clients() == [False] * 3
        for path in (temp_directory / "Packages", temp_directory / "curl.out",
                     *temp_directory.glob("lists/*_Packages")):
            assert f"Package: {release}" in path.read_text()
        assert run_clients() == [True] * 3
