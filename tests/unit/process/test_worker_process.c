/* The supervisor's worker records, with the test at the worker's end of each channel. */
#include "../check.h"

#include "process/worker_process.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Above PID_MAX_LIMIT, so that no signal can reach a real process. */
static constexpr pid_t UNUSED_PID = 1 << 30;

struct fixture {
    struct worker_process *worker;
    int worker_channel;
};

static void free_workers(void)
{
    for (struct list *link; (link = list_shift(&worker_processes));)
        free(CONTAINER_OF(link, struct worker_process, link));
}

static int create_worker(void **context)
{
    static struct fixture fixture;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) < 0)
        return -1;
    fixture = (struct fixture){malloc(sizeof *fixture.worker), pair[1]};
    if (!fixture.worker)
        return -1;
    *fixture.worker = (struct worker_process){.pid = UNUSED_PID, .channel = pair[0]};
    list_append(&worker_processes, &fixture.worker->link);
    *context = &fixture;
    return 0;
}

static int destroy_worker(void **context)
{
    struct fixture *fixture = *context;
    close(fixture->worker_channel);
    close(fixture->worker->channel);
    free_workers();
    return 0;
}

static enum worker_state deliver_message(struct fixture *fixture, enum message_type type)
{
    assert_true(channel_send(fixture->worker_channel, (struct message){.type = type}, -1));
    worker_process_receive(fixture->worker);
    return fixture->worker->state;
}

static void test_messages_advance_the_state_only_in_order(void **context)
{
    struct fixture *fixture = *context;
    assert_int_equal(deliver_message(fixture, MESSAGE_RETIRE), WORKER_STARTING);
    assert_int_equal(deliver_message(fixture, MESSAGE_READY), WORKER_READY);
    assert_int_equal(deliver_message(fixture, MESSAGE_READY), WORKER_READY);
    assert_int_equal(deliver_message(fixture, MESSAGE_RETIRE), WORKER_RETIRING);
    assert_int_equal(deliver_message(fixture, MESSAGE_READY), WORKER_RETIRING);
    worker_process_drain(fixture->worker, &(struct server_config){});
    assert_int_equal(deliver_message(fixture, MESSAGE_READY), WORKER_DRAINING);
    assert_int_equal(deliver_message(fixture, MESSAGE_RETIRE), WORKER_DRAINING);
}

static void test_drain_is_sent_once(void **context)
{
    struct fixture *fixture = *context;
    struct message message;
    worker_process_drain(fixture->worker, &(struct server_config){});
    worker_process_drain(fixture->worker, &(struct server_config){});
    assert_int_equal(channel_receive(fixture->worker_channel, &message, nullptr, MSG_DONTWAIT), 0);
    assert_int_equal(message.type, MESSAGE_DRAIN);
    assert_int_equal(channel_receive(fixture->worker_channel, &message, nullptr, MSG_DONTWAIT),
                     EAGAIN);
}

static void test_missed_heartbeats_kill_a_worker_that_then_cannot_drain(void **context)
{
    struct fixture *fixture = *context;
    for (int count = 0; count < 2; count++)
        worker_processes_check_heartbeats(2000);
    assert_int_equal(deliver_message(fixture, MESSAGE_PONG), WORKER_STARTING);
    for (int count = 0; count < 2; count++)
        worker_processes_check_heartbeats(2000);
    assert_int_equal(fixture->worker->state, WORKER_STARTING);
    worker_processes_check_heartbeats(2000);
    assert_int_equal(fixture->worker->state, WORKER_KILLED);
    worker_process_drain(fixture->worker, &(struct server_config){});
    assert_int_equal(deliver_message(fixture, MESSAGE_READY), WORKER_KILLED);
}

static void test_upgrade_state_preserves_every_member(void **context)
{
    struct fixture *fixture = *context;
    const struct worker_process expected = {
        .link = fixture->worker->link,
        .state = WORKER_DRAINING,
        .pid = UNUSED_PID,
        .channel = fixture->worker->channel,
        .number = 7,
        .pending_ping_count = 2,
        .missed_heartbeat_count = 5,
        .started_at_ms = UINT64_C(1) << 40,
        .deadline_ms = UINT64_MAX,
        .error_message = {"reason"},
        .has_start_error = true,
        .activity = UINT32_MAX,
    };
    *fixture->worker = expected;
    struct upgrade_state state = {};
    worker_processes_save(&state);
    free_workers();
    state.rest = buffer_get_view(&state.bytes);
    assert_true(worker_processes_restore(&state));
    assert_int_equal(state.rest.length, 0);
    upgrade_state_free(&state);

    const struct worker_process *worker = fixture->worker = worker_process_find(UNUSED_PID);
    assert_non_null(worker);
    assert_int_equal(worker->state, expected.state);
    assert_int_equal(worker->channel, expected.channel);
    assert_int_equal(worker->number, expected.number);
    assert_int_equal(worker->pending_ping_count, expected.pending_ping_count);
    assert_int_equal(worker->missed_heartbeat_count, expected.missed_heartbeat_count);
    assert_int_equal(worker->started_at_ms, expected.started_at_ms);
    assert_int_equal(worker->deadline_ms, expected.deadline_ms);
    assert_string_equal(worker->error_message.text, expected.error_message.text);
    assert_true(worker->has_start_error);
    assert_int_equal(worker->activity, expected.activity);
}

static void test_identity_round_trip_and_invalid_lengths(void **)
{
    struct identity expected = {true, 33, 34, IDENTITY_MAX_GROUPS, {4, 5}}, decoded;
    expected.groups[IDENTITY_MAX_GROUPS - 1] = 65534;
    struct encoded_identity encoded[2] = {};
    struct str bytes = identity_encode(&expected, encoded);
    assert_true(identity_decode(&decoded, bytes));
    assert_true(decoded.should_switch_user);
    assert_int_equal(decoded.user, expected.user);
    assert_int_equal(decoded.group, expected.group);
    assert_int_equal(decoded.group_count, expected.group_count);
    assert_memory_equal(decoded.groups, expected.groups, sizeof expected.groups);
    const size_t invalid_lengths[] = {0, 8, 13, bytes.length + sizeof(uint32_t)};
    for (size_t index = 0; index < COUNT_OF(invalid_lengths); index++)
        assert_false(identity_decode(&decoded, (struct str){bytes.data, invalid_lengths[index]}));
}

#define WORKER_TEST(name) cmocka_unit_test_setup_teardown(name, create_worker, destroy_worker)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORKER_TEST(test_messages_advance_the_state_only_in_order),
        WORKER_TEST(test_drain_is_sent_once),
        WORKER_TEST(test_missed_heartbeats_kill_a_worker_that_then_cannot_drain),
        WORKER_TEST(test_upgrade_state_preserves_every_member),
        cmocka_unit_test(test_identity_round_trip_and_invalid_lengths),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
