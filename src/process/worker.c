#include "process/worker.h"

#include "base/log.h"
#include "base/shared_resource.h"
#include "handlers/handlers.h"
#include "log/access_log.h"
#include "process/channel.h"
#include "process/drain.h"
#include "process/loop_monitor.h"
#include "process/privileges.h"
#include "process/services.h"
#include "process/worker_limits.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <uv.h>

static constexpr uint64_t LOG_POLL_INTERVAL_MS = 100;
static constexpr uint64_t LOG_STALL_TIMEOUT_MS =
    3000; /* the access log's reader makes no progress for this long */

static struct config *config;
static unsigned worker_number;
static bool is_stopping;
static uv_poll_t channel;
static uv_signal_t sigterm_handle;

static void send_to_supervisor(enum message_type type, struct str text)
{
    channel_send(CHANNEL_DESCRIPTOR, (struct message){type, .text = text}, -1);
}

static void flush_logs(void)
{
    access_log_flush();
    log_flush();
}

/* exit() would join a pool thread that an unresponsive disk may block forever. */
static void on_drain_overrun(void)
{
    log_warning("worker %d exits with pool jobs still waiting for a disk", getpid());
    flush_logs();
    _exit(EXIT_SUCCESS);
}

static bool store_shared_resource(const struct message *message, int descriptor)
{
    if (message->type == MESSAGE_RESOURCE_DESCRIPTOR)
        return shared_resource_set_descriptor(message->text, descriptor);
    struct buffer bytes = {};
    bool is_stored = (descriptor < 0 || channel_read_memfd(descriptor, &bytes)) &&
                     shared_resource_set_bytes(message->text, buffer_get_view(&bytes));
    buffer_free(&bytes);
    return is_stored;
}

static bool handle_message(const struct message *message, int descriptor)
{
    switch (message->type) {
    case MESSAGE_RESOURCE_BYTES:
    case MESSAGE_RESOURCE_DESCRIPTOR:
        return store_shared_resource(message, descriptor);
    case MESSAGE_ACCEPT:
        return services_accept(message->listener, message->slot, descriptor);
    case MESSAGE_RELEASE:
        services_release(message->listener, message->slot);
        return true;
    case MESSAGE_STOPPING:
        is_stopping = true;
        health_report_stopping();
        return true;
    case MESSAGE_DRAIN:
        drain_begin();
        uv_unref((uv_handle_t *)&channel);
        return true;
    case MESSAGE_DEADLINE:
        drain_set_deadline(message->timeout_ms, is_stopping);
        return true;
    case MESSAGE_ABORT:
        drain_abort();
        return true;
    case MESSAGE_PING:
        channel_send(CHANNEL_DESCRIPTOR,
                     (struct message){MESSAGE_PONG, .activity = drain_poll_activity()}, -1);
        return true;
    default:
        return false;
    }
}

static void on_channel(uv_poll_t *, int status, int)
{
    struct message message;
    int descriptor;
    int error = channel_receive(CHANNEL_DESCRIPTOR, &message, &descriptor, MSG_DONTWAIT);
    if (status < 0 || error == EPIPE || error == ECONNRESET)
        _exit(EXIT_FAILURE); /* the supervisor has exited */
    if (error == EAGAIN || (!error && handle_message(&message, descriptor)))
        return;
    /* This worker has lost a socket or a key, so it requests a replacement. */
    log_error("worker %d cannot process a message from the supervisor: %s", getpid(),
              strerror(error ? error : ENOMEM));
    send_to_supervisor(MESSAGE_RETIRE, STR(""));
}

static void on_termination(uv_signal_t *, int)
{
    send_to_supervisor(MESSAGE_RETIRE, STR(""));
}

/* Switching user clears the parent-death signal. If the supervisor exited before it was set, the
 * closed channel terminates the worker. */
static bool apply_identity(struct str bytes, struct error_message *error_message)
{
    struct identity identity;
    if (!identity_decode(&identity, bytes))
        return error_message_set(error_message, "a worker received a malformed user identity");
    return identity_switch(&identity, error_message) && prctl(PR_SET_PDEATHSIG, (long)SIGKILL) == 0;
}

static bool load_config(struct str path, int memfd, struct error_message *error_message)
{
    struct buffer text = {};
    if (channel_read_memfd(memfd, &text))
        config = config_parse(buffer_get_view(&text), path.length ? path : (struct str){},
                              error_message);
    buffer_free(&text);
    return config != nullptr;
}

