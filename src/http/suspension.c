/* Waits for arbitrary events, which are cancelled when their exchange no longer needs them. */
#include "http/exchange_internal.h"

void exchange_suspend(struct exchange *exchange, struct suspension *suspension,
                      exchange_resume_fn *on_resume, exchange_cancel_fn *on_cancel, void *context)
{
    if (exchange_is_detached(exchange)) {
        *suspension = (struct suspension){};
        on_cancel(context);
        return;
    }
    *suspension =
        (struct suspension){exchange->suspensions, exchange, on_resume, on_cancel, context};
    exchange->suspensions = suspension;
}

static void unlink_suspension(struct suspension *suspension)
{
    struct suspension **link = &suspension->exchange->suspensions;
    while (*link != suspension)
        link = &(*link)->next;
    *link = suspension->next;
    suspension->exchange = nullptr;
}

void exchange_resume(struct suspension *suspension)
{
    struct exchange *exchange = suspension->exchange;
    if (!exchange)
        return;
    unlink_suspension(suspension);
    suspension->on_resume(exchange, suspension->context);
}

void exchange_cancel_suspensions(struct exchange *exchange)
{
    for (struct suspension *suspension; (suspension = exchange->suspensions);) {
        unlink_suspension(suspension);
        suspension->on_cancel(suspension->context);
    }
}
