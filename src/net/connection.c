/* A connection's lifecycle: opening, polling, dispatching and closing.
 *
 * Sockets use uv_poll_t rather than uv_tcp_t: sendfile needs to wait on the descriptor itself, a
 * paused uv_tcp_t would not report a reset, and the handle is smaller. */
#include "net/connection.h"

#include "event/input_epoch.h"
#include "net/client_limits.h"
#include "net/connection_read.h"
#include "net/connection_timeout.h"
#include "net/connection_write.h"
#include "net/dispatch_queue.h"
#include "net/listener.h"

#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

static_assert(sizeof(struct connection) - sizeof(uv_poll_t) <= 312,
              "struct connection is the memory cost of an idle client, and must not grow");

/* Dispatches can schedule each other indefinitely, so the loop polls after this many batches. */
static constexpr int BATCHES_PER_ITERATION = 16;
/* While more than 1,024 sockets are ready, libuv polls up to 48 times in a row. Without dispatches
 * in between, each poll reports the same sockets. */
static constexpr size_t EVENTS_BETWEEN_DISPATCHES = 256;
/* A connection is bulk if one dispatch writes this much or fills a small read. Bulk connections
 * share a time budget in each loop iteration, which grows with the cost of polling again. */
static constexpr uint64_t BULK_WRITE_SIZE = 128 * KIB;
static constexpr uint64_t BULK_BUDGET_NS = 300 * 1000;
static constexpr uint64_t BULK_BUDGET_NS_PER_EVENT = 2000;

static struct {
    uv_prepare_t prepare;
    uv_check_t check;
    uv_idle_t idle;
    struct list all;
    size_t accepted_count;
    size_t event_count; /* poll events since the last dispatch_all */
    struct counter *gauge;
    uint64_t batch_time_ns, dispatch_time_ns;
} connections;

/* Opening */

/* Accepted connections keep the loop alive, even while their poll handles are stopped. */
static void add_accepted_count(int delta)
{
    connections.accepted_count += delta;
    counter_set(connections.gauge, connections.accepted_count);
    if (connections.accepted_count)
        uv_ref((uv_handle_t *)&connections.check);
    else
        uv_unref((uv_handle_t *)&connections.check);
}

struct connection *connection_open(int descriptor, const struct service *service)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(descriptor);
        return nullptr;
    }
    connection->descriptor = descriptor;
    connection->service = service;
    connection->read_size = CONNECTION_SMALL_READ;
    list_append(&connections.all, &connection->link);
    if (service) {
        connection_mark_readable(connection); /* a client's first bytes have often arrived */
        add_accepted_count(1);
    }
    connection_schedule(connection);
    return connection;
}

/* Over loopback the TCP handshake completes before connect returns, and a second connect reports
 * that more cheaply than a poll. Returns 0 or an errno value. */
static int start_connecting(int descriptor, const struct sockaddr *address, socklen_t length)
{
    if (address->sa_family != AF_UNIX)
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(descriptor, address, length) == 0)
        return 0;
    return errno == EINPROGRESS && connect(descriptor, address, length) == 0 ? 0 : errno;
}

struct connection *connection_connect(const struct sockaddr *address, socklen_t length)
{
    int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return nullptr;
    int error = start_connecting(descriptor, address, length);
    if (error && error != EALREADY) {
        close(descriptor);
        errno = error;
        return nullptr;
    }
    struct connection *connection = connection_open(descriptor, nullptr);
    if (connection && error == EALREADY)
        connection_mark_connecting(connection);
    return connection;
}

/* State */

bool connection_is_handshaking(const struct connection *connection)
{
    return transport_is_handshaking(connection->transport);
}

bool connection_is_quiescent(const struct connection *connection)
{
    return !connection->error && !connection->timed_out &&
           connection->input_state == CONNECTION_INPUT_WAITING && connection->input.length == 0 &&
           connection->output_state == CONNECTION_OUTPUT_WRITABLE && connection->output.length == 0;
}

