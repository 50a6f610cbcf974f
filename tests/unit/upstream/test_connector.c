/* Peer selection and failover, with the real balancer and a mock connection pool. */
#include "../check.h"
#include "upstream/connector.h"

#include <errno.h>
#include <stdlib.h>

static constexpr size_t PEER_COUNT = 2;

static struct upstream_config config = {
    .backends.count = 1, .balance = BALANCE_FIRST, .connect_timeout = 60'000};
static struct balancer *balancer;
static struct connector connector;
static struct peer *peers[PEER_COUNT];
static int connect_errors[PEER_COUNT]; /* 0 for a peer that has a pooled connection */
static struct upstream_connection pooled, *result;
static size_t callback_count;

struct upstream_connection *connection_pool_acquire(struct peer *peer, uint64_t)
{
    pooled.peer = peer;
    return connect_errors[peer == peers[1]] ? nullptr : &pooled;
}

struct upstream_connection *upstream_connection_open(struct peer *peer)
{
    errno = connect_errors[peer == peers[1]];
    return nullptr;
}

void upstream_connection_abort(struct upstream_connection *)
{
    fail_msg("no connection was opened");
}

static void on_connected(struct connector *, struct upstream_connection *upstream)
{
    result = upstream;
    callback_count++;
}

static int create_balancer(void **)
{
    static const struct config_backend backend_config = {.text = STR_INITIALIZER("unix:app"),
                                                         .address.length = 1};
    static struct counter failures;
    balancer = calloc(1, sizeof *balancer + sizeof *balancer->backends);
    balancer->config = &config;
    struct backend *backend = balancer->backends;
    *backend =
        (struct backend){.balancer = balancer, .config = &backend_config, .failures = &failures};
    list_init(&backend->peers);
    for (size_t index = 0; index < PEER_COUNT; index++)
        peers[index] =
            peer_add(backend, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(struct sockaddr));
    return !connector_init_queues(balancer);
}

static int free_balancer(void **)
{
    for (size_t index = 0; index < PEER_COUNT; index++)
        peer_remove(peers[index]);
    free(balancer);
    return 0;
}

static void start_connector(int first_error, int second_error)
{
    connect_errors[0] = first_error;
    connect_errors[1] = second_error;
    callback_count = 0;
    connector = (struct connector){.balancer = balancer, .on_connected = on_connected};
    connector_start(&connector);
}

static void test_failed_peer_is_skipped_during_its_backoff(void **)
{
    start_connector(ECONNREFUSED, 0);
    assert_ptr_equal(result->peer, peers[1]);
    start_connector(0, 0);
    assert_ptr_equal(result->peer, peers[1]);
}

static void test_last_error_is_reported_once(void **)
{
    start_connector(ECONNREFUSED, ETIMEDOUT);
    assert_int_equal(callback_count, 1);
    assert_null(result);
    assert_int_equal(connector.error.status, 504);
    assert_int_equal(connector.state, CONNECTOR_IDLE);
}

static void test_local_error_is_not_a_peer_failure(void **)
{
    start_connector(ENOMEM, 0);
    assert_null(result);
    assert_int_equal(connector.error.status, 503);
    assert_int_equal(peers[0]->backoff_until_ms, 0);
}

static void test_backlog_wait_can_be_canceled(void **)
{
    start_connector(EAGAIN, 0);
    assert_int_equal(connector.state, CONNECTOR_BACKLOG_FULL);
    connector_cancel(&connector);
    assert_int_equal(connector.state, CONNECTOR_IDLE);
    assert_false(deadline_is_armed(&connector.deadline));
    assert_int_equal(callback_count, 0);
}

#define BALANCER_TEST(name) cmocka_unit_test_setup_teardown(name, create_balancer, free_balancer)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BALANCER_TEST(test_failed_peer_is_skipped_during_its_backoff),
        BALANCER_TEST(test_last_error_is_reported_once),
        BALANCER_TEST(test_local_error_is_not_a_peer_failure),
        BALANCER_TEST(test_backlog_wait_can_be_canceled),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
