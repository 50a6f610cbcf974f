#include "files/exchange_wait.h"

static void on_timed_wait_end(struct timed_waiter *waiter)
{
    exchange_resume(&CONTAINER_OF(waiter, struct exchange_wait, waiter)->suspension);
}

static void on_resumed(struct exchange *exchange, void *context)
{
    const struct exchange_wait *wait = context;
    wait->on_resume(exchange, wait->context);
}

static void on_cancelled(void *context)
{
    struct exchange_wait *wait = context;
    list_remove(&wait->waiter.link);
}

bool exchange_wait_join(struct exchange_wait *wait, struct exchange *exchange,
                        struct timed_wait *timed_wait, exchange_resume_fn *on_resume, void *context)
{
    if (!timed_wait || !timed_wait_join(timed_wait, &wait->waiter, on_timed_wait_end))
        return false;
    wait->on_resume = on_resume;
    wait->context = context;
    exchange_suspend(exchange, &wait->suspension, on_resumed, on_cancelled, wait);
    return true;
}
