/* A wait for background work that is optional for a request. The wait ends when the work finishes,
 * or TIMED_WAIT_MS after timed_wait_start. Loop thread only. */
#pragma once

#include "event/deadline.h"

static constexpr uint64_t TIMED_WAIT_MS = 200;

struct timed_wait {
    struct list waiters;
    struct deadline deadline;
};

/* To cancel a waiter, call list_remove on its `link`. */
struct timed_waiter {
    struct list link;
    void (*resume)(struct timed_waiter *);
};

void timed_waits_init(void);

void timed_wait_start(struct timed_wait *timed_wait);

/* Ends the wait and resumes every waiter. */
void timed_wait_finish(struct timed_wait *timed_wait);

/* Returns false, without adding `waiter`, if the wait has already ended. */
[[nodiscard]] bool timed_wait_join(struct timed_wait *timed_wait, struct timed_waiter *waiter,
                                   void (*resume)(struct timed_waiter *));
