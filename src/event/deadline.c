#include "event/deadline.h"

#include <stdlib.h>

static void on_timer(uv_timer_t *timer)
{
    struct deadline_queue *queue = CONTAINER_OF(timer, struct deadline_queue, timer);
    uint64_t now = uv_now(timer->loop);
    while (!list_is_empty(&queue->waiting)) {
        struct deadline *first = CONTAINER_OF(queue->waiting.next, struct deadline, link);
        if (first->due_ms > now) {
            uv_timer_start(timer, on_timer, first->due_ms - now, 0);
            return;
        }
        deadline_cancel(first);
        queue->on_expire(first);
    }
}

void deadline_queue_init(struct deadline_queue *queue, uint64_t duration_ms,
                         void (*on_expire)(struct deadline *))
{
    uv_timer_init(uv_default_loop(), &queue->timer);
    uv_unref((uv_handle_t *)&queue->timer);
    list_init(&queue->waiting);
    queue->duration_ms = duration_ms;
    queue->on_expire = on_expire;
}

struct deadline_queue *deadline_queue_get_shared(uint64_t duration_ms,
                                                 void (*on_expire)(struct deadline *))
{
    static struct shared_queue {
        struct deadline_queue queue;
        struct shared_queue *next;
    } *shared_queues;
    for (struct shared_queue *shared = shared_queues; shared; shared = shared->next)
        if (shared->queue.duration_ms == duration_ms && shared->queue.on_expire == on_expire)
            return &shared->queue;
    struct shared_queue *shared = malloc(sizeof *shared);
    if (!shared)
        return nullptr;
    deadline_queue_init(&shared->queue, duration_ms, on_expire);
    shared->next = shared_queues;
    shared_queues = shared;
    return &shared->queue;
}

/* Every deadline in a queue has the same duration, so appending keeps the queue sorted. Cancelling
 * the first deadline does not reset the timer: it fires early and on_timer restarts it. */
void deadline_arm(struct deadline_queue *queue, struct deadline *deadline)
{
    list_remove(&deadline->link);
    deadline->due_ms = uv_now(queue->timer.loop) + queue->duration_ms;
    if (list_is_empty(&queue->waiting) && !uv_is_active((uv_handle_t *)&queue->timer))
        uv_timer_start(&queue->timer, on_timer, queue->duration_ms, 0);
    list_append(&queue->waiting, &deadline->link);
}
