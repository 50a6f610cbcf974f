/* A writable directory, for one route of one worker. Pool threads may use `config`, `root` and
 * `commit_mutex`; the other members belong to the loop thread. */
#pragma once

#include "files/document_root.h"

#include <pthread.h>

struct store {
    const struct route_config *config;
    struct document_root *root;
    struct work_queue work_queue; /* separate from the root's, so that fsync delays no read */
    struct quota *quota;          /* nullptr without `max_size` */
    uint64_t lock_timeout_ns;     /* for the commit lock */
    pthread_mutex_t commit_mutex; /* so that one thread of the worker at a time polls the flock */

    /* Private. */
    struct job sweep_job;
    struct deadline next_sweep;
    char work_queue_name[];
};

/* For a handler's `open` and `close`. On success, the store owns `root`. */
[[nodiscard]] struct store *store_open(const struct route_config *route, struct document_root *root,
                                       const struct config *config,
                                       struct error_message *error_message);
void store_close(struct store *store);
