/* A connection's usage is updated after each dispatch. Near a limit, idle and slow connections are
 * shed. Detecting a slow transfer takes a second, so at the memory limit itself any connection
 * whose usage grows is shed. */
#include "net/load_shedding.h"

#include "base/log.h"
#include "net/connection_timeout.h"
#include "net/connection_write.h"
#include "net/transport.h"

#include <errno.h>

/* A transfer has this long to fill the kernel's buffers, and is then measured for at least as
 * long. */
static constexpr uint64_t WARMUP_MS = 500;
/* In bytes per second. A connection must also transfer 1/RATE_MEMORY_DIVISOR of its memory each
 * second, so occupying memory costs bandwidth, however many streams share the connection. */
static constexpr size_t MINIMUM_RATE = 8 * KIB;
static constexpr size_t RATE_MEMORY_DIVISOR = 16;
/* The last eighth of connection_memory is reserved for connections up to this size. */
static constexpr size_t SMALL_CONNECTION_SIZE = 96 * KIB;
static constexpr uint64_t RETRY_MS = 100;

static struct {
    size_t bytes, descriptors, byte_limit, descriptor_limit;
    /* While a connection waits for its peer, its `rate_deadline` is in `warming_up` and then in
     * `measured`, where `due_ms` is the start of the measurement. */
    struct deadline_queue warming_up;
    struct list measured;
    uv_timer_t retry_timer;
} shedding;

static void set_usage(struct connection *connection, struct resource_usage usage)
{
    shedding.bytes += (size_t)usage.bytes - connection->accounted_usage.bytes;
    shedding.descriptors += (size_t)usage.descriptors - connection->accounted_usage.descriptors;
    connection->accounted_usage = usage;
}

void load_shedding_remove(struct connection *connection)
{
    set_usage(connection, (struct resource_usage){});
    deadline_cancel(&connection->rate_deadline);
}

/* Bytes transferred in both directions since the measurement began. */
static int64_t count_transferred(const struct connection *connection)
{
    return connection->transferred + connection_count_delivered(connection);
}

static void start_measurement(struct deadline *rate_deadline)
{
    struct connection *connection = CONTAINER_OF(rate_deadline, struct connection, rate_deadline);
    connection->transferred = -connection_count_delivered(connection);
    rate_deadline->due_ms = uv_now(uv_default_loop());
    list_remove(&rate_deadline->link);
    list_append(&shedding.measured, &rate_deadline->link);
}

/* A connection that meets the minimum rate starts a new measurement, at the tail of the list. */
static struct connection *find_slow_transfer(void)
{
    while (!list_is_empty(&shedding.measured)) {
        struct connection *connection =
            CONTAINER_OF(shedding.measured.next, struct connection, rate_deadline.link);
        uint64_t elapsed_ms = uv_now(uv_default_loop()) - connection->rate_deadline.due_ms;
        if (elapsed_ms < WARMUP_MS)
            break;
        uint64_t minimum_rate =
            MAX(MINIMUM_RATE, connection->accounted_usage.bytes / RATE_MEMORY_DIVISOR);
        if (count_transferred(connection) < (int64_t)(minimum_rate * elapsed_ms / 1000))
            return connection;
        start_measurement(&connection->rate_deadline);
    }
    return nullptr;
}

/* The connection's resources are freed at its next dispatch, and are not counted until then.
 * Returns false if `connection` is nullptr. */
static bool shed_connection(struct connection *connection,
                            enum metric_CONNECTIONS_SHED_variant reason)
{
    if (!connection)
        return false;
    counter_add(&stats_get(METRIC_CONNECTIONS_SHED)[reason], 1);
    load_shedding_remove(connection);
    deadline_cancel(&connection->deadline);
    if (reason == METRIC_CONNECTIONS_SHED_idle) {
        connection_on_deadline(&connection->deadline);
        return true;
    }
    char address_text[ADDRESS_TEXT_SIZE];
    const char *peer =
        connection->service ? address_format(&connection->peer, address_text).data : "a backend";
    if (reason == METRIC_CONNECTIONS_SHED_slow)
        log_warning("shed the connection with %s: it is slow, and the worker is near "
                    "max_connections, connection_memory or its descriptor limit",
                    peer);
    else
        log_warning("shed the connection with %s: connection_memory (%zu bytes) is exhausted", peer,
                    shedding.byte_limit);
    connection_fail(connection, ECANCELED);
    return true;
}

static bool shed_idle_or_slow(void)
{
    return shed_connection(connections_find_idle(false), METRIC_CONNECTIONS_SHED_idle) ||
           shed_connection(connections_find_slow(), METRIC_CONNECTIONS_SHED_slow) ||
           shed_connection(find_slow_transfer(), METRIC_CONNECTIONS_SHED_slow);
}

/* A connection that has just become idle is the last choice: its next request may be in transit. */
bool load_shedding_close_one(void)
{
    return shed_idle_or_slow() ||
           shed_connection(connections_find_idle(true), METRIC_CONNECTIONS_SHED_idle);
}

static bool is_under_pressure(void)
{
    return shedding.bytes > shedding.byte_limit / 4 * 3 ||
           shedding.descriptors > shedding.descriptor_limit;
}

static void relieve_pressure(uv_timer_t *)
{
    while (is_under_pressure() && shed_idle_or_slow())
        ;
    if (is_under_pressure() && !uv_is_active((uv_handle_t *)&shedding.retry_timer))
        uv_timer_start(&shedding.retry_timer, relieve_pressure, RETRY_MS, 0);
}

static struct resource_usage measure_usage(const struct connection *connection)
{
    size_t bytes =
        sizeof *connection + connection->input_buffer.capacity + connection->output.capacity;
    if (connection->transport)
        bytes += connection->transport->operations->get_memory_usage(connection->transport);
    return (struct resource_usage){connection->owner_usage.bytes + bytes,
                                   connection->owner_usage.descriptors + 1};
}

static void update_rate_measurement(struct connection *connection)
{
    if (!connection->service || !(connection_is_blocked(connection) || connection->awaits_peer))
        deadline_cancel(&connection->rate_deadline);
    else if (!deadline_is_armed(&connection->rate_deadline))
        deadline_arm(&shedding.warming_up, &connection->rate_deadline);
}

void load_shedding_account(struct connection *connection)
{
    if (connection->error) {
        load_shedding_remove(connection);
        return;
    }
    update_rate_measurement(connection);
    struct resource_usage previous_usage = connection->accounted_usage;
    set_usage(connection, measure_usage(connection));
    if (!is_under_pressure())
        return;
    relieve_pressure(nullptr);
    size_t bytes = connection->accounted_usage.bytes;
    size_t limit =
        bytes <= SMALL_CONNECTION_SIZE ? shedding.byte_limit : shedding.byte_limit / 8 * 7;
    if (bytes > previous_usage.bytes && shedding.bytes > limit)
        shed_connection(connection, METRIC_CONNECTIONS_SHED_memory);
}

void load_shedding_init(size_t byte_limit, size_t descriptor_limit)
{
    shedding.byte_limit = byte_limit;
    shedding.descriptor_limit = descriptor_limit;
    deadline_queue_init(&shedding.warming_up, WARMUP_MS, start_measurement);
    list_init(&shedding.measured);
    uv_timer_init(uv_default_loop(), &shedding.retry_timer);
    uv_unref((uv_handle_t *)&shedding.retry_timer);
}
