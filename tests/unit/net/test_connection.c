/* The connection's state machines, over socket pairs. */
#include "../check.h"
#include "event/input_epoch.h"
#include "net/listener.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static constexpr uint64_t TEST_TIMEOUT_MS = 20 * 1000;
static const struct listener_config listener_config;
static const struct service service = {.config = &listener_config};
static const char payload[MIB];

/* One connection, the other end of its socket, and what its owner has observed. */
static struct connection_pair {
    struct connection *connection;
    int peer;
    unsigned dispatch_count;
    uint64_t stamp;
    size_t received_count;
    bool has_peer_seen_end;
} pair;

static void run_iteration(uint64_t deadline_ms)
{
    assert_true(uv_now(uv_default_loop()) < deadline_ms);
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

#define run_until(condition)                                                                       \
    for (uint64_t end_ms = uv_now(uv_default_loop()) + TEST_TIMEOUT_MS; !(condition);)             \
    run_iteration(end_ms)

static void on_ready(struct connection *)
{
    pair.dispatch_count++;
    pair.stamp = input_epoch_get_stamp();
}

static void dispatch_once(void)
{
    unsigned previous_count = pair.dispatch_count;
    connection_schedule(pair.connection);
    run_until(pair.dispatch_count > previous_count);
}

static void open_pair(const struct service *accepting_service)
{
    int descriptors[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, descriptors), 0);
    pair = (struct connection_pair){connection_open(descriptors[0], accepting_service),
                                    .peer = descriptors[1]};
    pair.connection->on_ready = on_ready;
    dispatch_once();
}

static void send_from_peer(const char *text)
{
    assert_int_equal(write(pair.peer, text, strlen(text)), strlen(text));
}

/* Returns the total number of bytes that the peer has received. */
static size_t receive_at_peer(void)
{
    char buffer[64 * KIB];
    ssize_t count = read(pair.peer, buffer, sizeof buffer);
    pair.has_peer_seen_end |= count == 0;
    return pair.received_count += MAX(count, 0);
}

static bool has_peer_seen_end(void)
{
    receive_at_peer();
    return pair.has_peer_seen_end;
}

static void write_payload(size_t length)
{
    connection_write(pair.connection, (struct str){payload, length});
}

static void close_peer(void)
{
    close(pair.peer);
    pair.peer = -1;
}

/* For a test that has released the connection. */
static void wait_for_destruction(void)
{
    pair.connection = nullptr;
    run_until(connections_get_count() == 0);
}

static int open_accepted_pair(void **)
{
    open_pair(&service);
    return 0;
}

static int open_outgoing_pair(void **)
{
    open_pair(nullptr);
    return 0;
}

static int close_pair(void **)
{
    if (pair.connection)
        connection_reset(pair.connection);
    close_peer();
    wait_for_destruction();
    run_iteration(UINT64_MAX);
    return 0;
}

static void unconsumed_input_precedes_later_input(void **)
{
    send_from_peer("abc");
    run_until(pair.connection->input.length == 3);
    connection_consume(pair.connection, 1);
    send_from_peer("def");
    run_until(pair.connection->input.length == 5);
    assert_str(pair.connection->input, "bcdef");
}

static void a_read_size_of_zero_pauses_input(void **)
{
    pair.connection->read_size = 0;
    send_from_peer("abc");
    dispatch_once();
    dispatch_once();
    assert_int_equal(pair.connection->input.length, 0);
    pair.connection->read_size = CONNECTION_SMALL_READ;
    dispatch_once();
    run_until(pair.connection->input.length == 3);
}

static void input_invalidates_earlier_observations(void **)
{
    uint64_t observation_epoch = input_epoch_get_current();
    send_from_peer("abc");
    run_until(pair.connection->input.length == 3);
    assert_false(input_epoch_is_observed(pair.stamp, observation_epoch));
}

static void end_of_stream_is_not_an_error(void **)
{
    shutdown(pair.peer, SHUT_WR);
    run_until(connection_has_input_ended(pair.connection));
    assert_false(connection_is_quiescent(pair.connection));
    write_payload(3);
    run_until(receive_at_peer() == 3);
    assert_int_equal(pair.connection->error, 0);
}

static void a_reset_is_not_an_end_of_stream(void **)
{
    write_payload(3);
    connection_flush(pair.connection);
    close_peer(); /* unread input makes the close a reset */
    run_until(pair.connection->error);
    assert_int_equal(pair.connection->error, ECONNRESET);
    assert_false(connection_has_input_ended(pair.connection));
}

static void the_first_error_is_reported(void **)
{
    connection_fail(pair.connection, ENOMEM);
    connection_fail(pair.connection, ETIMEDOUT);
    assert_int_equal(pair.connection->error, ENOMEM);
    assert_true(connection_is_congested(pair.connection));
}

static void congestion_ends_when_the_peer_reads(void **)
{
    write_payload(sizeof payload);
    assert_false(connection_flush_if_full(pair.connection));
    assert_false(connection_is_delivered(pair.connection));
    run_until(receive_at_peer() == sizeof payload);
    run_until(!connection_is_congested(pair.connection));
    assert_true(connection_is_delivered(pair.connection));
}

static void the_congestion_predicate_sends_nothing(void **)
{
    constexpr size_t length = 60 * KIB;
    char *output = connection_reserve(pair.connection, length);
    connection_commit(pair.connection, mempcpy(output, payload, length));
    assert_false(connection_is_congested(pair.connection));
    assert_int_equal(receive_at_peer(), 0);
    assert_true(connection_flush_if_full(pair.connection));
    assert_int_equal(receive_at_peer(), length);
}

