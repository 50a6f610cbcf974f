/* Suspends an exchange until a timed wait ends, and leaves that wait if the exchange ends first.
 * Loop thread only. */
#pragma once

#include "event/timed_wait.h"
#include "http/exchange.h"

/* It must stay valid until the handler's `dispose`, and can be reused once it has been resumed. */
struct exchange_wait {
    struct timed_waiter waiter;
    struct suspension suspension;
    exchange_resume_fn *on_resume;
    void *context;
};

/* Suspends `exchange` until `timed_wait` ends. Returns false, with no callback to follow, if
 * `timed_wait` is nullptr or has already ended. */
[[nodiscard]] bool exchange_wait_join(struct exchange_wait *wait, struct exchange *exchange,
                                      struct timed_wait *timed_wait, exchange_resume_fn *on_resume,
                                      void *context);
