#include "net/connection_timeout.h"

#include "net/connection_write.h"

#include <errno.h>

/* Long enough to receive a request that was in transit when the drain began. */
static constexpr uint64_t GRACE_MS = 1000;
static constexpr uint64_t LINGER_MS = 5000;
/* A legitimate client sends its request headers within this time. */
static constexpr uint64_t SLOW_MS = 500;
/* No event reports an empty send queue, so it is polled: less often for many connections. */
static constexpr uint64_t DELIVERY_POLL_INTERVAL_MS = 5;
static constexpr uint64_t DELIVERY_POLLS_PER_MS = 10;

static struct {
    struct deadline_queue first_byte, header, idle, grace, linger, delivery;
} queues;

static uv_timer_t delivery_timer; /* referenced, so that a draining worker waits for delivery */
static _Atomic bool is_draining;

void connection_on_deadline(struct deadline *deadline)
{
    struct connection *connection = CONTAINER_OF(deadline, struct connection, deadline);
    connection->timed_out = true;
    connection_schedule(connection);
}

void connection_set_timeout(struct connection *connection, struct deadline_queue *queue)
{
    connection->timed_out = false;
    deadline_arm(queue, &connection->deadline);
}

void connection_set_first_byte_timeout(struct connection *connection)
{
    connection_set_timeout(connection, is_draining ? &queues.grace : &queues.first_byte);
}

void connection_set_header_timeout(struct connection *connection)
{
    connection_set_timeout(connection, &queues.header);
}

void connection_set_idle_timeout(struct connection *connection)
{
    connection_set_timeout(connection, is_draining ? &queues.grace : &queues.idle);
}

void connection_clear_timeout(struct connection *connection)
{
    connection->timed_out = false;
    deadline_cancel(&connection->deadline);
}

/* The send queue may contain minutes of a slow download, which a reset would discard. */
void connection_update_linger_timeout(struct connection *connection)
{
    if (connection->timed_out ? connection_update_progress(connection)
                              : !deadline_is_armed(&connection->deadline))
        connection_set_timeout(connection, &queues.linger);
}

static void on_delivery_timer(uv_timer_t *timer)
{
    size_t connection_count = 0;
    list_for_each (struct connection, connection, &queues.delivery.waiting, deadline.link) {
        if (connection_is_delivered(connection))
            connection_schedule(connection);
        connection_count++;
    }
    if (connection_count)
        uv_timer_start(timer, on_delivery_timer,
                       DELIVERY_POLL_INTERVAL_MS + connection_count / DELIVERY_POLLS_PER_MS, 0);
}

/* While the connection is blocked, its write deadline measures the progress. */
static void on_delivery_deadline(struct deadline *deadline)
{
    struct connection *connection = CONTAINER_OF(deadline, struct connection, deadline);
    if (connection_is_blocked(connection) || connection_update_progress(connection))
        deadline_arm(&queues.delivery, deadline);
    else
        connection_fail(connection, ETIMEDOUT);
}

void connection_wait_for_delivery(struct connection *connection)
{
    if (!connection_is_blocked(connection))
        connection->delivered = connection_count_delivered(connection);
    deadline_arm(&queues.delivery, &connection->deadline);
    if (!uv_is_active((uv_handle_t *)&delivery_timer))
        uv_timer_start(&delivery_timer, on_delivery_timer, DELIVERY_POLL_INTERVAL_MS, 0);
}

void connections_init_timeouts(const struct server_config *config)
{
    deadline_queue_init(&queues.first_byte, config->header_timeout, connection_on_deadline);
    deadline_queue_init(&queues.header, config->header_timeout, connection_on_deadline);
    deadline_queue_init(&queues.idle, config->idle_timeout, connection_on_deadline);
    deadline_queue_init(&queues.grace, GRACE_MS, connection_on_deadline);
    deadline_queue_init(&queues.linger, LINGER_MS, connection_on_deadline);
    deadline_queue_init(&queues.delivery, config->write_timeout, on_delivery_deadline);
    uv_timer_init(uv_default_loop(), &delivery_timer);
}

static struct connection *get_oldest(const struct deadline_queue *queue)
{
    if (list_is_empty(&queue->waiting))
        return nullptr;
    return CONTAINER_OF(queue->waiting.next, struct connection, deadline.link);
}

void connections_shorten_timeouts(void)
{
    is_draining = true;
    for (struct connection *connection;
         (connection = get_oldest(&queues.idle)) || (connection = get_oldest(&queues.first_byte));)
        connection_set_timeout(connection, &queues.grace);
}

bool connections_are_draining(void)
{
    return is_draining;
}

static struct connection *get_oldest_if_slow(const struct deadline_queue *queue)
{
    struct connection *oldest = get_oldest(queue);
    if (!oldest)
        return nullptr;
    uint64_t armed_at_ms = oldest->deadline.due_ms - queue->duration_ms;
    return armed_at_ms + SLOW_MS <= uv_now(uv_default_loop()) ? oldest : nullptr;
}

struct connection *connections_find_idle(bool include_recent)
{
    return include_recent ? get_oldest(&queues.idle) : get_oldest_if_slow(&queues.idle);
}

struct connection *connections_find_slow(void)
{
    const struct deadline_queue *candidates[] = {&queues.linger, &queues.first_byte, &queues.header,
                                                 &queues.delivery};
    struct connection *slow = nullptr;
    for (size_t index = 0; index < COUNT_OF(candidates) && !slow; index++)
        slow = get_oldest_if_slow(candidates[index]);
    return slow;
}
