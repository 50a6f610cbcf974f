/* A plain poll loop over a signalfd, rather than libuv's: signals stay blocked, so one that arrives
 * during an upgrade is delivered to the new supervisor. Event handlers only record state;
 * run_iteration acts on it. */
#include "process/supervisor.h"

#include "base/log.h"
#include "log/access_log.h"
#include "process/control.h"
#include "process/generation.h"
#include "process/resources.h"
#include "process/secret_poller.h"
#include "process/status.h"
#include "process/systemd.h"
#include "process/worker_limits.h"
#include "stats/stats.h"
#include "tls/session_ticket.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

static constexpr uint64_t HEARTBEAT_INTERVAL_MS = 1000;
static constexpr uint64_t SECRET_RECHECK_DELAY_MS = 100;
static constexpr uint64_t RESPAWN_POLL_INTERVAL_MS = 20;
static constexpr uint64_t STOP_MARGIN_MS = 10000;

/* Start-up, a reload and an upgrade are changes: each starts a generation, commits it when its
 * workers are ready, and ends when every worker has acknowledged that. Only one runs at a time. */
enum supervisor_state {
    SUPERVISOR_STARTING,
    SUPERVISOR_RUNNING,
    SUPERVISOR_RELOADING,
    SUPERVISOR_UPGRADING,
    SUPERVISOR_DELAYING_STOP, /* the listeners stay open for stop_delay */
    SUPERVISOR_DRAINING,      /* the listeners are closed, and the workers finish */
};

static struct {
    enum supervisor_state state;
    struct generation *current; /* nullptr until the first is ready, and while draining */
    struct generation *next;    /* while its workers start */
    uint64_t generation_count;
    int client;             /* the control client that waits for the change, or -1 */
    bool is_reload_pending; /* SIGHUP was received */
    uint64_t close_listeners_at_ms, heartbeat_at_ms, poll_secrets_at_ms, wake_at_ms;
    uint64_t heartbeat_timeout_ms;
    int signal_descriptor, exit_status;
    char program[PATH_MAX]; /* as executed, so that an upgrade resolves symlinks again */
} supervisor = {.client = -1};

static bool is_changing(void)
{
    return supervisor.state == SUPERVISOR_STARTING || supervisor.state == SUPERVISOR_RELOADING ||
           supervisor.state == SUPERVISOR_UPGRADING;
}

static bool is_stopping(void)
{
    return supervisor.state >= SUPERVISOR_DELAYING_STOP;
}

[[maybe_unused]] static bool is_valid_transition(enum supervisor_state state)
{
    switch (state) {
    case SUPERVISOR_RUNNING:
        return is_changing() && supervisor.current && !supervisor.next;
    case SUPERVISOR_RELOADING:
        return supervisor.state == SUPERVISOR_RUNNING;
    case SUPERVISOR_UPGRADING: /* the new binary resumes the upgrade from its initial state */
        return supervisor.state <= SUPERVISOR_RUNNING && supervisor.current;
    case SUPERVISOR_DELAYING_STOP:
        return !is_stopping() && supervisor.current && !supervisor.next;
    case SUPERVISOR_DRAINING:
        return (supervisor.state == SUPERVISOR_STARTING ||
                supervisor.state == SUPERVISOR_DELAYING_STOP) &&
               !supervisor.current && !supervisor.next;
    default:
        return false;
    }
}

static void set_state(enum supervisor_state state)
{
    assert(is_valid_transition(state));
    supervisor.state = state;
}

static void respond_to_client(bool success, struct str text)
{
    control_respond(supervisor.client, success, text);
    supervisor.client = -1;
}

static void discard_next_generation(void)
{
    generation_retire(supervisor.next);
    supervisor.next = nullptr;
}

static void close_listeners(void)
{
    generation_retire(supervisor.current);
    supervisor.current = nullptr;
    set_state(SUPERVISOR_DRAINING);
}

static void fail_change(const struct error_message *error_message)
{
    discard_next_generation();
    if (supervisor.state == SUPERVISOR_STARTING) {
        log_error("%s", error_message->text);
        systemd_notify("STATUS=%s", error_message->text);
        supervisor.exit_status = EXIT_FAILURE;
        set_state(SUPERVISOR_DRAINING);
        return;
    }
    const char *name = supervisor.state == SUPERVISOR_RELOADING ? "reload" : "upgrade";
    log_error("%s failed: %s", name, error_message->text);
    systemd_notify("STATUS=Serving as before; %s failed: %s", name, error_message->text);
    respond_to_client(false, str_from(error_message->text));
    set_state(SUPERVISOR_RUNNING);
}

