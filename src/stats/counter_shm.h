/* The shared memory behind the counters. A process claims pages as it needs them and appends
 * records that describe themselves, so it may die at any instruction, and processes with different
 * routes, or of different versions, can still be summed.
 *
 * The supervisor reads what workers can write, so readers trust none of it. */
#pragma once

#include "stats/metric.h"

static constexpr pid_t COUNTER_SHM_TOTALS = -1; /* the owner of the counts of exited processes */
static constexpr pid_t COUNTER_SHM_ALL_PROCESSES = 0;
static constexpr size_t COUNTER_SHM_KEY_LIMIT = 8 * KIB;

struct record {
    struct str key; /* the metric's signature, then the label */
    enum metric_type type;
    size_t width;
    struct counter *values;
};

struct counter_shm_writer {
    pid_t owner;
    struct page *page;
};

/* False with errno set. */
[[nodiscard]] bool counter_shm_map(void);

/* Copies the record in, with zeros if it has no values, and points it at the copy. False if there
 * is no free page, or the memory is not mapped. */
[[nodiscard]] bool counter_shm_append(struct counter_shm_writer *writer, struct record *record);

void counter_shm_visit(pid_t owner, void (*visit)(const struct record *, void *), void *context);

/* Supervisor only. Between the two calls it may release pages, and readers must start again. */
void counter_shm_begin_change(void);
void counter_shm_release(pid_t owner);
void counter_shm_end_change(void);

/* A visit saw a consistent state if this was even before it, and is the same after it. */
uint32_t counter_shm_get_sequence(void);

/* Records the counter count of a process, and returns the highest so far. */
size_t counter_shm_update_peak_count(size_t count);

uint64_t counter_shm_get_creation_time(void);