static bool receive_startup_messages(struct error_message *error_message)
{
    error_message_set(error_message, "a worker ran out of memory for its start-up messages");
    struct message message;
    int descriptor, error;
    while (!(error = channel_receive(CHANNEL_DESCRIPTOR, &message, &descriptor, 0))) {
        if (message.type == MESSAGE_START) {
            worker_number = message.worker_number;
            return load_config(message.text, descriptor, error_message);
        }
        if (message.type == MESSAGE_IDENTITY ? !apply_identity(message.text, error_message)
                                             : !store_shared_resource(&message, descriptor))
            return false;
    }
    return error_message_set(error_message, "a worker did not receive its start-up messages: %s",
                             strerror(error));
}

static bool watch_supervisor(uv_loop_t *loop, struct error_message *error_message)
{
    int error;
    if ((error = uv_poll_init(loop, &channel, CHANNEL_DESCRIPTOR)) ||
        (error = uv_poll_start(&channel, UV_READABLE, on_channel)) ||
        (error = uv_signal_init(loop, &sigterm_handle)) ||
        (error = uv_signal_start(&sigterm_handle, on_termination, SIGTERM)))
        return error_message_set(error_message, "cannot start a loop: %s", uv_strerror(error));
    uv_unref((uv_handle_t *)&sigterm_handle);

    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
    return true;
}

static bool resolve_limits(struct runtime_limits *limits, struct error_message *error_message)
{
    return worker_limits_apply(&config->server, worker_number == 0, limits, error_message);
}

static bool start_worker(uv_loop_t *loop, struct error_message *error_message)
{
    struct runtime_options options = {worker_number, resolve_limits};
    drain_init(&config->server, on_drain_overrun);
    return runtime_start(config, options, error_message) &&
           loop_monitor_start(worker_number, error_message) &&
           watch_supervisor(loop, error_message);
}

static void close_handle(uv_handle_t *handle, void *)
{
    if (!uv_is_closing(handle))
        uv_close(handle, nullptr);
}

/* A slow log reader has until the drain deadline. The loop runs meanwhile, to respond to
 * heartbeats. */
static void wait_for_access_log(uv_loop_t *loop)
{
    uv_ref((uv_handle_t *)&channel);
    for (uint64_t previous_count = 0, stalled_ms = 0;
         stalled_ms < LOG_STALL_TIMEOUT_MS && !drain_is_aborted();) {
        uint64_t pending_count = access_log_wait(LOG_POLL_INTERVAL_MS);
        if (pending_count == 0)
            break;
        stalled_ms = pending_count == previous_count ? stalled_ms + LOG_POLL_INTERVAL_MS : 0;
        previous_count = pending_count;
        uv_run(loop, UV_RUN_NOWAIT);
    }
    uv_unref((uv_handle_t *)&channel);
}

static void shut_down_worker(uv_loop_t *loop)
{
    wait_for_access_log(loop);
    services_close();
    uv_run(loop, UV_RUN_DEFAULT); /* closing a route may leave work for the pool */
    uv_walk(loop, close_handle, nullptr);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
    config_free(config);
    flush_logs();
}

int worker_main(void)
{
    struct error_message error_message;
    if (!str_equal(str_from(getenv(CHANNEL_PROTOCOL_VARIABLE)), STR(CHANNEL_PROTOCOL))) {
        log_error("a worker is started only by a supervisor of its own version");
        return CHANNEL_MISMATCH_STATUS;
    }
    prctl(PR_SET_NAME, "reactord");
    /* glibc would give pool threads their own arenas. An arena never shrinks from its peak, so as
     * cached files move between them, even two arenas grow towards twice the cache size. */
    mallopt(M_ARENA_MAX, 1);

    uv_loop_t *loop = uv_default_loop();
    if (!receive_startup_messages(&error_message) || !start_worker(loop, &error_message)) {
        send_to_supervisor(MESSAGE_FAILED, str_from(error_message.text));
        log_flush();
        _exit(EXIT_FAILURE);
    }
    send_to_supervisor(MESSAGE_READY, STR(""));
    uv_run(loop, UV_RUN_DEFAULT);
    shut_down_worker(loop);
    return EXIT_SUCCESS;
}
