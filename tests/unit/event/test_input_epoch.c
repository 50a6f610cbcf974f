#include "../check.h"
#include "event/input_epoch.h"

static void test_requests_in_one_batch_share_an_observation(void **)
{
    input_epoch_begin_batch();
    uint64_t observation_epoch = input_epoch_get_current();
    assert_true(input_epoch_is_observed(input_epoch_get_stamp(), observation_epoch));
    assert_true(input_epoch_is_observed(input_epoch_get_stamp(), observation_epoch));
    input_epoch_end_batch();
}

static void test_a_new_batch_needs_a_new_observation(void **)
{
    uint64_t observation_epoch = input_epoch_get_current();
    input_epoch_begin_batch();
    assert_false(input_epoch_is_observed(input_epoch_get_stamp(), observation_epoch));
    input_epoch_end_batch();
}

static void test_a_read_inside_a_batch_affects_only_later_requests(void **)
{
    input_epoch_begin_batch();
    uint64_t earlier_stamp = input_epoch_get_stamp();
    uint64_t observation_epoch = input_epoch_get_current();
    input_epoch_advance();
    assert_true(input_epoch_is_observed(earlier_stamp, observation_epoch));
    assert_false(input_epoch_is_observed(input_epoch_get_stamp(), observation_epoch));
    input_epoch_end_batch();
}

static void test_an_input_path_that_never_advances_the_epoch_stays_correct(void **)
{
    for (int request_count = 0; request_count < 2; request_count++) {
        uint64_t observation_epoch = input_epoch_get_current();
        uint64_t stamp = input_epoch_get_stamp();
        assert_false(input_epoch_is_observed(stamp, observation_epoch));
        assert_true(input_epoch_is_observed(stamp, input_epoch_get_current()));
    }
}

static void test_a_missing_stamp_or_observation_is_never_valid(void **)
{
    assert_false(input_epoch_is_observed(0, input_epoch_get_current()));
    assert_false(input_epoch_is_observed(input_epoch_get_stamp(), 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_in_one_batch_share_an_observation),
        cmocka_unit_test(test_a_new_batch_needs_a_new_observation),
        cmocka_unit_test(test_a_read_inside_a_batch_affects_only_later_requests),
        cmocka_unit_test(test_an_input_path_that_never_advances_the_epoch_stays_correct),
        cmocka_unit_test(test_a_missing_stamp_or_observation_is_never_valid),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
