/* Metrics. Each process writes its own values in shared memory, from its main thread only, so an
 * update is a plain addition. To count something new, add a row to metrics.def. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"

#include <stdatomic.h>
#include <sys/types.h>

enum metric_id {
#define METRIC(id, ...) METRIC_##id,
#include "stats/metrics.def"
#undef METRIC
    METRIC_COUNT
};

/* For each row with variants, an enum of their indices, such as METRIC_CACHE_REQUESTS_hit. */
/* clang-format off */
#define VARIANTS_1(id, value, ...) id##_##value, __VA_OPT__(VARIANTS_2(id, __VA_ARGS__))
#define VARIANTS_2(id, value, ...) id##_##value, __VA_OPT__(VARIANTS_3(id, __VA_ARGS__))
#define VARIANTS_3(id, value, ...) id##_##value, __VA_OPT__(VARIANTS_4(id, __VA_ARGS__))
#define VARIANTS_4(id, value, ...) id##_##value, __VA_OPT__(VARIANTS_5(id, __VA_ARGS__))
#define VARIANTS_5(id, value, ...) id##_##value, __VA_OPT__(VARIANTS_6(id, __VA_ARGS__))
#define VARIANTS_6(id, value) id##_##value,
#define VARIANT_ENUM(id, tag, label, ...) __VA_OPT__(enum tag { VARIANTS_1(id, __VA_ARGS__) };)
#define VARIANT_ENUM_EXPANDED(...) VARIANT_ENUM(__VA_ARGS__)
#define UNPARENTHESIZE(...) __VA_ARGS__
#define METRIC(id, name, type, unit, label, variants, help) \
    VARIANT_ENUM_EXPANDED(METRIC_##id, metric_##id##_variant, UNPARENTHESIZE variants)
/* clang-format on */
#include "stats/metrics.def"
#undef METRIC

struct counter {
    _Atomic uint64_t value;
};

/* This process's values in one series: one for each of the row's variants. The same arguments give
 * the same address, which is valid for the life of the process; store it, since this is a hash
 * lookup. Labels come from the config, never from a client. It cannot fail. */
struct counter *stats_open(enum metric_id metric, struct str label);

/* The same for a metric with no label, and cheap enough for each request. */
static inline struct counter *stats_get(enum metric_id metric)
{
    extern struct counter *stats_unlabelled[METRIC_COUNT];
    return stats_unlabelled[metric] ? stats_unlabelled[metric] : stats_open(metric, STR(""));
}

static inline uint64_t counter_get(const struct counter *counter)
{
    return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_set(struct counter *counter, uint64_t value)
{
    atomic_store_explicit(&counter->value, value, memory_order_relaxed);
}

/* A gauge may be given a negative amount. */
static inline void counter_add(struct counter *counter, int64_t amount)
{
    counter_set(counter, counter_get(counter) + amount);
}

/* A histogram is a count for each bucket, the last of which has no bound, and then the sum. */
static constexpr size_t STATS_BUCKET_COUNT = 17;

extern const uint64_t stats_bucket_bounds[STATS_BUCKET_COUNT];

static inline void counter_observe(struct counter *histogram, uint64_t nanoseconds)
{
    size_t bucket = 0;
    while (nanoseconds > stats_bucket_bounds[bucket])
        bucket++;
    counter_add(&histogram[bucket], 1);
    counter_add(&histogram[STATS_BUCKET_COUNT], (int64_t)nanoseconds);
}

/* Call once in each process, before any update: in the supervisor before it starts workers, and in
 * a worker once it has its shared resources. */
[[nodiscard]] bool stats_attach(struct error_message *error_message);

/* In the supervisor, when a process has exited: moves its counters into the totals. */
void stats_retire(pid_t process);
