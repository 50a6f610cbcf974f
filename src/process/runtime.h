/* Initialises the modules that serve requests, in dependency order. A worker and the fuzz harness
 * both start through this, so a new module is added in one place. */
#pragma once

#include "config/config.h"

struct runtime_limits {
    unsigned core_count;
    size_t thread_count;
    size_t connection_memory;
    size_t max_connections;  /* client connections */
    size_t descriptor_limit; /* the connections that RLIMIT_NOFILE allows */
};

struct runtime_options {
    unsigned worker_number; /* labels the worker's metrics */
    /* Called once the log threads and the shared counters exist, so that it can measure the
     * remaining address space, and before any other module reads the config. */
    bool (*resolve_limits)(struct runtime_limits *limits, struct error_message *error_message);
};

/* Blocks, so call it before the loop runs. `config` must outlive the loop, and the shared resources
 * that it needs must be set. */
[[nodiscard]] bool runtime_start(const struct config *config, struct runtime_options options,
                                 struct error_message *error_message);
