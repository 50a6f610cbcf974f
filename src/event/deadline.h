/* Deadlines that share one libuv timer for each duration. Loop thread only. An armed deadline does
 * not keep the loop alive. */
#pragma once

#include "base/list.h"

#include <uv.h>

/* A zeroed deadline is disarmed. */
struct deadline {
    struct list link;
    uint64_t due_ms;
};

struct deadline_queue {
    uv_timer_t timer;
    struct list waiting;
    uint64_t duration_ms;
    void (*on_expire)(struct deadline *); /* called with the deadline disarmed */
};

void deadline_queue_init(struct deadline_queue *queue, uint64_t duration_ms,
                         void (*on_expire)(struct deadline *));

/* Returns the process-wide queue for `duration_ms` and `on_expire`, so that routes with equal
 * timeouts share a timer. It is never freed. Returns nullptr if out of memory. */
struct deadline_queue *deadline_queue_get_shared(uint64_t duration_ms,
                                                 void (*on_expire)(struct deadline *));

/* Arms `deadline` for the full duration of `queue`, removing it from any queue that it was in. */
void deadline_arm(struct deadline_queue *queue, struct deadline *deadline);

static inline void deadline_cancel(struct deadline *deadline)
{
    list_remove(&deadline->link);
}

static inline bool deadline_is_armed(const struct deadline *deadline)
{
    return list_is_linked(&deadline->link);
}
