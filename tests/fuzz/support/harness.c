#include "harness.h"

#include "base/log.h"
#include "base/log_writer.h"
#include "fuzz.h"
#include "process/runtime.h"
#include "process/secrets.h"
#include "process/services.h"
#include "site.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>
#include <uv.h>

static constexpr size_t THREAD_COUNT = 4;
static constexpr int MAX_TIMEOUT_SECONDS =
    80; /* a larger step would overflow libuv's clock within an hour */
static constexpr int DESCRIPTOR_LIMIT = 200;

static const struct config *config;
static int backend_listener;
static time_t clock_seconds = 1;
static uv_work_t *pool_jobs[THREAD_COUNT];
static size_t pool_job_count;

/* Interposes libc's clock_gettime, for libuv too. */
int clock_gettime(clockid_t clock, struct timespec *time) /* NOLINT(readability-inconsistent-*) */
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, time);
    *time = (struct timespec){.tv_sec = clock_seconds};
    return 0;
}

void harness_advance_clock(void)
{
    clock_seconds += MAX_TIMEOUT_SECONDS;
    REQUIRE((uint64_t)clock_seconds < UINT64_MAX / 1000000000,
            "the simulated clock does not overflow; restart the fuzzer");
    log_tick();
}

/* NOLINTNEXTLINE(readability-redundant-parentheses): typeof requires them. */
typeof(uv_queue_work) __wrap_uv_queue_work;

int __wrap_uv_queue_work(uv_loop_t *, uv_work_t *request, uv_work_cb work, uv_after_work_cb done)
{
    REQUIRE(pool_job_count < THREAD_COUNT,
            "the work queues never submit more jobs than there are threads");
    request->work_cb = work;
    request->after_work_cb = done;
    pool_jobs[pool_job_count++] = request;
    return 0;
}

bool harness_run_next_job(void)
{
    if (pool_job_count == 0)
        return false;
    uv_work_t *request = pool_jobs[0];
    memmove(pool_jobs, pool_jobs + 1, --pool_job_count * sizeof(uv_work_t *));
    request->work_cb(request);
    request->after_work_cb(request, 0);
    return true;
}

/* NOLINTNEXTLINE(readability-redundant-parentheses): typeof requires them. */
typeof(log_writer_add_line) __wrap_log_writer_add_line;

/* The error log and the access log both write through this. */
void __wrap_log_writer_add_line(struct log_writer *, struct str line)
{
    REQUIRE(str_ends_with(line, STR("\n")), "a log line ends with a newline");
    for (size_t index = 0; index < line.length - 1; index++)
        REQUIRE((uint8_t)line.data[index] >= ' ', "a peer's bytes stay text in the logs");
}

bool harness_run_loop_once(void)
{
    uv_loop_t *loop = uv_default_loop();
    uv_run(loop, UV_RUN_NOWAIT);
    struct pollfd events = {.fd = uv_backend_fd(loop), .events = POLLIN};
    return uv_backend_timeout(loop) == 0 || poll(&events, 1, 0) > 0;
}

/* NOLINTNEXTLINE(readability-redundant-parentheses): typeof requires them. */
static int open_socket(const char *name, typeof(bind) *attach)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", site_get_path(name));
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(descriptor >= 0, "a socket is created");
    REQUIRE(attach(descriptor, (struct sockaddr *)&address, sizeof address) == 0, "sockets work");
    return descriptor;
}

static int open_listener(const char *name)
{
    int descriptor = open_socket(name, bind);
    listen(descriptor, SOMAXCONN);
    return descriptor;
}

int harness_connect(void)
{
    int descriptor = open_socket("front", connect);
    REQUIRE(descriptor < DESCRIPTOR_LIMIT, "no descriptor leaks");
    return descriptor;
}

int harness_get_backend_listener(void)
{
    return backend_listener;
}

static bool get_fixed_limits(struct runtime_limits *limits, struct error_message *)
{
    *limits = (struct runtime_limits){
        .core_count = 2,
        .thread_count = THREAD_COUNT,
        .connection_memory = 1024 * MIB,
        .max_connections = DESCRIPTOR_LIMIT,
        .descriptor_limit = 2 * DESCRIPTOR_LIMIT,
    };
    return true;
}

void harness_start(void)
{
    if (config)
        return;
    signal(SIGPIPE, SIG_IGN);
    config = site_create();
    struct runtime_options options = {.resolve_limits = get_fixed_limits};
    struct error_message error_message;
    REQUIRE(secrets_watch(config, &error_message) && runtime_start(config, options, &error_message),
            error_message.text);
    REQUIRE(services_accept(0, 0, open_listener("front")), "the listener opens");
    backend_listener = open_listener("back");
}
