#include "net/listener.h"

#include "base/log.h"
#include "net/client_limits.h"
#include "net/proxy_protocol_accept.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Limits the time that a burst of new connections takes from open ones. The connection count may
 * also exceed the limit by this many, since a shed connection closes only at its next dispatch. */
static constexpr size_t ACCEPTS_PER_ITERATION = 32;
static constexpr uint64_t PAUSE_MS = 100;

struct listener {
    uv_poll_t poll;
    uv_timer_t pause_timer;
    int descriptor;
    const struct service *service;
};

static size_t max_connections;

void listeners_init(size_t connection_limit)
{
    max_connections = connection_limit;
}

static bool ensure_capacity(void)
{
    size_t count = connections_get_count();
    return count < max_connections ||
           (count < max_connections + ACCEPTS_PER_ITERATION && load_shedding_close_one());
}

PRINTF_LIKE(4)
static void reject_connection(const struct listener *listener, int descriptor, struct address peer,
                              const char *format, ...)
{
    char address_text[ADDRESS_TEXT_SIZE], reason[128];
    va_list arguments;
    va_start(arguments);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    counter_add(stats_get(METRIC_CONNECTIONS_REFUSED), 1);
    log_warning("rejected a connection from %s on %s: %s", address_format(&peer, address_text).data,
                listener->service->config->address.text.data, reason);
    char request[4 * KIB]; /* unread input would turn the close into a reset */
    ssize_t length = recv(descriptor, request, sizeof request, 0);
    if (listener->service->get_rejection) {
        struct str rejection =
            listener->service->get_rejection((struct str){request, MAX(length, 0)});
        send(descriptor, rejection.data, rejection.length, 0);
    }
    close(descriptor);
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_pause_timer(uv_timer_t *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, pause_timer);
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

/* The socket stays readable, so without a pause the loop would spin. */
static void pause_accepting(struct listener *listener, int error)
{
    log_error("cannot accept on %s: %s", listener->service->config->address.text.data,
              strerror(error));
    load_shedding_close_one();
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->pause_timer, on_pause_timer, PAUSE_MS, 0);
}

/* The per-client limit is checked first, so that a client over it cannot cause another client's
 * idle connection to be shed. */
static void admit_connection(const struct listener *listener, int descriptor, struct address peer)
{
    uint32_t client_slot;
    struct connection *connection = nullptr;
    if (!client_limits_add_connection(&peer, &client_slot))
        reject_connection(listener, descriptor, peer, CLIENT_LIMIT_MESSAGE);
    else if (!ensure_capacity())
        reject_connection(
            listener, descriptor, peer,
            "max_connections (%zu) reached, and no idle or slow connection can be closed",
            max_connections);
    else
        connection = connection_open(descriptor, listener->service);
    if (!connection) {
        client_limits_remove_connection(client_slot);
        return;
    }
    counter_add(stats_get(METRIC_CONNECTIONS_ACCEPTED), 1);
    connection->peer = peer;
    connection->client_slot = client_slot;
    if (listener->service->config->proxy_protocol)
        proxy_protocol_accept(connection);
    else
        listener->service->on_accept(connection);
}

/* accept(2) passes on the network errors of the connection that it was about to return. */
static bool is_per_connection_error(int error)
{
    static const int errors[] = {ECONNABORTED, EHOSTDOWN,   EHOSTUNREACH, ENETDOWN, ENETUNREACH,
                                 ENONET,       ENOPROTOOPT, EOPNOTSUPP,   EPROTO};
    for (size_t index = 0; index < COUNT_OF(errors); index++)
        if (errors[index] == error)
            return true;
    return false;
}

/* Returns false if the backlog is empty or accepting is paused. */
static bool accept_connection(struct listener *listener)
{
    struct sockaddr_storage peer = {};
    socklen_t size = sizeof peer;
    int descriptor =
        accept4(listener->descriptor, (void *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0) {
        if (is_per_connection_error(errno))
            return true;
        if (errno != EAGAIN && errno != EINTR)
            pause_accepting(listener, errno);
        return false;
    }
    admit_connection(listener, descriptor, address_from_socket(&peer));
    return true;
}

static void on_readable(uv_poll_t *poll, int, int)
{
    struct listener *listener = CONTAINER_OF(poll, struct listener, poll);
    for (size_t count = 0; count < ACCEPTS_PER_ITERATION && accept_connection(listener);)
        count++;
}

void listener_accept_backlog(struct listener *listener)
{
    for (size_t count = 0; count < max_connections && accept_connection(listener);)
        count++;
}

struct listener *listener_open(int descriptor, const struct service *service)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener || uv_poll_init(uv_default_loop(), &listener->poll, descriptor) < 0) {
        free(listener);
        close(descriptor);
        return nullptr;
    }
    /* TCP_DEFER_ACCEPT saves a wake-up for each connection, and the poll handle for a short one. It
     * fails harmlessly on a Unix socket. */
    int defer_seconds = service->waits_for_client;
    setsockopt(descriptor, IPPROTO_TCP, TCP_DEFER_ACCEPT, &defer_seconds, sizeof defer_seconds);
    listener->descriptor = descriptor;
    listener->service = service;
    uv_timer_init(uv_default_loop(), &listener->pause_timer);
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
    return listener;
}

static void on_pause_timer_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct listener, pause_timer));
}

static void on_poll_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(handle, struct listener, poll)->pause_timer,
             on_pause_timer_closed);
}

void listener_close(struct listener *listener)
{
    uv_timer_stop(&listener->pause_timer);
    uv_close((uv_handle_t *)&listener->poll, on_poll_closed);
    close(listener->descriptor);
}