const char *connection_describe_error(const struct connection *connection)
{
    const struct transport *transport = connection->transport;
    return transport && transport->failure_reason ? transport->failure_reason
                                                  : strerror(connection->error);
}

struct address connection_get_local_address(const struct connection *connection)
{
    struct sockaddr_storage local = {};
    getsockname(connection->descriptor, (void *)&local, &(socklen_t){sizeof local});
    return address_from_socket(&local);
}

/* Closing */

/* The only lifecycle transition. Afterwards, input is read and discarded. */
static void detach_owner(struct connection *connection, enum connection_lifecycle next)
{
    assert(connection->lifecycle == LIFECYCLE_OPEN && next != LIFECYCLE_OPEN);
    connection->lifecycle = next;
    connection->write_timeout_disabled = connection->splicing = connection->awaits_peer = false;
    connection->owner_usage = (struct resource_usage){};
    connection->owner = nullptr;
    connection->read_size = CONNECTION_BULK_READ;
    connection_clear_timeout(connection);
    connection_schedule(connection);
}

void connection_close(struct connection *connection)
{
    detach_owner(connection, LIFECYCLE_CLOSING);
    connection_shutdown(connection);
}

void connection_linger(struct connection *connection)
{
    detach_owner(connection, LIFECYCLE_LINGERING);
    connection_shutdown(connection);
}

static void enable_reset_on_close(const struct connection *connection)
{
    struct linger reset = {.l_onoff = 1};
    setsockopt(connection->descriptor, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

void connection_reset(struct connection *connection)
{
    connection_flush(connection); /* the output may have complete responses to earlier requests */
    enable_reset_on_close(connection);
    connection_fail(connection, ECONNABORTED);
    connection_close(connection);
}

static bool has_deliverable_output(const struct connection *connection)
{
    return !connection->error && connection->output_state != CONNECTION_OUTPUT_FAILED &&
           !connection->timed_out && !connection_is_connecting(connection) &&
           !connection_is_handshaking(connection) && !connection_is_delivered(connection);
}

/* A reset discards the socket's send queue, so it waits until the peer has acknowledged that. */
void connection_abort(struct connection *connection)
{
    connection_flush(connection);
    if (!has_deliverable_output(connection)) {
        connection_reset(connection);
        return;
    }
    enable_reset_on_close(connection);
    detach_owner(connection, LIFECYCLE_ABORTING);
    connection_wait_for_delivery(connection);
}

static bool should_destroy(const struct connection *connection)
{
    if (connection->lifecycle == LIFECYCLE_OPEN ||
        connection->output_state == CONNECTION_OUTPUT_IN_POOL)
        return false;
    if (connection->error)
        return true;
    if (connection->lifecycle == LIFECYCLE_ABORTING)
        return connection_is_delivered(connection);
    return connection->shutdown_state == SHUTDOWN_DONE &&
           (connection->lifecycle == LIFECYCLE_CLOSING || connection_has_input_ended(connection) ||
            connection->timed_out);
}

static void on_poll_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct connection, poll));
}

static void destroy_connection(struct connection *connection)
{
    int descriptor = connection->descriptor;
    list_remove(&connection->link);
    list_remove(&connection->ready_link);
    deadline_cancel(&connection->deadline);
    deadline_cancel(&connection->write_deadline);
    load_shedding_remove(connection);
    buffer_free(&connection->input_buffer);
    connection_free_output(connection);
    client_limits_remove_connection(connection->client_slot);
    if (connection->transport)
        connection->transport->operations->destroy(connection->transport);
    if (connection->service)
        add_accepted_count(-1);
    if (connection->poll_state == POLL_UNINITIALIZED)
        free(connection);
    else
        uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
    close(descriptor);
}

/* Polling */

static void set_poll_state(struct connection *connection, enum connection_poll_state next)
{
    assert(next == connection->poll_state + 1);
    connection->poll_state = next;
}

