/* TLS sessions and their handshakes. A handshake step costs as much CPU time as hundreds of
 * requests, and an active handshake uses about 60 KB. So steps are queued and get a time budget in
 * each loop iteration, and the number of active handshakes is limited. */
#include "tls/tls.h"

#include "base/log.h"
#include "net/listener.h"
#include "tls/record.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

static constexpr uint64_t STEP_BUDGET_NS = 500 * 1000;
/* The budget is at least this fraction of the last iteration, so a busy loop still handshakes. */
static constexpr uint64_t ITERATION_DIVISOR = 8;
static constexpr size_t ACTIVE_LIMIT = 1024;
static constexpr uint64_t TIMEOUT_MS = 60 * 1000; /* for an owner that sets no shorter timeout */
/* At ACTIVE_LIMIT, a handshake of this age is evicted for a new one. */
static constexpr uint64_t EVICTION_AGE_MS = 2000;
static constexpr uint64_t RETRY_MS = 20;
/* OpenSSL does not report its memory use, so these sizes were measured. */
static constexpr size_t SESSION_MEMORY = 16 * KIB;
static constexpr size_t HANDSHAKE_MEMORY = 48 * KIB;

static struct {
    struct list pending, queued; /* the sessions in HANDSHAKE_PENDING and HANDSHAKE_QUEUED */
    struct deadline_queue active;
    size_t active_count;
    uv_idle_t idle;
    uv_timer_t retry_timer;
    uint64_t paused_at_ns; /* when the last budget ended with steps remaining, or 0 */
} handshakes;

/* Handshake state */

static bool is_active(enum handshake_state state)
{
    return state == HANDSHAKE_QUEUED || state == HANDSHAKE_READING;
}

static bool is_finished(enum handshake_state state)
{
    return state == HANDSHAKE_ESTABLISHED || state == HANDSHAKE_FAILED;
}

static void count_handshake(const struct tls_session *session)
{
    enum metric_TLS_HANDSHAKES_variant result = METRIC_TLS_HANDSHAKES_failed;
    if (session->transport.handshake_state == HANDSHAKE_ESTABLISHED)
        result = SSL_session_reused(session->ssl) ? METRIC_TLS_HANDSHAKES_resumed
                                                  : METRIC_TLS_HANDSHAKES_full;
    counter_add(&stats_get(METRIC_TLS_HANDSHAKES)[result], 1);
}

/* Also maintains the queues, the deadline and the counters that depend on the state. */
static void set_handshake_state(struct tls_session *session, enum handshake_state next)
{
    static constexpr uint8_t valid_sources[] = {
        [HANDSHAKE_PENDING] = 1 << HANDSHAKE_NEW,
        [HANDSHAKE_QUEUED] = 1 << HANDSHAKE_NEW | 1 << HANDSHAKE_PENDING | 1 << HANDSHAKE_READING,
        [HANDSHAKE_READING] = 1 << HANDSHAKE_QUEUED,
        [HANDSHAKE_ESTABLISHED] = 1 << HANDSHAKE_QUEUED,
        [HANDSHAKE_FAILED] =
            1 << HANDSHAKE_PENDING | 1 << HANDSHAKE_QUEUED | 1 << HANDSHAKE_READING,
    };
    enum handshake_state previous = session->transport.handshake_state;
    assert(valid_sources[next] & 1 << previous);
    session->transport.handshake_state = next;
    list_remove(&session->step_link);
    if (next == HANDSHAKE_PENDING || next == HANDSHAKE_QUEUED)
        list_append(next == HANDSHAKE_PENDING ? &handshakes.pending : &handshakes.queued,
                    &session->step_link);
    handshakes.active_count += is_active(next) - is_active(previous);
    if (!is_active(next))
        deadline_cancel(&session->handshake_deadline);
    else if (!is_active(previous))
        deadline_arm(&handshakes.active, &session->handshake_deadline);
    if (is_finished(next) && session->connection->service)
        count_handshake(session);
}

/* Handshake steps */

static void complete_handshake(struct tls_session *session)
{
    set_handshake_state(session, HANDSHAKE_ESTABLISHED);
    SSL_certs_clear(session->ssl); /* or the session would retain a key after its renewal */
    if (session->incoming.length)
        connection_decrypt_input(session->connection, session->incoming);
}