static void finish_change(void)
{
    const char *outcome = supervisor.state == SUPERVISOR_STARTING ? "ready"
                          : supervisor.state == SUPERVISOR_RELOADING
                              ? "reloaded"
                              : "upgraded to " REACTORD_VERSION;
    unsigned worker_count = supervisor.current->worker_count;
    struct buffer text = {};
    buffer_printf(&text, "%s: %u worker%s on", outcome, worker_count, worker_count == 1 ? "" : "s");
    generation_describe(supervisor.current, &text);
    log_info("%.*s", STR_PRINTED(buffer_get_view(&text)));
    systemd_notify("READY=1\nSTATUS=%.*s", STR_PRINTED(buffer_get_view(&text)));
    buffer_append(&text, STR("\n"));
    respond_to_client(true, buffer_get_view(&text));
    buffer_free(&text);
    set_state(SUPERVISOR_RUNNING);
}

static int open_executable(const char *path, struct error_message *error_message)
{
    int descriptor = open(path, O_PATH | O_CLOEXEC);
    if (descriptor < 0)
        error_message_set(error_message, "cannot open %s: %s", path, strerror(errno));
    return descriptor;
}

/* Takes ownership of `config`, which is nullptr if `error_message` is already set. */
static void start_next_generation(struct config *config, struct error_message *error_message)
{
    if (config) {
        const char *path =
            supervisor.state == SUPERVISOR_UPGRADING ? supervisor.program : "/proc/self/exe";
        int executable = open_executable(path, error_message);
        if (executable >= 0)
            supervisor.next =
                generation_start(config, executable, ++supervisor.generation_count, error_message);
        else
            config_free(config);
    }
    if (!supervisor.next)
        fail_change(error_message);
}

static void begin_change(enum supervisor_state state)
{
    struct error_message error_message;
    set_state(state);
    start_next_generation(config_reload(supervisor.current->config, &error_message),
                          &error_message);
}

static void commit_change(void)
{
    generation_commit(supervisor.next);
    generation_retire(supervisor.current);
    supervisor.current = supervisor.next;
    supervisor.next = nullptr;
    access_log_close_unused(&supervisor.current->config->server);
    endpoints_warn_about_unused();
    /* The responses confirm that new workers accept and old ones no longer do. */
    worker_processes_ping();
}

/* Returns only on failure. */
static void execute_new_supervisor(void)
{
    struct upgrade_state state = {};
    struct error_message error_message;
    upgrade_state_write_text(&state, str_from(supervisor.program));
    upgrade_state_write_descriptor(&state, supervisor.client);
    upgrade_state_write_number(&state, supervisor.is_reload_pending);
    control_save(&state);
    endpoints_save(&state);
    worker_processes_save(&state);
    generation_save(supervisor.current, &state);
    log_flush();
    upgrade_state_execute(&state, supervisor.current->executable, &error_message);
    upgrade_state_free(&state);
    fail_change(&error_message);
}

static bool restore_state(struct upgrade_state *state, struct error_message *error_message)
{
    if (!upgrade_state_load(state))
        return error_message_set(error_message, "cannot read the upgrade state");
    snprintf(supervisor.program, sizeof supervisor.program, "%s",
             upgrade_state_read_text(state).data);
    supervisor.client = upgrade_state_read_descriptor(state);
    supervisor.is_reload_pending = upgrade_state_read_number(state);
    control_restore(state);
    if (!endpoints_restore(state) || !worker_processes_restore(state))
        return error_message_set(error_message, "cannot restore the sockets and workers");
    supervisor.current = generation_restore(state, error_message);
    return supervisor.current != nullptr;
}

static void begin_stop(void)
{
    log_info("stopping");
    systemd_notify("STOPPING=1\nSTATUS=Finishing the requests in flight");
    discard_next_generation();
    respond_to_client(false, STR("the daemon is stopping"));
    set_state(supervisor.current ? SUPERVISOR_DELAYING_STOP : SUPERVISOR_DRAINING);
    worker_processes_report_stopping();
    if (!supervisor.current)
        return;
    const struct server_config *server = &supervisor.current->config->server;
    supervisor.close_listeners_at_ms = clock_get_monotonic_ms() + server->stop_delay;
    systemd_notify("EXTEND_TIMEOUT_USEC=%" PRIu64,
                   (server->stop_delay + server->drain_timeout + STOP_MARGIN_MS) * 1000);
}

