#include "stats/stats.h"

#include "base/log.h"
#include "stats/metrics_snapshot.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

/* Capacity in the totals for the series of about a thousand removed routes. */
static constexpr size_t EXTRA_TOTALS = 4096;

struct open_series {
    struct hash_table_link link;
    struct counter *values;
};

struct counter *stats_unlabelled[METRIC_COUNT];

static struct counter_shm_writer writer;
static struct hash_table series_by_key;
static struct arena arena;

static struct counter *find_or_add_series(struct record record)
{
    static struct counter unpublished_values[METRIC_WIDTH_LIMIT];
    struct hash_table_link *link = hash_table_find(&series_by_key, record.key);
    if (link)
        return CONTAINER_OF(link, struct open_series, link)->values;
    if (!counter_shm_append(&writer, &record)) {
        if (writer.owner)
            log_warning("some metrics will be missing: their shared memory is full");
        return unpublished_values;
    }
    struct open_series *open_series = arena_allocate(&arena, sizeof *open_series);
    if (open_series && hash_table_insert(&series_by_key, &open_series->link, record.key))
        open_series->values = record.values;
    return record.values;
}

static struct str make_key(char key[COUNTER_SHM_KEY_LIMIT], enum metric_id metric, struct str label)
{
    uint64_t signature = metric_get_signature(&metrics[metric]);
    char *end = mempcpy(key, &signature, sizeof signature);
    end = str_copy_to(end, str_prefix(label, COUNTER_SHM_KEY_LIMIT - sizeof signature));
    return (struct str){key, end - key};
}

struct counter *stats_open(enum metric_id metric, struct str label)
{
    const struct metric *row = &metrics[metric];
    assert(metric_get_width(row) <= METRIC_WIDTH_LIMIT);
    char storage[COUNTER_SHM_KEY_LIMIT];
    struct str key = make_key(storage, metric, label);
    return find_or_add_series((struct record){key, row->type, metric_get_width(row), nullptr});
}

bool stats_attach(struct error_message *error_message)
{
    if (!counter_shm_map())
        return error_message_set(error_message, "cannot map memory for the counters: %s",
                                 strerror(errno));
    writer.owner = getpid();
    stats_retire(writer.owner); /* a supervisor keeps its process id across an upgrade */
    for (size_t metric = 0; metric < METRIC_COUNT; metric++)
        if (metrics[metric].label.length == 0)
            stats_unlabelled[metric] = stats_open(metric, STR(""));
    counter_set(stats_get(METRIC_START_TIME), counter_shm_get_creation_time());
    return true;
}

static void on_record(const struct record *record, void *totals)
{
    if (record->type == METRIC_TYPE_COUNTER || record->type == METRIC_TYPE_HISTOGRAM)
        metrics_snapshot_add(totals, record);
}

static void replace_totals(const struct metrics_snapshot *totals, size_t limit, pid_t process)
{
    struct counter_shm_writer totals_writer = {.owner = COUNTER_SHM_TOTALS};
    counter_shm_begin_change();
    counter_shm_release(process);
    counter_shm_release(COUNTER_SHM_TOTALS);
    list_for_each (struct series, series, &totals->series, link) {
        struct record record = series->record;
        if (limit-- == 0 || !counter_shm_append(&totals_writer, &record))
            break;
    }
    counter_shm_end_change();
}

/* The process's series come first, so the least recently used ones are evicted. */
void stats_retire(pid_t process)
{
    struct metrics_snapshot totals;
    metrics_snapshot_init(&totals);
    counter_shm_visit(process, on_record, &totals);
    if (totals.by_key.count) {
        size_t limit = 2 * counter_shm_update_peak_count(totals.by_key.count) + EXTRA_TOTALS;
        counter_shm_visit(COUNTER_SHM_TOTALS, on_record, &totals);
        if (!totals.arena.failed)
            replace_totals(&totals, limit, process);
    }
    metrics_snapshot_free(&totals);
}
