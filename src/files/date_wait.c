#include "files/date_wait.h"

#include "message/date.h"

static constexpr uint64_t POLL_INTERVAL_MS = 20;

struct date_waiter {
    struct list link;
    struct suspension suspension;
    struct lookup *lookup;
};

static struct list waiters = LIST_INITIALIZER(waiters);
static uv_timer_t timer;

/* A response can end other exchanges, which removes their waiters, so the list is not iterated. */
static void on_timer(uv_timer_t *)
{
    while (!list_is_empty(&waiters)) {
        struct date_waiter *waiter = CONTAINER_OF(waiters.next, struct date_waiter, link);
        if (waiter->lookup->file->date == time(nullptr))
            return;
        list_shift(&waiters);
        exchange_resume(&waiter->suspension);
    }
    uv_timer_stop(&timer);
}

static void on_resume(struct exchange *, void *context)
{
    const struct date_waiter *waiter = context;
    lookup_retry(waiter->lookup);
}

static void on_cancel(void *context)
{
    struct date_waiter *waiter = context;
    list_remove(&waiter->link);
}

bool date_wait_start(struct lookup *lookup)
{
    const struct request *request = &lookup->exchange->request;
    struct str condition = request_get_header(request, HEADER_IF_MODIFIED_SINCE);
    time_t client_date;
    if (!condition.data || request_get_header(request, HEADER_IF_NONE_MATCH).data ||
        lookup->retry_count || !date_parse(condition, &client_date) ||
        client_date < lookup->file->date - 1)
        return false;
    struct date_waiter *waiter = arena_allocate(&lookup->exchange->arena, sizeof *waiter);
    if (!waiter)
        return false; /* the failed arena turns the response into a 503 */
    *waiter = (struct date_waiter){.lookup = lookup};
    if (!timer.loop)
        uv_timer_init(uv_default_loop(), &timer);
    if (list_is_empty(&waiters))
        uv_timer_start(&timer, on_timer, POLL_INTERVAL_MS, POLL_INTERVAL_MS);
    list_append(&waiters, &waiter->link);
    exchange_suspend(lookup->exchange, &waiter->suspension, on_resume, on_cancel, waiter);
    return true;
}
