/* The parsed ini file. It is immutable; a reload builds another. Each member that a user sets has a
 * row in options.def. Durations are in milliseconds, sizes are in bytes, and paths are absolute.
 * Every string is NUL-terminated, and an unset one has a null `data`. */
#pragma once

#include "base/arena.h"
#include "base/cidr.h"
#include "base/error_message.h"

#include <sys/socket.h>

struct config_strings {
    struct str *items;
    size_t count;
};

/* A `header = Name: value` line. An empty value removes the header. */
struct config_header {
    struct str name, value;
};

struct config_headers {
    struct config_header *items;
    size_t count;
};

/* A line of two parts, such as `media_type = .log text/plain`. */
struct config_pair {
    struct str name, value;
};

struct config_pairs {
    struct config_pair *items;
    size_t count;
};

struct config_rate {
    uint64_t count, period; /* a count of 0 disables the limit */
};

struct config_address {
    struct str text;
    struct sockaddr_storage socket; /* `:80` is the IPv6 wildcard, with `every_family` */
    socklen_t length;
    bool every_family;
    struct str systemd; /* the NAME of `systemd:NAME`, which has no `socket` */
};

struct config_backend {
    struct str text;      /* as written */
    struct str authority; /* the value of a Host header for it */
    struct str host;      /* a name, or an address without brackets */
    struct str key;       /* equal for all notations of one socket address */
    uint16_t port;
    bool is_url, uses_tls;
    struct config_address address; /* has length 0 if `host` needs a DNS lookup */
};

struct config_backends {
    struct config_backend *items;
    size_t count;
};

enum balance {
    BALANCE_LEAST_CONNECTIONS,
    BALANCE_FIRST,
};

enum proxy_protocol_version {
    PROXY_PROTOCOL_OFF,
    PROXY_PROTOCOL_V1,
    PROXY_PROTOCOL_V2,
};

enum access_log_format {
    ACCESS_LOG_COMBINED,
    ACCESS_LOG_JSON,
};

struct server_config {
    uint64_t workers; /* 0 for auto */
    uint64_t threads;
    struct str user;
    unsigned user_line, access_log_line, ticket_keys_line; /* 0 if the file does not set them */
    struct str control;
    struct str access_log; /* "off", "stdout" or a path */
    enum access_log_format access_log_format;
    struct cidr_list trusted_proxies;
    uint64_t max_connections;        /* 0 to derive it from RLIMIT_NOFILE */
    uint64_t connection_memory;      /* 0 to derive it from the available memory */
    uint64_t max_client_connections; /* 0 for no limit */
    uint64_t header_timeout, body_timeout, write_timeout, idle_timeout;
    uint64_t cache_size;
    struct str ticket_keys;
    uint64_t ticket_lifetime;
    uint64_t pool_timeout, drain_timeout, stop_delay, heartbeat_timeout;
    unsigned drain_timeout_line; /* 0 if drain_timeout is not set */
    uint64_t drain_idle_timeout;
    uint64_t max_draining_workers; /* 0 to derive it from `workers` */
};

struct certificate_config {
    struct str name;
    unsigned line;
    struct str cert, key;
};

struct listener_config {
    struct str name;
    unsigned line;
    struct config_address address;
    bool tls;
    struct str client_ca;
    bool proxy_protocol, local_hosts_only;
    const struct cidr_list *trusted_proxies; /* the server's */
    const struct tcp_config *tcp;            /* nullptr for an HTTP listener */
};

/* The client addresses that a [route] or a [tcp] section admits. */
struct networks_config {
    struct cidr_list allow, deny;
};

/* The backends of a `proxy` route or a [tcp] `relay`, and how to select and connect to them. */
struct upstream_config {
    struct config_backends backends;
    enum balance balance;
    enum proxy_protocol_version send_proxy_protocol;
    uint64_t connect_timeout;
    bool health_check;
    struct str health_check_path; /* absent if a health check only connects */
    uint64_t health_interval;
    struct str backend_ca, backend_name;
};

enum tcp_service {
    TCP_ECHO,
    TCP_SHA256,
};

struct tcp_config {
    struct str name;
    unsigned line;
    struct listener_config listener; /* config.listeners has a copy */
    enum tcp_service service;        /* used if `upstream` has no backends */
    struct upstream_config upstream;
    struct networks_config networks;
    uint64_t max_connections; /* 0 for no limit of its own */
    uint64_t idle_timeout;
};

enum route_kind {
#define HANDLER(kind, ...) ROUTE_##kind,
#define API HANDLER
#include "config/handlers.def"
#undef API
#undef HANDLER
};

enum eviction {
    EVICT_OFF,
    EVICT_OLDEST,
};

enum content_address {
    CONTENT_ADDRESS_OFF,
    CONTENT_ADDRESS_SHA256,
};

enum route_access {
    ROUTE_ACCESS_INHERIT,
    ROUTE_ACCESS_PUBLIC,
    ROUTE_ACCESS_UNSET,
};

