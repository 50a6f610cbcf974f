/* A private copy of the counters, summed by series. Any thread may take one. */
#pragma once

#include "base/arena.h"
#include "base/hash_table.h"
#include "base/list.h"
#include "stats/counter_shm.h"

struct series {
    struct record record;
    struct str label; /* NUL-terminated */
    struct list link;
    struct hash_table_link table_link;
};

struct metrics_snapshot {
    struct arena arena;
    struct hash_table by_key;
    struct list series; /* in order of first appearance */

    /* After metrics_snapshot_take: each metric's series, in order of label. */
    struct series_list {
        struct series **items;
        size_t count;
    } of[METRIC_COUNT];
};

/* Of one process, or COUNTER_SHM_ALL_PROCESSES. It blocks while the supervisor moves counters into
 * the totals, so nothing is missed or counted twice. Free it, even on failure. */
[[nodiscard]] bool metrics_snapshot_take(struct metrics_snapshot *snapshot, pid_t owner);

#define METRICS_SNAPSHOT_ALL_VARIANTS SIZE_MAX

/* The sum of one variant's values over the metric's series. */
uint64_t metrics_snapshot_sum(const struct metrics_snapshot *snapshot, enum metric_id metric,
                              size_t variant);

/* The parts of metrics_snapshot_take, for the supervisor. A failed allocation sets `arena.failed`.
 */
void metrics_snapshot_init(struct metrics_snapshot *snapshot);
void metrics_snapshot_add(struct metrics_snapshot *snapshot, const struct record *record);

void metrics_snapshot_free(struct metrics_snapshot *snapshot);
