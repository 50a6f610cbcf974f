#include "process/worker_process.h"

#include "base/log.h"
#include "base/shared_resource.h"
#include "net/client_limits.h"
#include "stats/stats.h"
#include "tcp/session_counter.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

static constexpr uint64_t SECOND_MS = 1000;
static constexpr uint64_t OVERRUN_TIMEOUT_MS =
    3 * SECOND_MS; /* past a worker's own deadline, before it is killed */
static constexpr int SEND_TIMEOUT_SECONDS = 5;
static constexpr int MAX_MESSAGES_PER_POLL =
    16; /* so that one worker cannot starve the supervisor's loop */
static constexpr uint64_t EXCESS_DRAIN_TIMEOUT_MS = 60 * SECOND_MS;

static constexpr uint64_t NO_DEADLINE = UINT64_MAX;

struct list worker_processes = LIST_INITIALIZER(worker_processes);
static bool is_stopping;

uint64_t clock_get_monotonic_ms(void)
{
    return uv_hrtime() / 1000000;
}

static void set_state(struct worker_process *worker, enum worker_state state)
{
    assert(state > worker->state);
    assert(state != WORKER_RETIRING || worker->state == WORKER_READY);
    worker->state = state;
}

static void kill_worker(struct worker_process *worker, const char *reason)
{
    if (worker->state >= WORKER_KILLED)
        return;
    kill(worker->pid, SIGKILL);
    set_state(worker, WORKER_KILLED);
    worker->deadline_ms = clock_get_monotonic_ms() + SECOND_MS;
    error_message_set(&worker->error_message, "worker %d killed by the supervisor: %s", worker->pid,
                      reason);
    log_error("%s", worker->error_message.text);
}

void worker_process_send(struct worker_process *worker, struct message message, int descriptor)
{
    if (worker->channel < 0 || worker->state >= WORKER_KILLED)
        return;
    /* A worker that has closed its channel is exiting, and its exit status gives the reason. */
    if (!channel_send(worker->channel, message, descriptor) && errno != EPIPE &&
        errno != ECONNRESET)
        kill_worker(worker, errno == EAGAIN ? "it does not read its channel" : strerror(errno));
}

static void send_with_memfd(struct worker_process *worker, struct message message, struct str bytes)
{
    int memfd = bytes.data ? channel_create_memfd(bytes) : -1;
    if (bytes.data && memfd < 0) {
        kill_worker(worker, strerror(errno));
        return;
    }
    worker_process_send(worker, message, memfd);
    if (memfd >= 0)
        close(memfd);
}

static void send_resources(struct worker_process *worker)
{
    if (worker->resources_version == shared_resources_get_version())
        return;
    list_for_each (const struct shared_resource, resource, &shared_resources, link) {
        if (resource->version <= worker->resources_version)
            continue;
        if (resource->descriptor >= 0)
            worker_process_send(
                worker, (struct message){MESSAGE_RESOURCE_DESCRIPTOR, .text = resource->name},
                resource->descriptor);
        else
            send_with_memfd(worker,
                            (struct message){MESSAGE_RESOURCE_BYTES, .text = resource->name},
                            resource->bytes);
    }
    worker->resources_version = shared_resources_get_version();
}

/* The exec leaves the worker none of the supervisor's memory or descriptors. */
[[noreturn]] static void execute_worker(int executable, int channel)
{
    executable = fcntl(executable, F_DUPFD_CLOEXEC, CHANNEL_DESCRIPTOR + 1);
    dup2(channel, CHANNEL_DESCRIPTOR);
    fcntl(CHANNEL_DESCRIPTOR, F_SETFD, 0);
    executable = dup2(executable, CHANNEL_DESCRIPTOR + 1);
    fcntl(executable, F_SETFD, FD_CLOEXEC);
    closefrom(executable + 1);
    fexecve(executable, (char *[]){"reactord", "worker", nullptr}, environ);

    struct error_message error_message;
    /* The file is open, so ENOENT is about its interpreter: see fexecve(3). */
    error_message_set(&error_message, "cannot execute the binary: %s",
                      errno == ENOENT ? "it is a script, or its loader is missing"
                                      : strerror(errno));
    channel_send(CHANNEL_DESCRIPTOR,
                 (struct message){MESSAGE_FAILED, .text = str_from(error_message.text)}, -1);
    _exit(EXIT_FAILURE);
}

