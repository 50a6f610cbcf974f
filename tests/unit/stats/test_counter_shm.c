/* Writers with an unused pid as their owner simulate other processes. */
#include "../check.h"
#include "stats/metrics_snapshot.h"

#include <stdio.h>
#include <stdlib.h>

static constexpr pid_t OTHER_PID = INT32_MAX;

static int attach_stats(void **)
{
    return !stats_attach(&(struct error_message){""});
}

static struct counter *add_record(struct counter_shm_writer *writer, enum metric_id id,
                                  unsigned label)
{
    char key[32];
    uint64_t signature = metric_get_signature(&metrics[id]);
    memcpy(key, &signature, sizeof signature);
    size_t length = sizeof signature + snprintf(key + sizeof signature, 16, "%u", label);
    struct record record = {
        {key, length}, metrics[id].type, metric_get_width(&metrics[id]), nullptr};
    assert_true(counter_shm_append(writer, &record));
    return record.values;
}

static uint64_t get_total(enum metric_id id)
{
    struct metrics_snapshot snapshot;
    assert_true(metrics_snapshot_take(&snapshot, COUNTER_SHM_ALL_PROCESSES));
    uint64_t sum = metrics_snapshot_sum(&snapshot, id, METRICS_SNAPSHOT_ALL_VARIANTS);
    metrics_snapshot_free(&snapshot);
    return sum;
}

static void test_merging_and_retiring_depend_on_the_metric_type(void **)
{
    static const enum metric_id ids[] = {METRIC_LOOP_BUSY, METRIC_CONNECTIONS, METRIC_LOOP_LAG};
    static const uint64_t merged[] = {7, 7, 4}, retired[] = {7, 3, 3};
    struct counter_shm_writer other = {.owner = OTHER_PID};
    for (size_t index = 0; index < COUNT_OF(ids); index++) {
        counter_add(stats_open(ids[index], STR("0")), 1);
        counter_add(stats_open(ids[index], STR("0")), 2);
        counter_add(add_record(&other, ids[index], 0), 4);
        assert_int_equal(get_total(ids[index]), merged[index]);
    }
    stats_retire(OTHER_PID);
    for (size_t index = 0; index < COUNT_OF(ids); index++)
        assert_int_equal(get_total(ids[index]), retired[index]);
}

static void test_series_of_removed_routes_are_bounded(void **)
{
    for (unsigned generation = 0; generation < 30; generation++) {
        struct counter_shm_writer other = {.owner = OTHER_PID};
        for (unsigned route = 0; route < 500; route++)
            counter_add(add_record(&other, METRIC_REQUESTS, 500 * generation + route), 1);
        counter_add(add_record(&other, METRIC_BODY_BYTES, 0), 1);
        stats_retire(OTHER_PID);
    }
    assert_in_range(get_total(METRIC_REQUESTS), 4096, 6000);
    assert_int_equal(get_total(METRIC_BODY_BYTES), 30);
}

static void test_readers_tolerate_a_corrupt_page(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 50; round++) {
        struct counter_shm_writer other = {.owner = OTHER_PID};
        counter_add(add_record(&other, METRIC_WORK_QUEUE_STARTS, 0), 1);
        unsigned char *second =
            (unsigned char *)(add_record(&other, METRIC_WORK_QUEUE_WAIT, 0) - 1);
        add_record(&other, METRIC_WORK_QUEUE_WAIT, 1);
        for (int count = 0; count < 4; count++)
            second[rand_r(&seed) % 48] = rand_r(&seed);
        stats_retire(OTHER_PID);
    }
    assert_int_equal(get_total(METRIC_WORK_QUEUE_STARTS), 50);
}

static void test_bucket_bounds_are_inclusive(void **)
{
    struct counter histogram[STATS_BUCKET_COUNT + 1] = {};
    counter_observe(histogram, stats_bucket_bounds[2]);
    counter_observe(histogram, stats_bucket_bounds[2] + 1);
    counter_observe(histogram, INT64_MAX);
    assert_int_equal(counter_get(&histogram[2]), 1);
    assert_int_equal(counter_get(&histogram[3]), 1);
    assert_int_equal(counter_get(&histogram[STATS_BUCKET_COUNT - 1]), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_merging_and_retiring_depend_on_the_metric_type),
        cmocka_unit_test(test_series_of_removed_routes_are_bounded),
        cmocka_unit_test(test_readers_tolerate_a_corrupt_page),
        cmocka_unit_test(test_bucket_bounds_are_inclusive),
    };
    return cmocka_run_group_tests(tests, attach_stats, nullptr);
}
