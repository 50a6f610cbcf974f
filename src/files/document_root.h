/* A served directory. Routes with equal options share one root, and so its cache entries. Roots
 * with the same path share one work queue. Pool threads may read `options`; the other members
 * belong to the loop thread. */
#pragma once

#include "base/hash_table.h"
#include "config/config.h"
#include "files/shared_job.h"

/* Everything that affects the result of loading a path. */
struct document_root_options {
    struct str path;
    bool dotfiles, outside_symlinks, compress;
    bool is_writable;
    struct config_pairs media_types;
    struct config_strings excluded_paths;
    time_t minimum_date; /* for Last-Modified: see route_history.h */
};

struct document_root {
    struct document_root_options options;
    struct work_queue *work_queue;

    /* Private to files/. */
    struct hash_table files;
    struct shared_job_table loads;
    struct list active_entries; /* revalidated in the background */
    struct deadline sweep;
    struct list link;
    struct work_queue owned_work_queue;
    struct hash_table_link key_link, path_link;
    char key[];
};

/* For a handler's `open` and `close`. The options' strings must outlive the root. */
[[nodiscard]] struct document_root *document_root_open(const struct document_root_options *options,
                                                       const struct config *config,
                                                       struct error_message *error_message);
void document_root_close(struct document_root *root);