static void dispatch_all(void);

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = CONTAINER_OF(poll, struct connection, poll);
    if (status < 0) /* libuv reports every socket error as EBADF, and stops the handle */
        connection->watched_events = 0;
    if (status < 0 || events & UV_PRIORITIZED)
        events = UV_READABLE | UV_WRITABLE | UV_PRIORITIZED;
    connection->reported_events |= events;
    if (events & UV_READABLE)
        connection_mark_readable(connection);
    if (events & UV_WRITABLE)
        connection_mark_writable(connection);
    connection_schedule(connection);
    if (++connections.event_count == EVENTS_BETWEEN_DISPATCHES)
        dispatch_all();
}

/* Each change costs two epoll_ctl calls, so an event that is no longer needed stays until it next
 * fires. epoll reports a reset only for a registered socket, so an accepted connection that needs
 * no other event watches for urgent data, which clients do not send. */
static int select_events(const struct connection *connection)
{
    int events =
        connection->watched_events & ~connection->reported_events & (UV_READABLE | UV_WRITABLE);
    if (connection_needs_input(connection))
        events |= UV_READABLE;
    if (connection_is_blocked(connection))
        events |= UV_WRITABLE;
    if (!events && connection->service && connection->poll_state != POLL_ERROR_CHECKED)
        return UV_PRIORITIZED;
    return events;
}

/* The handle is initialized lazily: a connection that closes in its first dispatch needs none. */
static void update_poll(struct connection *connection)
{
    int events = connection->error ? 0 : select_events(connection);
    connection->reported_events = 0;
    if (events == connection->watched_events)
        return;
    if (connection->poll_state == POLL_UNINITIALIZED) {
        int status = uv_poll_init(uv_default_loop(), &connection->poll, connection->descriptor);
        if (status < 0) {
            connection_fail(connection, -status);
            return;
        }
        set_poll_state(connection, POLL_INITIALIZED);
    }
    connection->watched_events = events;
    uv_poll_start(&connection->poll, events, on_poll);
}

/* A [tcp] client may have sent all its data with its last handshake message, and then reset. */
static bool may_have_data_behind_handshake(const struct connection *connection)
{
    return connection->transport && connection->transport->handshake_state == HANDSHAKE_QUEUED &&
           connection->service && connection->service->config->tcp;
}

/* A read reports the socket's error after the bytes that preceded it. SO_ERROR is queried only if
 * no read is due; an outgoing connection with paused input waits for its next read instead. */
static void check_poll_error(struct connection *connection)
{
    connection->reported_events &= ~UV_PRIORITIZED;
    if (connection_needs_input(connection) ||
        (!connection->service && !connection_has_input_ended(connection)))
        return;
    if (connection->poll_state != POLL_ERROR_CHECKED)
        set_poll_state(connection, POLL_ERROR_CHECKED);
    if (may_have_data_behind_handshake(connection))
        return;
    int error = 0;
    getsockopt(connection->descriptor, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error)
        connection_fail(connection, error);
}

/* Dispatching */

static void dispatch_connection(struct connection *connection)
{
    uint64_t read_count = connection->input.length, previous_written = connection->written;
    connections.dispatch_time_ns = 0;
    if (connection->lifecycle == LIFECYCLE_OPEN)
        connection->on_ready(connection);
    list_remove(&connection->ready_link);
    if (connection->lifecycle != LIFECYCLE_OPEN)
        connection->input = (struct str){};
    connection_retain_input(connection);
    if (connection_flush(connection) && connection->lifecycle == LIFECYCLE_LINGERING &&
        connection->shutdown_state == SHUTDOWN_DONE)
        connection_update_linger_timeout(connection);
    if (should_destroy(connection)) {
        destroy_connection(connection);
        return;
    }
    uint64_t written_count = connection->written - previous_written;
    if (read_count || written_count)
        connection->is_bulk =
            read_count >= CONNECTION_SMALL_READ || written_count >= BULK_WRITE_SIZE;
    load_shedding_account(connection);
    update_poll(connection);
}

