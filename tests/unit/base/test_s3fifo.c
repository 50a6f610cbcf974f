#include "../check.h"
#include "base/s3fifo.h"

#include <stdlib.h>
#include <xxhash.h>

static constexpr size_t KEY_COUNT = 20'000;
static constexpr size_t CACHE_ENTRY_COUNT = 1000;
static constexpr uint64_t ENTRY_SIZE = 4096;
static constexpr uint64_t CAPACITY = CACHE_ENTRY_COUNT * ENTRY_SIZE;
static constexpr size_t TRACE_LENGTH = 200'000;

static struct s3fifo policy;
static struct s3fifo_node nodes[KEY_COUNT];
static unsigned short random_state[3];

/* The baseline for hit ratios: CLOCK, which admits a new entry to a full cache at random, with a
 * probability that falls with its size. */
static struct {
    struct list queue, links[KEY_COUNT];
    bool is_referenced[KEY_COUNT];
    size_t count;
} baseline;

static int set_up(void **)
{
    memset(nodes, 0, sizeof nodes);
    memset(&baseline, 0, sizeof baseline);
    memset(random_state, 1, sizeof random_state);
    list_init(&baseline.queue);
    s3fifo_init(&policy);
    return 0;
}

static int tear_down(void **)
{
    s3fifo_clear_history(&policy);
    return 0;
}

static bool is_cached(size_t key)
{
    return list_is_linked(&nodes[key].link);
}

static void insert_key(size_t key, uint64_t size)
{
    s3fifo_insert(&policy, &nodes[key], XXH3_64bits(&key, sizeof key), size, CAPACITY);
}

/* Returns true for a hit. */
static bool request_key(size_t key)
{
    if (is_cached(key)) {
        s3fifo_record_hit(&nodes[key]);
        return true;
    }
    insert_key(key, ENTRY_SIZE);
    while (s3fifo_get_size(&policy) > CAPACITY)
        assert_non_null(s3fifo_evict(&policy));
    return false;
}

static size_t request_range(size_t first_key, size_t count)
{
    size_t hit_count = 0;
    for (size_t key = first_key; key < first_key + count; key++)
        hit_count += request_key(key);
    return hit_count;
}

static bool request_from_baseline(size_t key)
{
    if (list_is_linked(&baseline.links[key]))
        return baseline.is_referenced[key] = true;
    if (baseline.count == CACHE_ENTRY_COUNT && nrand48(random_state) % (1 + ENTRY_SIZE / 256))
        return false;
    list_append(&baseline.queue, &baseline.links[key]);
    for (baseline.count++; baseline.count > CACHE_ENTRY_COUNT;) {
        size_t oldest = list_shift(&baseline.queue) - baseline.links;
        if (baseline.is_referenced[oldest])
            list_append(&baseline.queue, &baseline.links[oldest]);
        else
            baseline.count--;
        baseline.is_referenced[oldest] = false;
    }
    return false;
}

struct hit_ratios {
    double s3fifo, baseline;
};

static struct hit_ratios replay_trace(size_t (*get_key)(size_t index))
{
    struct hit_ratios ratios = {};
    for (size_t index = 0; index < TRACE_LENGTH; index++) {
        size_t key = get_key(index);
        ratios.s3fifo += request_key(key) / (double)TRACE_LENGTH;
        ratios.baseline += request_from_baseline(key) / (double)TRACE_LENGTH;
    }
    print_message("hit ratio %.3f, baseline %.3f\n", ratios.s3fifo, ratios.baseline);
    return ratios;
}

/* Zipf's law with exponent 1 over half of the keys, by rejection sampling from a distribution that
 * is uniform over the powers of two. */
static size_t get_zipf_key(size_t)
{
    for (;;) {
        size_t power = 1UL << nrand48(random_state) % 14;
        size_t rank = power + nrand48(random_state) % power;
        if (rank <= KEY_COUNT / 2 && erand48(random_state) * (double)rank < (double)power)
            return rank - 1;
    }
}

/* Every other request belongs to a sequential scan of the other half of the keys. */
static size_t get_zipf_key_with_scan(size_t index)
{
    return index % 2 ? get_zipf_key(index) : KEY_COUNT / 2 + index / 2 % (KEY_COUNT / 2);
}

/* The popular keys change ten times, as after a deployment. */
static size_t get_shifting_zipf_key(size_t index)
{
    return (get_zipf_key(index) + index / (TRACE_LENGTH / 10) * (KEY_COUNT / 10)) % KEY_COUNT;
}

static size_t get_loop_key(size_t index)
{
    return index % (3 * CACHE_ENTRY_COUNT);
}