/* It is logged because an alert carries little detail, and an expired CRL rejects everyone. */
static void fail_handshake(struct tls_session *session)
{
    const struct connection *connection = session->connection;
    char address_text[ADDRESS_TEXT_SIZE];
    set_handshake_state(session, HANDSHAKE_FAILED);
    tls_record_fail(session);
    if (connection->service && connection->service->config->client_ca.data)
        log_warning("TLS handshake failed with %s on '%s', which needs a client certificate: %s",
                    address_format(&connection->peer, address_text).data,
                    connection->service->config->name.data, connection_describe_error(connection));
}

static void run_step(struct tls_session *session)
{
    if (session->connection->error) {
        set_handshake_state(session, HANDSHAKE_FAILED);
        return;
    }
    session->incoming = buffer_get_view(&session->handshake_input);
    ERR_clear_error();
    int result = SSL_do_handshake(session->ssl);
    if (result == 1)
        complete_handshake(session);
    else if (SSL_get_error(session->ssl, result) == SSL_ERROR_WANT_READ)
        set_handshake_state(session, HANDSHAKE_READING);
    else
        fail_handshake(session);
    session->incoming = (struct str){};
    buffer_free(&session->handshake_input);
    connection_schedule(session->connection);
}

static void on_handshake_deadline(struct deadline *deadline)
{
    struct tls_session *session = CONTAINER_OF(deadline, struct tls_session, handshake_deadline);
    set_handshake_state(session, HANDSHAKE_FAILED);
    connection_fail(session->connection, ETIMEDOUT);
}

/* Scheduling steps */

static bool ensure_capacity(void)
{
    if (handshakes.active_count < ACTIVE_LIMIT)
        return true;
    struct deadline *oldest = CONTAINER_OF(handshakes.active.waiting.next, struct deadline, link);
    if (oldest->due_ms - TIMEOUT_MS + EVICTION_AGE_MS > uv_now(uv_default_loop()))
        return false;
    on_handshake_deadline(oldest);
    return true;
}

static bool start_pending_handshake(void)
{
    if (list_is_empty(&handshakes.pending) || !ensure_capacity())
        return false;
    struct tls_session *session =
        CONTAINER_OF(handshakes.pending.next, struct tls_session, step_link);
    set_handshake_state(session, HANDSHAKE_QUEUED);
    run_step(session);
    return true;
}

static bool run_queued_step(void)
{
    if (list_is_empty(&handshakes.queued))
        return false;
    run_step(CONTAINER_OF(handshakes.queued.next, struct tls_session, step_link));
    return true;
}

static void on_retry_timer(uv_timer_t *timer);

/* Active handshakes run first. One pending handshake starts even if they use the whole budget, so
 * peers that send a byte at a time cannot starve new clients. */
static void on_idle(uv_idle_t *idle)
{
    uint64_t now_ns = uv_hrtime();
    uint64_t iteration_ns = handshakes.paused_at_ns ? now_ns - handshakes.paused_at_ns : 0;
    uint64_t end_ns = now_ns + MAX(STEP_BUDGET_NS, iteration_ns / ITERATION_DIVISOR);
    while (run_queued_step() && uv_hrtime() < end_ns)
        ;
    bool has_started;
    while ((has_started = start_pending_handshake()) && uv_hrtime() < end_ns)
        ;
    handshakes.paused_at_ns = uv_hrtime();
    if (!list_is_empty(&handshakes.queued) || (has_started && !list_is_empty(&handshakes.pending)))
        return;
    handshakes.paused_at_ns = 0;
    uv_idle_stop(idle);
    if (!list_is_empty(&handshakes.pending))
        uv_timer_start(&handshakes.retry_timer, on_retry_timer, RETRY_MS, 0);
}

static void on_retry_timer(uv_timer_t *)
{
    uv_idle_start(&handshakes.idle, on_idle);
}

static void init_handshakes(void)
{
    list_init(&handshakes.pending);
    list_init(&handshakes.queued);
    deadline_queue_init(&handshakes.active, TIMEOUT_MS, on_handshake_deadline);
    uv_idle_init(uv_default_loop(), &handshakes.idle);
    uv_timer_init(uv_default_loop(), &handshakes.retry_timer);
}

static void schedule_step(struct tls_session *session, struct str records,
                          enum handshake_state next)
{
    buffer_append(&session->handshake_input, records);
    if (session->handshake_input.failed)
        connection_fail(session->connection, ENOMEM);
    set_handshake_state(session, next);
    uv_idle_start(&handshakes.idle, on_idle);
}