/* Options that `files` and `store` routes share. */
struct directory_config {
    struct config_pairs media_type;
    bool listing, checksums;
};

struct files_config {
    struct str directory;
    struct config_strings index;
    bool dotfiles, outside_symlinks, compress, spa, clean_urls;
    struct config_pairs cache_control, error_page;
};

struct store_config {
    struct str directory, write_tokens, write_users;
    bool anonymous_writes, sync;
    enum content_address content_addressed;
    uint64_t max_size; /* 0 for no limit */
    enum eviction evict;
};

/* The HTTP options of a `proxy` route. Its backends are in route_config.upstream. */
struct proxy_config {
    struct config_headers headers;
    uint64_t response_timeout, stream_timeout;
    bool strip_prefix;
};

struct redirect_config {
    struct str location;
    bool keep_path;
};

struct route_config {
    struct str name; /* as written after `route` */
    unsigned line;
    struct str host;   /* lower case: "example.com", "*.example.com", or empty for any */
    struct str prefix; /* decoded, with no trailing slash: "/docs", or empty for the root */
    enum route_kind kind;
    unsigned api;                    /* only decides `kind` */
    struct config_strings listeners; /* names; none means all; see also redirects.h */
    struct config_headers header;
    uint64_t max_body;
    struct config_strings cors;
    bool cors_credentials;

    enum route_access access; /* already applied to the next two: see access_rules.h */
    struct networks_config networks;
    struct str basic_auth;
    struct config_rate rate_limit;
    uint64_t rate_burst;                  /* 0 for route_rules_get_burst's default */
    struct config_strings excluded_paths; /* see excluded_paths.h */

    struct directory_config directory;
    struct files_config files;
    struct store_config store;
    struct proxy_config proxy;
    struct upstream_config upstream;
    struct redirect_config redirect;
    struct str respond;
    uint64_t status; /* 0 when unset */
};

struct config {
    struct arena arena;
    struct str path; /* of the ini file; absent for `reactord serve` */
    /* With `path`, the input from which a worker builds the same config. The overrides follow the
     * ini text, after a NUL. */
    struct str text;
    struct config_strings secrets; /* never served: the ini file and each `secret` that it names */
    struct server_config server;
    struct certificate_config *certificates;
    size_t certificate_count;
    struct listener_config *listeners;
    size_t listener_count;
    struct route_config *routes;
    size_t route_count;
    struct tcp_config *tcps;
    size_t tcp_count;
};

/* A literal value from the command line or the environment. It sets a key of [server], or replaces
 * any other key in each section that sets it. A relative path starts at the working directory. */
struct config_override {
    const char *origin; /* the prefix of an error in the value, such as "--user" */
    const char *key, *value;
};

struct config_source {
    const char *path; /* of the ini file, or nullptr to use `text` */
    struct str text;
    const struct config_override *overrides;
    size_t override_count;
};

/* These three return nullptr on failure, with the message `FILE:LINE: cause`. */
[[nodiscard]] struct config *config_load(const struct config_source *source,
                                         struct error_message *error_message);

/* Rereads the file of `current`, if it has one, and applies the same overrides. */
[[nodiscard]] struct config *config_reload(const struct config *current,
                                           struct error_message *error_message);

/* Does no I/O, so the same arguments always give the same config. */
[[nodiscard]] struct config *config_parse(struct str text, struct str path,
                                          struct error_message *error_message);

/* Returns the `control` path of an ini file that may have errors on other lines, or a null
 * string. */
struct str config_find_control(const char *path, struct arena *arena);

void config_free(struct config *config);

/* Prefixes `error_message` with `FILE:LINE: `, or `FILE: ` if `line` is 0. Returns false. */
bool config_add_error_location(const struct config *config, unsigned line,
                               struct error_message *error_message);

bool config_route_has_listener(const struct route_config *route,
                               const struct listener_config *listener);

bool config_routes_share_backend(const struct route_config *left, const struct route_config *right);

/* Whether every network of `narrower` is inside one of `wider`. */
bool config_networks_include(const struct cidr_list *wider, const struct cidr_list *narrower);

/* Whether the route has an access rule. */
static inline bool config_route_is_private(const struct route_config *route)
{
    return route->basic_auth.data || route->networks.allow.count || route->networks.deny.count;
}

/* Whether the route responds to every request with an error, and so denies its path. */
static inline bool config_route_is_blocking(const struct route_config *route)
{
    return route->kind == ROUTE_RESPOND && route->status >= 400;
}

/* Returns a null string if the route serves no directory. */
static inline struct str config_route_get_directory(const struct route_config *route)
{
    return route->store.directory.data ? route->store.directory : route->files.directory;
}

/* Whether a `header` line gives the route's responses an immutable Cache-Control. */
bool config_route_is_immutable(const struct route_config *route);
