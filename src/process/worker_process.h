/* The supervisor's record of a worker process. There are no callbacks: owners poll `state`. */
#pragma once

#include "base/list.h"
#include "process/channel.h"
#include "process/privileges.h"
#include "process/upgrade_state.h"

/* A worker only moves to a later state. An upgrade passes these values to the new supervisor. */
enum worker_state : uint8_t {
    WORKER_STARTING,
    WORKER_READY,
    WORKER_RETIRING, /* it received SIGTERM, and waits to be replaced */
    WORKER_DRAINING,
    WORKER_KILLED, /* a thread that is blocked on a disk can delay its exit */
    WORKER_EXITED,
};

struct worker_process {
    struct list link;
    enum worker_state state;
    pid_t pid;
    int channel;     /* -1 once the worker has closed it */
    unsigned number; /* in its generation, from 0 */
    unsigned pending_ping_count, missed_heartbeat_count;
    uint64_t resources_version; /* of the last shared resource that it was sent */
    uint64_t started_at_ms;
    uint64_t deadline_ms;               /* for its exit, once it is draining or killed */
    struct error_message error_message; /* the reason for its failure, or empty */
    bool has_start_error;               /* `error_message` is the worker's own start-up error */
    uint32_t activity;                  /* while it drains: see tunnels_score_activity */
};

extern struct list worker_processes;

/* CLOCK_MONOTONIC, which an upgrade does not reset. */
uint64_t clock_get_monotonic_ms(void);

[[nodiscard]] struct worker_process *
worker_process_spawn(int executable, const struct config *config, const struct identity *identity,
                     unsigned number, struct error_message *error_message);

/* nullptr if there is none. */
struct worker_process *worker_process_find(pid_t pid);

/* Kills the worker if the message cannot be sent. */
void worker_process_send(struct worker_process *worker, struct message message, int descriptor);

/* Processes the messages that the worker has sent. */
void worker_process_receive(struct worker_process *worker);

/* There is a deadline only if `server` sets drain_timeout. The worker enforces
 * it itself, and is killed if it overruns. */
void worker_process_drain(struct worker_process *worker, const struct server_config *server);

/* Gives the least active draining workers a deadline, until only `limit` have none. */
void worker_processes_limit_draining(size_t limit);

/* If the daemon is stopping, gives a deadline to each draining worker that has none. */
void worker_processes_set_stop_deadline(uint64_t timeout_ms);

/* Makes health checks fail, also in workers that start later. */
void worker_processes_report_stopping(void);

/* Resets every connection now. All workers must be draining. */
void worker_processes_abort(void);

/* Sends the shared resources that have changed. */
void worker_processes_send_resources(void);

/* After a ping, worker_processes_have_responded is true once every worker has processed all earlier
 * messages. */
void worker_processes_ping(void);
bool worker_processes_have_responded(void);

/* Call it each second. Kills workers that miss heartbeats for `timeout_ms`, or overrun their
 * deadline. */
void worker_processes_check_heartbeats(uint64_t timeout_ms);

void worker_processes_reap(void);

/* Frees the records of exited workers. No pointer to them may remain. */
void worker_processes_free_exited(void);

/* Whether any worker is running, except killed ones that are past their deadline. */
bool worker_processes_are_any_running(void);

void worker_processes_save(struct upgrade_state *state);
[[nodiscard]] bool worker_processes_restore(struct upgrade_state *state);