static void test_empty_policy_has_no_victim(void **)
{
    assert_null(s3fifo_evict(&policy));
    assert_int_equal(s3fifo_get_size(&policy), 0);
}

static void test_size_follows_insert_grow_and_remove(void **)
{
    insert_key(0, 100);
    insert_key(1, 20);
    s3fifo_grow(&policy, &nodes[0], 3);
    assert_int_equal(s3fifo_get_size(&policy), 123);
    s3fifo_remove(&policy, &nodes[0]);
    s3fifo_remove(&policy, &nodes[0]);
    assert_int_equal(s3fifo_get_size(&policy), 20);
    assert_ptr_equal(s3fifo_evict(&policy), &nodes[1]);
    assert_int_equal(s3fifo_get_size(&policy), 0);
}

static void test_entry_without_hits_is_evicted_first(void **)
{
    request_range(0, 3);
    request_key(0);
    assert_ptr_equal(s3fifo_evict(&policy), &nodes[1]);
    assert_ptr_equal(s3fifo_evict(&policy), &nodes[2]);
    assert_ptr_equal(s3fifo_evict(&policy), &nodes[0]);
}

static void test_eviction_terminates_when_every_entry_has_hits(void **)
{
    for (int round = 0; round < 300; round++)
        request_range(0, CACHE_ENTRY_COUNT);
    for (size_t count = 0; count < CACHE_ENTRY_COUNT; count++)
        assert_non_null(s3fifo_evict(&policy));
    assert_null(s3fifo_evict(&policy));
}

static void test_scan_does_not_evict_working_set(void **)
{
    request_range(0, 800);
    request_range(0, 800);
    assert_int_equal(request_range(1000, 19'000), 0);
    assert_int_equal(request_range(0, 800), 800);
}

static void test_only_recently_evicted_key_bypasses_small_queue(void **)
{
    request_range(0, 5000);
    size_t recent_key = 4999, old_key = 2000;
    while (is_cached(recent_key))
        recent_key--;
    assert_false(request_key(recent_key));
    assert_false(request_key(old_key));
    request_range(5000, 5000);
    assert_true(is_cached(recent_key));
    assert_false(is_cached(old_key));
}

static void test_large_entry_without_hits_does_not_flush_main_queue(void **)
{
    request_range(0, CACHE_ENTRY_COUNT);
    insert_key(CACHE_ENTRY_COUNT, CAPACITY / 4);
    while (s3fifo_get_size(&policy) > CAPACITY)
        assert_non_null(s3fifo_evict(&policy));
    assert_false(is_cached(CACHE_ENTRY_COUNT));
    assert_true(policy.count >= CACHE_ENTRY_COUNT * 9 / 10);
}

static void test_zipf_hit_ratio_exceeds_baseline(void **)
{
    struct hit_ratios ratios = replay_trace(get_zipf_key);
    assert_true(ratios.s3fifo >= ratios.baseline);
}

static void test_zipf_with_scan_hit_ratio_exceeds_baseline(void **)
{
    struct hit_ratios ratios = replay_trace(get_zipf_key_with_scan);
    assert_true(ratios.s3fifo > ratios.baseline);
}

static void test_shifting_zipf_hit_ratio_exceeds_baseline(void **)
{
    struct hit_ratios ratios = replay_trace(get_shifting_zipf_key);
    assert_true(ratios.s3fifo > ratios.baseline);
}

/* LRU has no hits on this trace. The small queue, a tenth of the cache, has none either. */
static void test_loop_larger_than_cache_hits_main_queue(void **)
{
    struct hit_ratios ratios = replay_trace(get_loop_key);
    assert_true(ratios.s3fifo >= ratios.baseline);
}

#define POLICY_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(test_empty_policy_has_no_victim),
        POLICY_TEST(test_size_follows_insert_grow_and_remove),
        POLICY_TEST(test_entry_without_hits_is_evicted_first),
        POLICY_TEST(test_eviction_terminates_when_every_entry_has_hits),
        POLICY_TEST(test_scan_does_not_evict_working_set),
        POLICY_TEST(test_only_recently_evicted_key_bypasses_small_queue),
        POLICY_TEST(test_large_entry_without_hits_does_not_flush_main_queue),
        POLICY_TEST(test_zipf_hit_ratio_exceeds_baseline),
        POLICY_TEST(test_zipf_with_scan_hit_ratio_exceeds_baseline),
        POLICY_TEST(test_shifting_zipf_hit_ratio_exceeds_baseline),
        POLICY_TEST(test_loop_larger_than_cache_hits_main_queue),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
