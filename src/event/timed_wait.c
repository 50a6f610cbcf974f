#include "event/timed_wait.h"

static struct deadline_queue deadlines;

static void on_deadline(struct deadline *deadline)
{
    timed_wait_finish(CONTAINER_OF(deadline, struct timed_wait, deadline));
}

void timed_waits_init(void)
{
    deadline_queue_init(&deadlines, TIMED_WAIT_MS, on_deadline);
}

void timed_wait_start(struct timed_wait *timed_wait)
{
    list_init(&timed_wait->waiters);
    deadline_arm(&deadlines, &timed_wait->deadline);
}

void timed_wait_finish(struct timed_wait *timed_wait)
{
    deadline_cancel(&timed_wait->deadline);
    for (struct list *link; (link = list_shift(&timed_wait->waiters));) {
        struct timed_waiter *waiter = CONTAINER_OF(link, struct timed_waiter, link);
        waiter->resume(waiter);
    }
}

bool timed_wait_join(struct timed_wait *timed_wait, struct timed_waiter *waiter,
                     void (*resume)(struct timed_waiter *))
{
    if (!deadline_is_armed(&timed_wait->deadline))
        return false;
    waiter->resume = resume;
    list_append(&timed_wait->waiters, &waiter->link);
    return true;
}