/* Every socket is read before any is dispatched, so the batch's requests share one input epoch. */
static void dispatch_batch(struct list *queue, size_t limit)
{
    struct list *batch = &dispatch_queues.batch, *link;
    connections.batch_time_ns = uv_hrtime();
    connections_reset_batch_buffer();
    while (limit-- && connections_have_batch_capacity() && (link = list_shift(queue))) {
        struct connection *connection = CONTAINER_OF(link, struct connection, ready_link);
        list_append(batch, link);
        if (connection_has_poll_error(connection))
            check_poll_error(connection);
        connection_read(connection);
    }
    input_epoch_begin_batch();
    while (!list_is_empty(batch))
        dispatch_connection(CONTAINER_OF(batch->next, struct connection, ready_link));
    input_epoch_end_batch();
}

static void on_idle(uv_idle_t *)
{
}

static void dispatch_ready(void)
{
    struct list *ready = &dispatch_queues.ready;
    for (int count = 0; count < BATCHES_PER_ITERATION && !list_is_empty(ready); count++)
        dispatch_batch(ready, SIZE_MAX);
    if (list_is_empty(ready) && list_is_empty(&dispatch_queues.bulk))
        uv_idle_stop(&connections.idle);
    else
        uv_idle_start(&connections.idle, on_idle); /* an active idle handle makes the poll return */
}

/* However many bulk transfers there are, a small request waits for only a few of them. */
static void dispatch_all(void)
{
    struct list *bulk = &dispatch_queues.bulk;
    uint64_t budget_ns = BULK_BUDGET_NS + connections.event_count * BULK_BUDGET_NS_PER_EVENT;
    connections.event_count = 0;
    dispatch_ready();
    if (list_is_empty(bulk))
        return;
    uint64_t end_ns = uv_hrtime() + budget_ns;
    do
        dispatch_batch(bulk, 1);
    while (!list_is_empty(bulk) && uv_hrtime() < end_ns);
    dispatch_ready();
}

static void on_check(uv_check_t *)
{
    dispatch_all();
}

/* For connections that timers scheduled, which would otherwise wait until the poll returns. */
static void on_prepare(uv_prepare_t *)
{
    dispatch_ready();
}

/* All connections */

void connections_init(const struct server_config *config)
{
    list_init(&connections.all);
    uv_idle_init(uv_default_loop(), &connections.idle);
    uv_prepare_init(uv_default_loop(), &connections.prepare);
    uv_prepare_start(&connections.prepare, on_prepare);
    uv_unref((uv_handle_t *)&connections.prepare);
    uv_check_init(uv_default_loop(), &connections.check);
    uv_check_start(&connections.check, on_check);
    uv_unref((uv_handle_t *)&connections.check);
    connections_init_write_timeout(config->write_timeout);
    connections_init_timeouts(config);
}

void connections_drain(void)
{
    connections_shorten_timeouts();
    list_for_each (struct connection, connection, &connections.all, link)
        connection_schedule(connection);
}

void connections_abort(void)
{
    list_for_each (struct connection, connection, &connections.all, link)
        connection_fail(connection, ECANCELED);
}

size_t connections_get_count(void)
{
    return connections.accepted_count;
}

bool connections_are_any_alive(void)
{
    list_for_each (struct connection, connection, &connections.all, link)
        if (!connection->error)
            return true;
    return false;
}

void connections_set_gauge(struct counter *gauge)
{
    connections.gauge = gauge;
}

uint64_t connections_get_batch_time_ns(void)
{
    return connections.batch_time_ns;
}

uint64_t connections_get_dispatch_time_ns(void)
{
    if (!connections.dispatch_time_ns)
        connections.dispatch_time_ns = uv_hrtime();
    return connections.dispatch_time_ns;
}
