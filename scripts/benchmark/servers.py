"""The servers under test: reactord with its defaults, and each peer tuned as its manual advises."""

from benchmark.model import REACTORD_NAME, Server

CHECK = "$binary check --config $config"
reactord = Server(REACTORD_NAME, "$binary --config $config", check=CHECK, config="""
[server]
workers = $workers
access_log = $access_log
$server

[listen bench]
address = 127.0.0.1:$port
$listen

[route /]
$route

$sections
""", slots=dict(access_log="off", server="", listen="", route="files = $root", sections=""))

NGINX = "nginx -p $temporary_directory -e stderr -c $config"
nginx = Server("nginx", NGINX, check=NGINX + " -t", config="""
daemon off;
pid $temporary_directory/nginx.pid;
worker_processes $workers;
worker_rlimit_nofile $descriptors;
$main
events { worker_connections $capacity; }
http {
    include /etc/nginx/mime.types;
    access_log $access_log;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000000;
    keepalive_timeout 120s;
    open_file_cache max=$open_files inactive=120s;
    open_file_cache_errors on;
    client_max_body_size 0;
    client_body_temp_path $temporary_directory/body;
    proxy_temp_path $temporary_directory/proxy;
    fastcgi_temp_path $temporary_directory/fastcgi;
    scgi_temp_path $temporary_directory/scgi;
    uwsgi_temp_path $temporary_directory/uwsgi;
    $http
    server {
        listen 127.0.0.1:$port reuseport backlog=4096 $listen;
        root $root;
        location / { $location }
        $server
    }
}
""", slots=dict(access_log="off", open_files="12000", main="", http="", listen="", server="",
                location=""))

# `listen`, `path` and `paths` continue a YAML flow mapping, so each starts with a comma.
h2o = Server("h2o", "h2o -c $config", check="h2o -t -c $config", config="""
num-threads: $workers
max-connections: $total_capacity
http1-request-timeout: 120
listen: {host: 127.0.0.1, port: $port $listen}
$main
hosts:
  default:
    paths: {"/": {$handler $path} $paths}
""", slots=dict(main="", listen="", handler="file.dir: $root", path="", paths=""))

lighttpd = Server("lighttpd", "lighttpd -D -f $config", check="lighttpd -tt -f $config", config="""
server.bind = "127.0.0.1"
server.port = $port
server.document-root = "$root"
server.upload-dirs = ("$temporary_directory")
server.max-worker = $forks
server.max-fds = $descriptors
server.max-connections = $capacity
server.listen-backlog = 4096
server.max-keep-alive-requests = 65535
server.max-keep-alive-idle = 120
server.network-backend = "sendfile"
server.stat-cache-engine = "inotify"
mimetype.assign = (".html" => "text/html", ".js" => "text/javascript", ".css" => "text/css",
                   "" => "application/octet-stream")
$main
""", slots=dict(main=""))

FILE_SERVERS = (reactord, nginx, h2o, lighttpd)
