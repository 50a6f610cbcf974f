"""`api = metrics`, and the output of `reactord status`."""

import concurrent.futures
import os
import re
import signal
import subprocess
import threading
import time

from support.metrics import scrape_metrics
from support.sockets import wait_until_read
from support.waiting import wait_until

METRICS = "[route /metrics]\napi = metrics\n"
INI = METRICS + "[route /a]\nrespond = hello\n"


def send_requests(daemon, target, count):
    for _ in range(count):
        with daemon.client() as client:
            client.get(target)


def check_with_promtool(text):
    result = subprocess.run(["promtool", "check", "metrics"], input=text, text=True,
                            capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_requests_are_summed_over_workers_by_route_and_class(start):
    daemon = start("[server]\nworkers = 3\n" + INI + "[route /hash]\napi = hash")
    send_requests(daemon, "/a", 30)
    send_requests(daemon, "/nowhere", 2)
    send_requests(daemon, "/hash", 1)
    daemon.client().post("/hash", "x" * 1_000_000)
    metrics = scrape_metrics(daemon)
    assert metrics.values("requests_total", route="/a") == [0, 30, 0, 0, 0]
    assert metrics.values("requests_total", route="(none)") == [0, 0, 0, 2, 0]
    assert metrics.values("requests_total", route="/hash") == [0, 1, 0, 1, 0]
    assert metrics.values("body_bytes_total", route="/a") == [0, 150]
    assert metrics.sum("body_bytes_total", route="/hash", direction="received") == 1_000_000
    buckets = metrics.values("request_duration_seconds_bucket", route="/a")
    assert buckets == sorted(buckets) and buckets[-1] == 30
    assert metrics.sum("connections_accepted_total") == 35
    assert metrics.sum("lane_slices_total", lane="computing") > 0
    assert metrics.sum("lane_wait_seconds_total", lane="computing") > 0
    assert metrics.values("lane_depth", lane="computing") == [0, 0]
    assert len(metrics.values("loop_lag_seconds")) == 3
    check_with_promtool(metrics.text)


def test_slow_request_is_counted_in_its_bucket(start):
    daemon = start(METRICS + "[route /hash]\napi = hash")
    connection = daemon.connect()
    connection.send("POST /hash HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
    wait_until_read(connection.socket)
    time.sleep(0.12)  # the duration to be measured
    connection.send_request("x")
    metrics = scrape_metrics(daemon)
    assert metrics.values("request_duration_seconds_bucket", route="/hash", le="0.1") == [0]
    assert 0.12 <= metrics.sum("request_duration_seconds_sum", route="/hash") < 20


def test_blocked_loop_is_reported_as_lag(start):
    daemon = start(INI)
    [worker] = daemon.get_worker_pids()

    def suspend_and_scrape():
        os.kill(worker, signal.SIGSTOP)
        time.sleep(1)  # the lag to be measured, which the gauge then shows for a second
        os.kill(worker, signal.SIGCONT)
        metrics = scrape_metrics(daemon)
        return metrics.sum("loop_lag_seconds", worker="0") > 0.5 and metrics

    metrics = wait_until(suspend_and_scrape)
    assert metrics.sum("loop_lagged_seconds_total") > 0.5
    assert 0 < metrics.sum("loop_utilisation_ratio") <= 1


def test_cache_hits_and_misses(start):
    daemon = start(METRICS + "[route /]\nfiles = www", files={"www/a.txt": "hello"})
    send_requests(daemon, "/a.txt", 10)
    hits, misses = scrape_metrics(daemon).values("cache_requests_total")
    assert hits + misses == 10 and hits > 0 and misses > 0


def test_counters_survive_crashes_reloads_and_upgrades_but_gauges_do_not(start):
    daemon = start(INI)
    daemon.expect_crash = True
    started = scrape_metrics(daemon).sum("start_time_seconds")
    for _ in range(5):
        daemon.client().get("/a")
    assert scrape_metrics(daemon).sum("connections") >= 6
    os.kill(daemon.get_worker_pids()[0], signal.SIGKILL)
    daemon.wait_for_log("killed by")
    wait_until(lambda: scrape_metrics(daemon).sum("connections") == 1)
    for command, routes in [("reload", METRICS + "[route /b]\nrespond = b"), ("reload", INI),
                            ("upgrade", "[route /c]\nrespond = c\n" + INI)]:
        daemon.configure(routes)
        assert daemon.run_command(command).returncode == 0
        send_requests(daemon, "/a", 1)
        send_requests(daemon, "/b", 1)
    metrics = scrape_metrics(daemon)
    assert metrics.sum("requests_total", route="/a") == 7
    assert metrics.sum("requests_total", route="/b") == 1
    assert metrics.values("worker_crashes_total") == [1]
    assert metrics.values("start_time_seconds") == [started]


def test_counters_are_exact_during_reloads(start):
    routes = "".join(f"[route /r{index}]\nrespond = r\n" for index in range(60))
    daemon = start("[server]\nworkers = 4\n" + INI + routes)
    send_requests(daemon, "/a", 40)
    done, observed_counts = threading.Event(), set()

    def scrape_until_done():
        while not done.is_set():
            with daemon.client() as client:
                observed_counts.update(re.findall(r'"/a",class="2xx"} (\d+)',
                                                  client.get("/metrics").text))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        scrapers = [pool.submit(scrape_until_done) for _ in range(2)]
        statuses = {daemon.run_command("reload").returncode for _ in range(5)}
        done.set()
        for scraper in scrapers:
            scraper.result()
    assert (statuses, observed_counts) == ({0}, {"40"})


def test_label_values_are_escaped(start):
    name = 'a"} 1\\é'
    daemon = start(METRICS + f"[route /]\nfiles = {name}", files={name + "/": ""})
    metrics = scrape_metrics(daemon)
    assert metrics.sum("lane_thread_limit", lane=f"{daemon.dir}/{name}") == 16
    check_with_promtool(metrics.text)


def test_metrics_for_1000_routes(start):
    routes = "".join(f"[route /r{index}]\nrespond = r\n" for index in range(1000))
    daemon = start("[server]\nworkers = 4\n" + METRICS + routes)
    send_requests(daemon, "/r999", 8)
    assert daemon.run_command("reload").returncode == 0
    metrics = scrape_metrics(daemon)
    assert len(metrics.values("request_duration_seconds_count")) == 1001
    assert metrics.sum("requests_total", route="/r999") == 8
    memfd_sizes = [link.stat().st_blocks * 512 for link in os.scandir(f"/proc/{daemon.pid}/fd")
                   if "memfd:" in os.readlink(link.path)]
    assert 1 << 20 < sum(memfd_sizes) < 5 << 20


def test_status_command_shows_each_worker_and_the_totals(start):
    daemon = start(INI)
    send_requests(daemon, "/nowhere", 2)
    assert daemon.run_command("reload").returncode == 0
    client = daemon.client()
    for _ in range(3):
        client.get("/a")
    text = daemon.run_command("status").stdout
    assert re.search(r"serving +[\d:]+ +1 +3 +\d+% +[\d.]+ ms +0$", text, re.M), text
    assert re.search(r"^requests +5\n  4xx +2\n  5xx +0$", text, re.M), text