static bool start_process(struct worker_process *worker, int executable)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return false;
    struct timeval timeout = {.tv_sec = SEND_TIMEOUT_SECONDS};
    setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    worker->channel = pair[0];
    worker->pid = fork();
    if (worker->pid == 0)
        execute_worker(executable, pair[1]);
    close(pair[1]);
    if (worker->pid < 0)
        close(pair[0]);
    return worker->pid > 0;
}

struct worker_process *worker_process_spawn(int executable, const struct config *config,
                                            const struct identity *identity, unsigned number,
                                            struct error_message *error_message)
{
    struct worker_process *worker = calloc(1, sizeof *worker);
    if (!worker || !start_process(worker, executable)) {
        error_message_set(error_message, "cannot start a worker: %s", strerror(errno));
        free(worker);
        return nullptr;
    }
    worker->number = number;
    worker->started_at_ms = clock_get_monotonic_ms();
    list_append(&worker_processes, &worker->link);

    struct encoded_identity encoded;
    struct str identity_bytes = identity_encode(identity, &encoded);
    worker_process_send(worker, (struct message){MESSAGE_IDENTITY, .text = identity_bytes}, -1);
    send_resources(worker);
    send_with_memfd(worker,
                    (struct message){MESSAGE_START, .worker_number = number, .text = config->path},
                    config->text);
    if (is_stopping)
        worker_process_send(worker, (struct message){.type = MESSAGE_STOPPING}, -1);
    return worker;
}

struct worker_process *worker_process_find(pid_t pid)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        if (worker->pid == pid)
            return worker;
    return nullptr;
}

static void on_message(struct worker_process *worker, const struct message *message)
{
    if (message->type == MESSAGE_PONG && worker->pending_ping_count) {
        worker->pending_ping_count--;
        worker->missed_heartbeat_count = 0;
        worker->activity = message->activity;
    } else if (message->type == MESSAGE_READY && worker->state == WORKER_STARTING) {
        set_state(worker, WORKER_READY);
    } else if (message->type == MESSAGE_RETIRE && worker->state == WORKER_READY) {
        set_state(worker, WORKER_RETIRING);
    } else if (message->type == MESSAGE_FAILED) {
        error_message_set(&worker->error_message, "%s", message->text.data);
        worker->has_start_error = true;
    }
}

static void close_channel(struct worker_process *worker)
{
    if (worker->channel >= 0)
        close(worker->channel);
    worker->channel = -1;
}

void worker_process_receive(struct worker_process *worker)
{
    for (int index = 0; index < MAX_MESSAGES_PER_POLL && worker->channel >= 0; index++) {
        struct message message;
        int error = channel_receive(worker->channel, &message, nullptr, MSG_DONTWAIT);
        if (error == EAGAIN)
            return;
        /* If the worker exited with unread messages, ECONNRESET precedes its last messages. */
        if (!error)
            on_message(worker, &message);
        else if (error != ECONNRESET)
            close_channel(worker);
    }
}

void worker_process_drain(struct worker_process *worker, const struct server_config *server)
{
    if (worker->state >= WORKER_DRAINING)
        return;
    set_state(worker, WORKER_DRAINING);
    worker->activity = UINT32_MAX;
    worker->deadline_ms =
        server->drain_timeout_line
            ? clock_get_monotonic_ms() + server->drain_timeout + OVERRUN_TIMEOUT_MS
            : NO_DEADLINE;
    worker_process_send(worker, (struct message){.type = MESSAGE_DRAIN}, -1);
}

static bool is_draining_without_deadline(const struct worker_process *worker)
{
    return worker->state == WORKER_DRAINING && worker->deadline_ms == NO_DEADLINE;
}

