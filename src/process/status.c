#include "process/status.h"

#include "stats/metrics_snapshot.h"

#include <inttypes.h>
#include <unistd.h>

static const char *const state_names[] = {
    [WORKER_STARTING] = "starting", [WORKER_READY] = "serving", [WORKER_RETIRING] = "draining",
    [WORKER_DRAINING] = "draining", [WORKER_KILLED] = "killed", [WORKER_EXITED] = "ended",
};

static void describe_worker(const struct worker_process *worker, struct buffer *text)
{
    uint64_t seconds = (clock_get_monotonic_ms() - worker->started_at_ms) / 1000;
    buffer_printf(text, "%-7u %-8d %-9s %4" PRIu64 ":%02u:%02u", worker->number, worker->pid,
                  state_names[worker->state], seconds / 3600, (unsigned)(seconds / 60 % 60),
                  (unsigned)(seconds % 60));
    struct metrics_snapshot snapshot;
    if (metrics_snapshot_take(&snapshot, worker->pid))
        buffer_printf(
            text, " %7" PRIu64 " %12" PRIu64 " %4.0f%% %6.1f ms %7" PRIu64,
            metrics_snapshot_sum(&snapshot, METRIC_CONNECTIONS, METRICS_SNAPSHOT_ALL_VARIANTS),
            metrics_snapshot_sum(&snapshot, METRIC_REQUESTS, METRICS_SNAPSHOT_ALL_VARIANTS),
            (double)metrics_snapshot_sum(&snapshot, METRIC_LOOP_UTILISATION, 0) / 1e7,
            (double)metrics_snapshot_sum(&snapshot, METRIC_LOOP_LAG, 0) / 1e6,
            metrics_snapshot_sum(&snapshot, METRIC_WORK_QUEUE_DEPTH,
                                 METRIC_WORK_QUEUE_DEPTH_queued));
    buffer_append(text, STR("\n"));
    metrics_snapshot_free(&snapshot);
}

static void describe_totals(struct buffer *text)
{
    static const struct {
        const char *name;
        enum metric_id metric;
        size_t variant;
    } rows[] = {
        {"requests", METRIC_REQUESTS, METRICS_SNAPSHOT_ALL_VARIANTS},
        {"  4xx", METRIC_REQUESTS, METRIC_REQUESTS_4xx},
        {"  5xx", METRIC_REQUESTS, METRIC_REQUESTS_5xx},
        {"body bytes sent", METRIC_BODY_BYTES, METRIC_BODY_BYTES_sent},
        {"dropped log lines", METRIC_ACCESS_LOG_DROPS, 0},
        {"worker crashes", METRIC_WORKER_CRASHES, 0},
    };
    struct metrics_snapshot snapshot;
    if (metrics_snapshot_take(&snapshot, COUNTER_SHM_ALL_PROCESSES)) {
        buffer_append(text, STR("\nSINCE THE START\n"));
        for (size_t index = 0; index < COUNT_OF(rows); index++)
            buffer_printf(text, "%-18s %18" PRIu64 "\n", rows[index].name,
                          metrics_snapshot_sum(&snapshot, rows[index].metric, rows[index].variant));
    }
    metrics_snapshot_free(&snapshot);
}

void status_describe(const struct generation *generation, bool is_stopping, struct buffer *text)
{
    buffer_printf(text, "reactord %s, pid %d, generation %" PRIu64 ", %s\nlistening on",
                  REACTORD_VERSION, getpid(), generation->number,
                  is_stopping ? "stopping" : "running");
    generation_describe(generation, text);
    buffer_printf(text, "\n\n%-7s %-8s %-9s %10s %7s %12s %5s %9s %7s\n", "WORKER", "PID", "STATE",
                  "UP", "CLIENTS", "REQUESTS", "BUSY", "LAG", "QUEUED");
    list_for_each (struct worker_process, worker, &worker_processes, link)
        describe_worker(worker, text);
    describe_totals(text);
}
