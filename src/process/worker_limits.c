/* libuv starts its pool at the first job, and aborts if it cannot create every thread. */
#include "process/worker_limits.h"

#include "base/log.h"
#include "process/resources.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <uv.h>

/* Fixed since libuv 1.45. Before, it is RLIMIT_STACK. */
static constexpr size_t POOL_STACK_SIZE = 8 * MIB;
/* Stacks, the file cache, connections and all else get one share of the address space each. */
static constexpr size_t ADDRESS_SPACE_SHARES = 4;
static constexpr char ADDRESS_SPACE_LIMIT[] = "the limit on address space (ulimit -v or -d)";

static void lower_setting(uint64_t *setting, uint64_t maximum, const char *key, const char *limit,
                          bool should_warn)
{
    if (*setting <= maximum)
        return;
    if (should_warn)
        log_warning("%s lowers %s from %" PRIu64 " to %" PRIu64 " in each worker", limit, key,
                    *setting, maximum);
    *setting = maximum;
}

bool worker_limits_check_address_space(struct error_message *error_message)
{
    size_t free_size = resources_get_free_address_space();
    size_t needed_size = ADDRESS_SPACE_SHARES * POOL_STACK_SIZE;
    return free_size >= needed_size ||
           error_message_set(error_message, "%s leaves %zu MiB free, and a worker needs %zu MiB",
                             ADDRESS_SPACE_LIMIT, free_size / MIB, needed_size / MIB);
}

static void fit_address_space(struct server_config *server, size_t free_size, bool should_warn)
{
    size_t share = free_size / ADDRESS_SPACE_SHARES;
    lower_setting(&server->threads, share / POOL_STACK_SIZE, "threads", ADDRESS_SPACE_LIMIT,
                  should_warn);
    lower_setting(&server->cache_size, share, "cache_size", ADDRESS_SPACE_LIMIT, should_warn);
    server->connection_memory = MIN(server->connection_memory, share);
}

static void limit_stack_size(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = MIN(limit.rlim_cur, POOL_STACK_SIZE);
    setrlimit(RLIMIT_STACK, &limit);
}

static void do_nothing(uv_work_t *)
{
}

bool worker_limits_apply(struct server_config *server, bool should_warn,
                         struct runtime_limits *limits, struct error_message *error_message)
{
    unsigned core_count = resources_get_core_count();
    if (!server->workers)
        server->workers = core_count;
    /* The rest is for the caches, the kernel's socket buffers and the workers of a reload. */
    if (!server->connection_memory)
        server->connection_memory = resources_get_memory_size() / 4 / server->workers;
    lower_setting(&server->threads, resources_get_max_threads(server->workers), "threads",
                  "the limit on tasks", should_warn);
    size_t free_size = resources_get_free_address_space();
    if (!worker_limits_check_address_space(error_message))
        return false;
    fit_address_space(server, free_size, should_warn);
    limit_stack_size();
    char thread_count[STR_NUMBER_SIZE + 1];
    snprintf(thread_count, sizeof thread_count, "%" PRIu64, server->threads);
    if (setenv("UV_THREADPOOL_SIZE", thread_count, 1) < 0)
        return error_message_set(error_message, "out of memory");
    static uv_work_t first_job;
    if (free_size != SIZE_MAX) /* map the stacks before the heap can use their share */
        uv_queue_work(uv_default_loop(), &first_job, do_nothing, nullptr);
    size_t descriptor_limit = resources_get_max_connections();
    *limits = (struct runtime_limits){
        .core_count = core_count,
        .thread_count = server->threads,
        .connection_memory = server->connection_memory,
        .max_connections =
            MIN(server->max_connections ? server->max_connections : SIZE_MAX, descriptor_limit),
        .descriptor_limit = descriptor_limit,
    };
    return true;
}