static void a_yield_lasts_until_the_next_poll(void **)
{
    write_payload(1);
    connection_yield(pair.connection);
    assert_true(connection_is_congested(pair.connection));
    run_until(!connection_is_congested(pair.connection));
}

static void test_a_write_error_on_an_outgoing_connection_follows_its_input(void **)
{
    send_from_peer("response");
    close_peer();
    write_payload(sizeof payload);
    assert_true(connection_is_congested(pair.connection));
    assert_int_equal(pair.connection->error, 0);
    run_until(pair.connection->error);
    assert_int_equal(pair.connection->error, EPIPE);
    assert_str(pair.connection->input, "response");
    assert_true(connection_has_input_ended(pair.connection));
}

static void a_shutdown_follows_blocked_output_and_leaves_input_open(void **)
{
    write_payload(sizeof payload);
    connection_shutdown(pair.connection);
    run_until(has_peer_seen_end());
    assert_int_equal(pair.received_count, sizeof payload);
    send_from_peer("abc");
    run_until(pair.connection->input.length == 3);
}

static void a_close_sends_all_output_and_does_not_call_the_owner(void **)
{
    unsigned previous_count = pair.dispatch_count;
    write_payload(sizeof payload);
    connection_close(pair.connection);
    run_until(has_peer_seen_end());
    wait_for_destruction();
    assert_int_equal(pair.received_count, sizeof payload);
    assert_int_equal(pair.dispatch_count, previous_count);
}

static void a_lingering_connection_waits_for_the_end_of_input(void **)
{
    connection_linger(pair.connection);
    run_until(has_peer_seen_end());
    send_from_peer("discarded");
    run_iteration(UINT64_MAX);
    assert_int_equal(connections_get_count(), 1);
    shutdown(pair.peer, SHUT_WR);
    wait_for_destruction();
}

static void an_abort_waits_for_delivery(void **)
{
    write_payload(3);
    connection_abort(pair.connection);
    run_iteration(UINT64_MAX);
    assert_int_equal(connections_get_count(), 1);
    assert_int_equal(receive_at_peer(), 3);
    wait_for_destruction();
}

static void a_reset_discards_blocked_output(void **)
{
    write_payload(sizeof payload);
    connection_reset(pair.connection);
    wait_for_destruction();
    run_until(has_peer_seen_end());
    assert_true(pair.received_count < sizeof payload);
}

static void a_socket_in_the_pool_is_neither_written_nor_closed(void **)
{
    assert_true(connection_hand_to_pool(pair.connection) >= 0);
    write_payload(3);
    connection_reset(pair.connection);
    run_iteration(UINT64_MAX);
    assert_int_equal(connections_get_count(), 1);
    assert_int_equal(receive_at_peer(), 0);
    connection_return_from_pool(pair.connection, 0, 0);
    wait_for_destruction();
}

static void a_blocked_socket_is_not_handed_to_the_pool(void **)
{
    write_payload(sizeof payload);
    assert_int_equal(connection_hand_to_pool(pair.connection), -1);
}

static void a_timeout_is_not_an_error(void **)
{
    connection_set_idle_timeout(pair.connection);
    run_until(pair.connection->timed_out);
    assert_int_equal(pair.connection->error, 0);
    connection_set_header_timeout(pair.connection);
    assert_false(pair.connection->timed_out);
}

static void on_timer(uv_timer_t *)
{
}

#define accepted_test(name) cmocka_unit_test_setup_teardown(name, open_accepted_pair, close_pair)

int main(void)
{
    static struct counter gauge;
    static uv_timer_t timer; /* keeps the loop alive for an outgoing connection */
    signal(SIGPIPE, SIG_IGN);
    uv_timer_init(uv_default_loop(), &timer);
    uv_timer_start(&timer, on_timer, UINT32_MAX, 0);
    load_shedding_init(1024 * MIB, 1024);
    connections_init(&(struct server_config){
        .idle_timeout = 1, .header_timeout = UINT32_MAX, .write_timeout = UINT32_MAX});
    connections_set_gauge(&gauge);
    const struct CMUnitTest tests[] = {
        accepted_test(unconsumed_input_precedes_later_input),
        accepted_test(a_read_size_of_zero_pauses_input),
        accepted_test(input_invalidates_earlier_observations),
        accepted_test(end_of_stream_is_not_an_error),
        accepted_test(a_reset_is_not_an_end_of_stream),
        accepted_test(the_first_error_is_reported),
        accepted_test(congestion_ends_when_the_peer_reads),
        accepted_test(the_congestion_predicate_sends_nothing),
        accepted_test(a_yield_lasts_until_the_next_poll),
        cmocka_unit_test_setup_teardown(
            test_a_write_error_on_an_outgoing_connection_follows_its_input, open_outgoing_pair,
            close_pair),
        accepted_test(a_shutdown_follows_blocked_output_and_leaves_input_open),
        accepted_test(a_close_sends_all_output_and_does_not_call_the_owner),
        accepted_test(a_lingering_connection_waits_for_the_end_of_input),
        accepted_test(an_abort_waits_for_delivery),
        accepted_test(a_reset_discards_blocked_output),
        accepted_test(a_socket_in_the_pool_is_neither_written_nor_closed),
        accepted_test(a_blocked_socket_is_not_handed_to_the_pool),
        accepted_test(a_timeout_is_not_an_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