static void set_deadline(struct worker_process *worker, uint64_t timeout_ms)
{
    worker->deadline_ms = clock_get_monotonic_ms() + timeout_ms + OVERRUN_TIMEOUT_MS;
    worker_process_send(worker, (struct message){MESSAGE_DEADLINE, .timeout_ms = timeout_ms}, -1);
}

/* Returns the least active draining worker, the oldest in a tie, or nullptr unless more than
 * `limit` have reported their activity. */
static struct worker_process *find_excess_worker(size_t limit)
{
    struct worker_process *least_active = nullptr;
    size_t draining_count = 0;
    list_for_each (struct worker_process, worker, &worker_processes, link) {
        if (!is_draining_without_deadline(worker) || worker->activity == UINT32_MAX)
            continue;
        draining_count++;
        if (!least_active || worker->activity < least_active->activity)
            least_active = worker;
    }
    return draining_count > limit ? least_active : nullptr;
}

void worker_processes_limit_draining(size_t limit)
{
    for (struct worker_process *worker; (worker = find_excess_worker(limit));) {
        if (worker->activity)
            log_warning("max_draining_workers (%zu) exceeded: worker %d is the least active, so it "
                        "closes its idle tunnels and has %" PRIu64 " s to finish",
                        limit, worker->pid, EXCESS_DRAIN_TIMEOUT_MS / SECOND_MS);
        set_deadline(worker, EXCESS_DRAIN_TIMEOUT_MS);
    }
}

void worker_processes_set_stop_deadline(uint64_t timeout_ms)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        if (is_stopping && is_draining_without_deadline(worker))
            set_deadline(worker, timeout_ms);
}

static void broadcast_message(enum message_type type)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        worker_process_send(worker, (struct message){.type = type}, -1);
}

void worker_processes_report_stopping(void)
{
    is_stopping = true;
    broadcast_message(MESSAGE_STOPPING);
}

void worker_processes_abort(void)
{
    broadcast_message(MESSAGE_ABORT);
    list_for_each (struct worker_process, worker, &worker_processes, link)
        worker->deadline_ms = MIN(worker->deadline_ms, clock_get_monotonic_ms() + SECOND_MS);
}

void worker_processes_send_resources(void)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        send_resources(worker);
}

static void send_ping(struct worker_process *worker)
{
    worker->pending_ping_count++;
    worker_process_send(worker, (struct message){.type = MESSAGE_PING}, -1);
}

void worker_processes_ping(void)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        send_ping(worker);
}

bool worker_processes_have_responded(void)
{
    list_for_each (struct worker_process, worker, &worker_processes, link) {
        if (worker->pending_ping_count && worker->channel >= 0 && worker->state < WORKER_KILLED)
            return false;
    }
    return true;
}

/* Missed heartbeats are counted, not timed, so that suspending the machine kills no worker. */
void worker_processes_check_heartbeats(uint64_t timeout_ms)
{
    list_for_each (struct worker_process, worker, &worker_processes, link) {
        if (worker->state == WORKER_DRAINING && clock_get_monotonic_ms() >= worker->deadline_ms)
            kill_worker(worker, "it did not exit by its drain deadline");
        else if (worker->pending_ping_count == 0)
            send_ping(worker);
        else if ((uint64_t)++worker->missed_heartbeat_count * SECOND_MS >= timeout_ms)
            kill_worker(worker, worker->state == WORKER_STARTING
                                    ? "it did not start within heartbeat_timeout"
                                    : "its loop stopped responding for heartbeat_timeout");
    }
}

static void describe_exit(struct worker_process *worker, int status)
{
    struct error_message *error_message = &worker->error_message;
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHANNEL_MISMATCH_STATUS) {
        error_message_set(
            error_message,
            "the new binary has another supervisor protocol version: a restart is needed");
        return;
    }
    if (WIFSIGNALED(status))
        error_message_set(error_message, "worker %d killed by signal %d (%s)", worker->pid,
                          WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        error_message_set(error_message, "worker %d exited with status %d", worker->pid,
                          WEXITSTATUS(status));
    if (status != 0 || worker->state != WORKER_DRAINING)
        log_error("%s", error_message->text);
}

