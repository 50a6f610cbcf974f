#include "store/store.h"

#include "codec/digest.h"
#include "net/connection.h"
#include "store/quota.h"
#include "store/staging.h"

#include <stdlib.h>
#include <sys/stat.h>

#define WORK_QUEUE_PREFIX "writes to "

/* The sweep at start-up misses the files of a worker that exits later, so it is repeated. */
static constexpr uint64_t SWEEP_INTERVAL_MS = 60 * 1000;

static struct deadline_queue sweep_deadlines;

static bool run_sweep(struct job *job)
{
    staging_sweep(CONTAINER_OF(job, struct store, sweep_job));
    return false;
}

static void schedule_sweep(struct job *job)
{
    deadline_arm(&sweep_deadlines, &CONTAINER_OF(job, struct store, sweep_job)->next_sweep);
}

static void start_sweep(struct deadline *deadline)
{
    static const struct job_kind kind = {.work = run_sweep, .release = schedule_sweep};
    struct store *store = CONTAINER_OF(deadline, struct store, next_sweep);
    if (!connections_are_draining())
        work_queue_submit(&store->work_queue, &store->sweep_job, &kind);
}

struct store *store_open(const struct route_config *route, struct document_root *root,
                         const struct config *config, struct error_message *error_message)
{
    if (!digests_init(error_message))
        return nullptr;
    struct store *store =
        malloc(sizeof *store + sizeof WORK_QUEUE_PREFIX + route->store.directory.length);
    if (!store) {
        error_message_set(error_message, "out of memory");
        return nullptr;
    }
    *store = (struct store){.config = route,
                            .root = root,
                            .lock_timeout_ns = config->server.pool_timeout * 1000 * 1000,
                            .commit_mutex = PTHREAD_MUTEX_INITIALIZER,
                            .sweep_job.background = true};
    *str_copy_to(str_copy_to(store->work_queue_name, STR(WORK_QUEUE_PREFIX)),
                 route->store.directory) = '\0';
    work_queue_open(&store->work_queue, str_from(store->work_queue_name));
    if (route->store.max_size && !(store->quota = quota_open(store, error_message))) {
        work_queue_close(&store->work_queue);
        free(store);
        return nullptr;
    }
    umask(022); /* a worker creates no other files */
    if (!sweep_deadlines.duration_ms)
        deadline_queue_init(&sweep_deadlines, SWEEP_INTERVAL_MS, start_sweep);
    start_sweep(&store->next_sweep);
    return store;
}

void store_close(struct store *store)
{
    deadline_cancel(&store->next_sweep);
    quota_close(store->quota);
    work_queue_close(&store->work_queue);
    document_root_close(store->root);
    free(store);
}