/* A second signal resets the remaining connections. */
static void on_stop_signal(void)
{
    if (!is_stopping()) {
        begin_stop();
        return;
    }
    if (supervisor.state == SUPERVISOR_DELAYING_STOP)
        close_listeners();
    worker_processes_abort();
}

static void reopen_logs(void)
{
    struct error_message error_message;
    if (!supervisor.current)
        return;
    if (access_log_open(&supervisor.current->config->server, &error_message))
        log_info("reopened the logs");
    else
        log_error("%s; lines still go to the old file", error_message.text);
}

static void on_signals(void)
{
    for (struct signalfd_siginfo info;
         read(supervisor.signal_descriptor, &info, sizeof info) == sizeof info;) {
        if (info.ssi_signo == SIGCHLD)
            worker_processes_reap();
        else if (info.ssi_signo == SIGHUP)
            supervisor.is_reload_pending = true;
        else if (info.ssi_signo == SIGUSR1)
            reopen_logs();
        else if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT)
            on_stop_signal();
    }
}

static void respond_with_status(int client)
{
    struct buffer text = {};
    status_describe(supervisor.current, is_stopping(), &text);
    control_respond(client, !text.failed,
                    text.failed ? STR("out of memory") : buffer_get_view(&text));
    buffer_free(&text);
}

static void on_control(int listener)
{
    char command[CONTROL_COMMAND_SIZE];
    int client = control_accept(listener, command);
    if (client < 0)
        return;
    if (strcmp(command, "status") == 0)
        respond_with_status(client);
    else if (strcmp(command, "config") == 0)
        control_respond(client, true, supervisor.current->config->path);
    else if (strcmp(command, "reload") == 0 || strcmp(command, "upgrade") == 0)
        control_defer(client, command);
    else
        control_respond(client, false, STR("unknown control command"));
}

static int get_control_listener(void)
{
    bool is_open = supervisor.current && supervisor.current->control;
    return is_open ? supervisor.current->control->slots[0].descriptor : -1;
}

static void add_poll_entry(struct buffer *set, int descriptor)
{
    struct pollfd entry = {.fd = descriptor, .events = POLLIN};
    buffer_append(set, (struct str){(char *)&entry, sizeof entry});
}

static void wait_for_events(void)
{
    struct buffer set = {};
    add_poll_entry(&set, supervisor.signal_descriptor);
    add_poll_entry(&set, get_control_listener());
    list_for_each (struct worker_process, worker, &worker_processes, link)
        add_poll_entry(&set, worker->channel);
    uint64_t now = clock_get_monotonic_ms();
    poll((struct pollfd *)set.data, set.length / sizeof(struct pollfd),
         supervisor.wake_at_ms > now ? supervisor.wake_at_ms - now : 0);
    buffer_free(&set);

    list_for_each (struct worker_process, worker, &worker_processes, link)
        worker_process_receive(worker);
    on_signals();
    if (get_control_listener() >= 0)
        on_control(get_control_listener());
}

static void run_heartbeat(void)
{
    const struct generation *newest = supervisor.next ? supervisor.next : supervisor.current;
    if (newest)
        supervisor.heartbeat_timeout_ms = newest->config->server.heartbeat_timeout;
    if (newest && !tls_session_ticket_rotate_keys(newest->config))
        log_error("cannot generate a new key for TLS session tickets");
    worker_processes_check_heartbeats(supervisor.heartbeat_timeout_ms);
    systemd_ping_watchdog();
    log_tick();
    supervisor.heartbeat_at_ms = clock_get_monotonic_ms() + HEARTBEAT_INTERVAL_MS;
}

static void begin_next_change(void)
{
    char command[CONTROL_COMMAND_SIZE];
    while (!is_changing() && (supervisor.client = control_dequeue_deferred(command)) >= 0) {
        if (is_stopping())
            respond_to_client(false, STR("the daemon is stopping"));
        else
            begin_change(strcmp(command, "reload") == 0 ? SUPERVISOR_RELOADING
                                                        : SUPERVISOR_UPGRADING);
    }
    if (supervisor.state == SUPERVISOR_RUNNING && supervisor.is_reload_pending) {
        supervisor.is_reload_pending = false;
        begin_change(SUPERVISOR_RELOADING);
    }
}

