/* Accepts connections from one listening socket, within the worker's connection limit. */
#pragma once

#include "net/connection.h"

struct listener;

/* At `connection_limit`, an idle or slow connection is closed for each new one. If there is none,
 * the new connection is rejected. */
void listeners_init(size_t connection_limit);

/* The protocol of one `[listen]` or `[tcp]` section. It must outlive its connections. */
struct service {
    const struct listener_config *config;
    /* Takes ownership of a new connection, and sets its `on_ready`. */
    void (*on_accept)(struct connection *);
    /* Optional. Returns the response for a rejected connection, given its first bytes. */
    struct str (*get_rejection)(struct str request);
    /* The client sends first, so accept is deferred, for up to a second, until data arrives. */
    bool waits_for_client;
    struct tls_context *tls; /* or nullptr; the service calls tls_accept_connection */
    void *context;
};

/* Takes ownership of `descriptor`, a non-blocking listening socket. Returns nullptr on failure. */
[[nodiscard]] struct listener *listener_open(int descriptor, const struct service *service);

/* Stops accepting. Queued connections remain for other processes that share the socket. */
void listener_close(struct listener *listener);

/* Accepts the whole backlog. Call it before the socket's last descriptor is closed. */
void listener_accept_backlog(struct listener *listener);