/* Transport operations */

static void continue_handshake(struct transport *transport, struct str records)
{
    schedule_step(tls_get_session(transport), records, HANDSHAKE_QUEUED);
}

static size_t get_memory_usage(const struct transport *transport)
{
    const struct tls_session *session = tls_get_session(transport);
    size_t size =
        SESSION_MEMORY + session->handshake_input.capacity + transport->ciphertext.capacity;
    if (is_active(transport->handshake_state))
        return size + HANDSHAKE_MEMORY;
    /* Before its handshake, an SSL that ran out of memory may have no record layer to query. */
    bool has_partial_record =
        !transport_is_handshaking(transport) &&
        (SSL_has_pending(session->ssl) || strcmp(SSL_rstate_string(session->ssl), "RB") == 0);
    return has_partial_record ? size + TRANSPORT_RECORD_SIZE : size;
}

static void destroy_session(struct transport *transport)
{
    struct tls_session *session = tls_get_session(transport);
    if (!is_finished(transport->handshake_state))
        set_handshake_state(session, HANDSHAKE_FAILED);
    SSL_free(session->ssl);
    buffer_free(&session->handshake_input);
    buffer_free(&transport->ciphertext);
    free(session);
}

static const struct transport_operations tls_operations = {
    .continue_handshake = continue_handshake,
    .decrypt = tls_record_decrypt,
    .encrypt = tls_record_encrypt,
    .encrypt_end_of_stream = tls_record_encrypt_close_notify,
    .release_ciphertext = tls_record_release_ciphertext,
    .get_memory_usage = get_memory_usage,
    .destroy = destroy_session,
};

/* Starting a session */

/* Returns nullptr, and fails the connection, if OpenSSL's state cannot be created. */
static struct tls_session *create_session(struct connection *connection,
                                          struct tls_context *context)
{
    if (!handshakes.idle.loop)
        init_handshakes();
    SSL *ssl = tls_context_create_ssl(context);
    struct tls_session *session = ssl ? malloc(sizeof *session) : nullptr;
    if (session)
        *session = (struct tls_session){
            .transport.operations = &tls_operations, .ssl = ssl, .connection = connection};
    if (!session || !tls_record_attach_bio(session)) {
        free(session);
        SSL_free(ssl);
        connection_fail(connection, ENOMEM);
        return nullptr;
    }
    connection->transport = &session->transport;
    return session;
}

static void start_handshake(struct tls_session *session, enum handshake_state first_state)
{
    struct connection *connection = session->connection;
    if (connection_has_input_ended(connection))
        connection_fail(connection, ECONNRESET);
    schedule_step(session, connection->input, first_state);
    connection_consume(connection, connection->input.length);
}

void tls_accept_connection(struct connection *connection)
{
    struct tls_session *session = create_session(connection, connection->service->tls);
    if (!session)
        return;
    SSL_set_accept_state(session->ssl);
    /* A [tcp] client may never read. An unread TLS 1.3 ticket would turn its close into a reset,
     * which discards the data in its own send queue. */
    if (connection->service->config->tcp) {
        session->is_ticket_deferred = SSL_get_num_tickets(session->ssl) > 0;
        SSL_set_num_tickets(session->ssl, 0);
    }
    start_handshake(session, HANDSHAKE_PENDING);
}

/* An IP address is verified against the certificate too, but RFC 6066 excludes it from SNI. A
 * name's trailing dot is used for neither. */
static bool set_expected_host(SSL *ssl, const char *configured_host)
{
    char host[TLSEXT_MAXLEN_host_name + 1];
    struct str name = str_from(configured_host);
    name.length -= str_ends_with(name, STR("."));
    if (name.length >= sizeof host)
        return false;
    *str_copy_to(host, name) = '\0';
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) ||
           (*host && SSL_set1_host(ssl, host) && SSL_set_tlsext_host_name(ssl, host));
}

void tls_connect_to_host(struct connection *connection, struct tls_context *context,
                         const char *host)
{
    struct tls_session *session = create_session(connection, context);
    if (!session)
        return;
    SSL_set_connect_state(session->ssl);
    if (!set_expected_host(session->ssl, host))
        tls_record_fail(session);
    /* It bypasses ACTIVE_LIMIT, so that a burst of clients cannot delay connections to backends. */
    start_handshake(session, HANDSHAKE_QUEUED);
}
