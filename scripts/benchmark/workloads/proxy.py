"""The reverse proxy and the TCP relay. The backend shares the load generator's CPU, unmeasured."""

from dataclasses import replace

from benchmark.client import Request
from benchmark.fixtures import create_sized_files
from benchmark.model import Goal, Row, Server
from benchmark.servers import h2o, nginx, reactord
from benchmark.wrk import Wrk

haproxy = Server("haproxy", "haproxy -db -f $config", check="haproxy -c -f $config", config="""
global
    nbthread $workers
    maxconn $total_capacity
    tune.pipesize 1048576
defaults
    mode $mode
    timeout connect 5s
    timeout client 120s
    timeout server 120s
    option splice-response
listen bench
    bind 127.0.0.1:$port
    $options
    server backend 127.0.0.1:$backend
""", slots=dict(mode="http", options="http-reuse always"))

nginx_proxy = nginx(
    http="upstream app { server 127.0.0.1:$backend; keepalive 512; "
         "keepalive_requests 1000000000; }",
    location='proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; '
             "proxy_buffer_size 64k; proxy_buffers 8 64k; proxy_max_temp_file_size 0;")

PROXIES = (reactord(route="proxy = 127.0.0.1:$backend"), nginx_proxy,
           h2o(handler='proxy.reverse.url: "http://127.0.0.1:$backend/"'), haproxy)

tcp_section = replace(reactord, slots=dict(work="relay = 127.0.0.1:$backend"), config="""
[server]
workers = $workers
access_log = off

[tcp bench]
address = 127.0.0.1:$port
$work
""")

RELAYS = (
    tcp_section,
    replace(nginx, config="""
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
pid $temporary_directory/nginx.pid;
worker_processes $workers;
events { worker_connections $capacity; }
stream {
    server {
        listen 127.0.0.1:$port reuseport backlog=4096;
        proxy_pass 127.0.0.1:$backend;
        proxy_buffer_size 256k;
    }
}
"""),
    haproxy(mode="tcp", options=""))

SMALL = Wrk(Request("/1k.bin"))
LARGE = Wrk(Request("/10m.bin"), connections=8)
CHURN = Wrk(Request("/1k.bin", headers={"Connection": "close"}), connections=64)

ORDER = 50
ROWS = [
    Row("proxy", "1 KiB from a keep-alive backend, 256 connections", SMALL, PROXIES,
        create_sized_files, Goal(1.25), backend=nginx),
    Row("proxy-large", "10 MiB from a backend, 8 connections", LARGE, PROXIES, create_sized_files,
        backend=nginx),
    Row("relay", "TCP relay of 1 KiB exchanges, 256 connections", SMALL, RELAYS, create_sized_files,
        backend=nginx),
    Row("relay-bulk", "TCP relay of 10 MiB responses, 8 connections", LARGE, RELAYS,
        create_sized_files, backend=nginx),
    Row("relay-churn", "TCP relay with a connection for each exchange", CHURN, RELAYS,
        create_sized_files, backend=nginx),
]