static void advance_change(void)
{
    struct error_message error_message;
    if (supervisor.next && generation_has_failed(supervisor.next, &error_message))
        fail_change(&error_message);
    else if (supervisor.next && generation_is_ready(supervisor.next))
        commit_change();

    if (is_changing() && !supervisor.next && worker_processes_have_responded()) {
        if (supervisor.state == SUPERVISOR_UPGRADING)
            execute_new_supervisor();
        else
            finish_change();
    }
    begin_next_change();
}

static void run_iteration(void)
{
    advance_change();
    if (clock_get_monotonic_ms() >= supervisor.heartbeat_at_ms)
        run_heartbeat();
    if (clock_get_monotonic_ms() >= supervisor.poll_secrets_at_ms)
        supervisor.poll_secrets_at_ms = secret_poller_poll()
                                            ? clock_get_monotonic_ms() + SECRET_RECHECK_DELAY_MS
                                            : supervisor.heartbeat_at_ms;
    supervisor.wake_at_ms = MIN(supervisor.heartbeat_at_ms, supervisor.poll_secrets_at_ms);
    if (supervisor.state == SUPERVISOR_DELAYING_STOP) {
        if (clock_get_monotonic_ms() >= supervisor.close_listeners_at_ms)
            close_listeners();
        else
            supervisor.wake_at_ms = MIN(supervisor.wake_at_ms, supervisor.close_listeners_at_ms);
    }
    if (supervisor.current && !generation_maintain_workers(supervisor.current))
        supervisor.wake_at_ms =
            MIN(supervisor.wake_at_ms, clock_get_monotonic_ms() + RESPAWN_POLL_INTERVAL_MS);
    worker_processes_send_resources();
    worker_processes_free_exited();
}

static int run_until_stopped(void)
{
    for (run_iteration();
         supervisor.state != SUPERVISOR_DRAINING || worker_processes_are_any_running();
         run_iteration())
        wait_for_events();
    log_flush();
    return supervisor.exit_status;
}

/* Workers inherit these settings. They leave the signals blocked, so that a terminal's Ctrl-C or
 * hang-up acts only through the supervisor. */
static bool set_up_process(struct error_message *error_message)
{
    static const int handled[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGCHLD};
    sigset_t set;
    sigemptyset(&set);
    for (size_t index = 0; index < COUNT_OF(handled); index++)
        sigaddset(&set, handled[index]);
    sigprocmask(SIG_BLOCK, &set, nullptr);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    prctl(PR_SET_NAME, "reactord");
    resources_raise_descriptor_limit();
    supervisor.signal_descriptor = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (supervisor.signal_descriptor < 0 ||
        setenv(CHANNEL_PROTOCOL_VARIABLE, CHANNEL_PROTOCOL, 1) < 0)
        return error_message_set(error_message, "cannot start: %s", strerror(errno));
    if (!privileges_limit_supervisor(error_message))
        return false;
    log_start();
    return true;
}

/* Otherwise a socket would take the number of a closed standard stream, and get log lines. */
static void open_standard_streams(void)
{
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

int supervisor_run(struct config *config)
{
    struct error_message error_message;
    open_standard_streams();
    signal(SIGCHLD, SIG_DFL); /* if it is ignored, waitpid reports no exit status */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how getauxval returns a string. */
    const char *program = (const char *)getauxval(AT_EXECFN);
    snprintf(supervisor.program, sizeof supervisor.program, "%s", program);
    /* The address space is checked while the log needs no thread. */
    if (!systemd_receive_sockets(endpoint_adopt, &error_message) || !stats_attach(&error_message) ||
        !worker_limits_check_address_space(&error_message) || !set_up_process(&error_message)) {
        config_free(config);
        config = nullptr;
    }
    start_next_generation(config, &error_message);
    return run_until_stopped();
}

bool supervisor_is_resuming(void)
{
    return upgrade_state_is_inherited();
}

int supervisor_resume(void)
{
    struct upgrade_state state = {};
    struct error_message error_message;
    bool is_resumed = set_up_process(&error_message) && restore_state(&state, &error_message) &&
                      stats_attach(&error_message);
    upgrade_state_free(&state);
    if (!is_resumed) {
        log_error("upgrade failed: %s", error_message.text);
        respond_to_client(false, str_from(error_message.text));
        log_flush();
        return EXIT_FAILURE;
    }
    supervisor.generation_count = supervisor.current->number;
    set_state(SUPERVISOR_UPGRADING);
    finish_change();
    return run_until_stopped();
}
