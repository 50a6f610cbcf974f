#include "stats/metrics_snapshot.h"

#include <stdlib.h>
#include <unistd.h>

static constexpr int ATTEMPT_LIMIT = 200;
static constexpr unsigned RETRY_DELAY_US = 1000;

void metrics_snapshot_init(struct metrics_snapshot *snapshot)
{
    *snapshot = (struct metrics_snapshot){};
    list_init(&snapshot->series);
}

static struct series *find_or_add_series(struct metrics_snapshot *snapshot,
                                         const struct record *record)
{
    struct hash_table_link *link = hash_table_find(&snapshot->by_key, record->key);
    if (link)
        return CONTAINER_OF(link, struct series, table_link);
    size_t size = sizeof(struct series) + record->width * sizeof(struct counter);
    struct series *series = arena_allocate_zeroed(&snapshot->arena, size);
    struct str key = arena_copy(&snapshot->arena, record->key);
    if (!series || !key.data || !hash_table_insert(&snapshot->by_key, &series->table_link, key)) {
        snapshot->arena.failed = true;
        return nullptr;
    }
    series->record = (struct record){key, record->type, record->width, (void *)(series + 1)};
    series->label = str_skip(key, sizeof(uint64_t));
    list_append(&snapshot->series, &series->link);
    return series;
}

void metrics_snapshot_add(struct metrics_snapshot *snapshot, const struct record *record)
{
    struct series *series = find_or_add_series(snapshot, record);
    if (!series || series->record.width != record->width)
        return;
    for (size_t index = 0; index < record->width; index++) {
        struct counter *total = &series->record.values[index];
        uint64_t current = counter_get(total), added = counter_get(&record->values[index]);
        counter_set(total,
                    record->type == METRIC_TYPE_PEAK ? MAX(current, added) : current + added);
    }
}

static void on_record(const struct record *record, void *snapshot)
{
    metrics_snapshot_add(snapshot, record);
}

static int compare_labels(const void *left, const void *right)
{
    return strverscmp((*(struct series *const *)left)->label.data,
                      (*(struct series *const *)right)->label.data);
}

/* Series that only another version of the program knows are in no list. */
static void sort_by_metric(struct metrics_snapshot *snapshot)
{
    size_t item_size = sizeof(struct series *); /* NOLINT(bugprone-sizeof-expression) */
    struct series **next = arena_allocate(&snapshot->arena, snapshot->by_key.count * item_size);
    for (size_t metric = 0; next && metric < METRIC_COUNT; metric++) {
        uint64_t signature = metric_get_signature(&metrics[metric]);
        size_t width = metric_get_width(&metrics[metric]), count = 0;
        list_for_each (struct series, series, &snapshot->series, link) {
            if (memcmp(series->record.key.data, &signature, sizeof signature) == 0 &&
                series->record.width == width)
                next[count++] = series;
        }
        qsort(next, count, item_size, compare_labels);
        snapshot->of[metric] = (struct series_list){next, count};
        next += count;
    }
}

bool metrics_snapshot_take(struct metrics_snapshot *snapshot, pid_t owner)
{
    metrics_snapshot_init(snapshot);
    for (int attempt = 0; attempt < ATTEMPT_LIMIT; attempt++) {
        uint32_t changes = counter_shm_get_sequence();
        if (changes % 2 == 0) {
            counter_shm_visit(owner, on_record, snapshot);
            if (counter_shm_get_sequence() == changes) {
                sort_by_metric(snapshot);
                return !snapshot->arena.failed;
            }
        }
        metrics_snapshot_free(snapshot);
        usleep(RETRY_DELAY_US);
    }
    return false;
}

uint64_t metrics_snapshot_sum(const struct metrics_snapshot *snapshot, enum metric_id metric,
                              size_t variant)
{
    uint64_t sum = 0;
    for (size_t item = 0; item < snapshot->of[metric].count; item++) {
        const struct record *record = &snapshot->of[metric].items[item]->record;
        for (size_t index = 0; index < record->width; index++)
            if (variant == METRICS_SNAPSHOT_ALL_VARIANTS || variant == index)
                sum += counter_get(&record->values[index]);
    }
    return sum;
}

void metrics_snapshot_free(struct metrics_snapshot *snapshot)
{
    hash_table_free(&snapshot->by_key);
    arena_free(&snapshot->arena);
    metrics_snapshot_init(snapshot);
}