void worker_processes_reap(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct worker_process *worker = worker_process_find(pid);
        if (!worker)
            continue;
        stats_retire(pid);
        client_limits_clear_worker(pid);
        session_counters_clear_worker(pid);
        if (status != 0 && worker->state != WORKER_STARTING)
            counter_add(stats_get(METRIC_WORKER_CRASHES), 1);
        worker_process_receive(worker);
        close_channel(worker);
        if (!worker->error_message.text[0])
            describe_exit(worker, status);
        set_state(worker, WORKER_EXITED);
    }
}

void worker_processes_free_exited(void)
{
    list_for_each_safe (struct worker_process, worker, &worker_processes, link) {
        if (worker->state == WORKER_EXITED) {
            list_remove(&worker->link);
            free(worker);
        }
    }
}

bool worker_processes_are_any_running(void)
{
    list_for_each (struct worker_process, worker, &worker_processes, link)
        if (worker->state != WORKER_KILLED || clock_get_monotonic_ms() < worker->deadline_ms)
            return true;
    return false;
}

static void save_resources(struct upgrade_state *state)
{
    list_for_each (const struct shared_resource, resource, &shared_resources, link) {
        upgrade_state_write_text(state, resource->name);
        upgrade_state_write_text(state, resource->bytes);
        upgrade_state_write_descriptor(state, resource->descriptor);
    }
    upgrade_state_write_text(state, (struct str){});
}

static bool restore_resources(struct upgrade_state *state)
{
    for (struct str name; (name = upgrade_state_read_text(state)).data;) {
        struct str bytes = upgrade_state_read_text(state);
        int descriptor = upgrade_state_read_descriptor(state);
        if (!(descriptor >= 0 ? shared_resource_set_descriptor(name, descriptor)
                              : shared_resource_set_bytes(name, bytes)))
            return false;
    }
    return true;
}

static void save_worker(const struct worker_process *worker, struct upgrade_state *state)
{
    upgrade_state_write_number(state, worker->state);
    upgrade_state_write_descriptor(state, worker->channel);
    upgrade_state_write_number(state, worker->number);
    upgrade_state_write_number(state, worker->pending_ping_count);
    upgrade_state_write_number(state, worker->missed_heartbeat_count);
    upgrade_state_write_number(state, worker->started_at_ms);
    upgrade_state_write_number(state, worker->deadline_ms);
    upgrade_state_write_text(state, str_from(worker->error_message.text));
    upgrade_state_write_number(state, worker->has_start_error);
    upgrade_state_write_number(state, worker->activity);
}

static void restore_worker(struct worker_process *worker, struct upgrade_state *state)
{
    worker->state = upgrade_state_read_number(state);
    worker->channel = upgrade_state_read_descriptor(state);
    worker->number = upgrade_state_read_number(state);
    worker->pending_ping_count = upgrade_state_read_number(state);
    worker->missed_heartbeat_count = upgrade_state_read_number(state);
    worker->started_at_ms = upgrade_state_read_number(state);
    worker->deadline_ms = upgrade_state_read_number(state);
    error_message_set(&worker->error_message, "%s", upgrade_state_read_text(state).data);
    worker->has_start_error = upgrade_state_read_number(state);
    worker->activity = upgrade_state_read_number(state);
}

/* Every worker receives the pending shared resources first, so resources_version is not saved. */
void worker_processes_save(struct upgrade_state *state)
{
    worker_processes_send_resources();
    save_resources(state);
    list_for_each (struct worker_process, worker, &worker_processes, link) {
        upgrade_state_write_number(state, worker->pid);
        save_worker(worker, state);
    }
    upgrade_state_write_number(state, 0);
}

bool worker_processes_restore(struct upgrade_state *state)
{
    if (!restore_resources(state))
        return false;
    for (pid_t pid; (pid = (pid_t)upgrade_state_read_number(state));) {
        struct worker_process *worker = malloc(sizeof *worker);
        if (!worker)
            return false;
        *worker = (struct worker_process){.pid = pid,
                                          .resources_version = shared_resources_get_version()};
        restore_worker(worker, state);
        list_append(&worker_processes, &worker->link);
    }
    return true;
}
