#include "http1/http1.h"

#include "http1/http1_message.h"
#include "http1/http1_probe.h"
#include "net/listener.h"

#include <errno.h>

/* The outcome of one step of a dispatch. */
enum step {
    STEP_AGAIN,
    STEP_WAIT,
    STEP_CLOSED
};

void http1_init(void)
{
    http1_probe_init();
}

static void on_exchange_change(struct exchange *exchange)
{
    struct http1_message *message = exchange_get_protocol_data(exchange);
    http1_write(message);
    connection_schedule_next(message->connection);
}

static struct connection *get_connection(const struct exchange *exchange)
{
    const struct http1_message *message = exchange_get_protocol_data(exchange);
    return message->connection;
}

static struct address get_local_address(const struct exchange *exchange)
{
    return connection_get_local_address(get_connection(exchange));
}

static size_t splice_from(struct exchange *exchange, struct connection *source, uint64_t limit)
{
    return connection_splice(source, get_connection(exchange), limit);
}

static const struct protocol tls_protocol = {
    .on_change = on_exchange_change,
    .get_local_address = get_local_address,
    .get_connection = get_connection,
};

static const struct protocol plaintext_protocol = {
    .on_change = on_exchange_change,
    .get_local_address = get_local_address,
    .get_connection = get_connection,
    .splice_from = splice_from,
};

static void close_message(struct connection *connection)
{
    struct http1_message *message = connection->owner;
    connection->owner = nullptr;
    if (message)
        exchange_close(message->exchange);
}

static enum step end_connection(struct connection *connection, void (*end)(struct connection *))
{
    close_message(connection);
    end(connection);
    return STEP_CLOSED;
}

static enum step open_message(struct connection *connection)
{
    bool is_encrypted = connection_is_encrypted(connection);
    struct exchange *exchange = exchange_create(is_encrypted ? &tls_protocol : &plaintext_protocol,
                                                sizeof(struct http1_message));
    if (!exchange)
        return end_connection(connection, connection_abort);
    struct http1_message *message = exchange_get_protocol_data(exchange);
    memset(message, 0, offsetof(struct http1_message, parser));
    message->exchange = exchange;
    message->connection = connection;
    http1_parser_init(&message->parser, PARSER_REQUEST, &exchange->arena,
                      &exchange->request.headers);
    exchange->request.client = connection->peer;
    exchange->request.version = 11;
    exchange->request.secure = is_encrypted;
    connection->owner = message;
    return STEP_AGAIN;
}

/* The kernel's send queue may still contain much of the last response. A further request would then
 * cause a reset, and in a container the queue is lost when the daemon exits. */
static void close_idle(struct connection *connection)
{
    if (connections_are_draining() && !connection_is_delivered(connection))
        connection_linger(connection);
    else
        connection_close(connection);
}

static enum step wait_for_request(struct connection *connection)
{
    /* Old clients send a CRLF after a body (RFC 9112, section 2.2). It does not end the idle
     * period. */
    while (str_starts_with(connection->input, STR("\r\n")))
        connection_consume(connection, 2);
    if (connection->input.length == 0 || str_equal(connection->input, STR("\r"))) {
        if (connection_has_input_ended(connection) || connection->timed_out)
            return end_connection(connection, close_idle);
        connection->read_size = CONNECTION_SMALL_READ;
        return STEP_WAIT;
    }
    if (connection_flush_if_full(connection))
        return open_message(connection);
    connection_clear_timeout(connection);
    connection->read_size = 0;
    return STEP_WAIT;
}

static enum step reject_request(struct http1_message *message, int status, const char *reason)
{

    connection_clear_timeout(message->connection);
    exchange_reject_malformed(message->exchange, status, reason);
    return STEP_AGAIN;
}

/* A response to HEAD has no body, even if only the method could be parsed. */
static enum step reject_headers(struct http1_message *message, struct str input, int status,
                                const char *reason)
{
    if (str_starts_with(input, STR("HEAD ")))
        message->exchange->request.method = METHOD_HEAD;
    http1_message_set_state(message, HTTP1_AWAITING_RESPONSE);
    return reject_request(message, status, reason);
}

static enum step wait_for_headers(struct http1_message *message)
{
    struct connection *connection = message->connection;
    if (connection_has_input_ended(connection))
        return reject_headers(message, connection->input, 400,
                              "the request ended inside its headers");
    if (message->state == HTTP1_PARTIAL_HEADERS && connection->timed_out)
        return reject_headers(message, connection->input, 408,
                              "the request headers did not arrive within header_timeout");
    if (message->state == HTTP1_NEW) {
        http1_message_set_state(message, HTTP1_PARTIAL_HEADERS);
        connection_set_header_timeout(connection);
    }
    connection->read_size = CONNECTION_SMALL_READ;
    return STEP_WAIT;
}

static enum step read_headers(struct http1_message *message)
{
    struct connection *connection = message->connection;
    struct http1_parser *parser = &message->parser;
    struct str input = connection->input;
    enum http1_parser_result result = http1_parser_read_headers(parser, &connection->input);
    if (result == PARSER_MORE)
        return wait_for_headers(message);
    struct request *request = &message->exchange->request;
    request->method_name = parser->method;
    request->target = parser->target;
    if (result == PARSER_ERROR)
        return reject_headers(message, input, parser->error_status, parser->error);
    if (connection->service->tls && !connection_is_encrypted(connection))
        return reject_headers(message, input, 400,
                              "this port speaks HTTPS, and the request came as plain HTTP");
    request->version = parser->version;
    request->body_length = parser->body_length;
    http1_message_set_state(message, HTTP1_AWAITING_RESPONSE);
    connection_clear_timeout(connection);
    exchange_start(message->exchange, connection->service->context);
    return STEP_AGAIN;
}

static bool read_raw(struct http1_message *message)
{
    struct connection *connection = message->connection;
    struct str fragment = connection->input;
    if (fragment.length == 0 && !connection_has_input_ended(connection))
        return false;
    connection_consume(connection, fragment.length);
    exchange_receive(message->exchange, fragment, connection_has_input_ended(connection));
    return true;
}

static bool read_body(struct http1_message *message)
{
    struct connection *connection = message->connection;
    struct http1_parser *parser = &message->parser;
    struct str fragment;
    enum http1_parser_result result = http1_parser_read_body(
        parser, &connection->input, connection_has_input_ended(connection), &fragment);
    message->exchange->request.trailers = parser->trailers;
    if (result == PARSER_ERROR)
        reject_request(message, parser->error_status, parser->error);
    else if (result == PARSER_DONE || fragment.length)
        exchange_receive(message->exchange, fragment, result == PARSER_DONE);
    else
        return false;
    return true;
}

/* Returns false if more input is needed. */
static bool read_input(struct http1_message *message)
{
    return exchange_is_upgraded(message->exchange) ? read_raw(message) : read_body(message);
}

static bool is_request_read(const struct http1_message *message)
{
    return exchange_has_input_ended(message->exchange) ||
           (!exchange_is_upgraded(message->exchange) && !message->parser.chunked &&
            message->parser.remaining == 0);
}

static enum step finish_message(struct http1_message *message)
{
    struct connection *connection = message->connection;
    if (message->keep_alive) {
        close_message(connection);
        connection_set_idle_timeout(connection);
        return STEP_AGAIN;
    }
    bool is_client_done = !message->parser.keep_alive &&
                          !exchange_is_malformed(message->exchange) && is_request_read(message) &&
                          connection->input.length == 0;
    /* If a stray byte does arrive, the reset discards only what the kernel has not yet sent. */
    bool is_short = message->exchange->response.body_bytes <= 8 * KIB;
    return end_connection(connection,
                          is_client_done && is_short ? connection_close : connection_linger);
}

/* Once the request is read, a small read detects a disconnect or receives the next request. */
static enum step wait_for_client(struct http1_message *message)
{
    struct connection *connection = message->connection;
    const struct exchange *exchange = message->exchange;
    bool is_read = is_request_read(message);
    if (connection_has_input_ended(connection) && is_read && !exchange_is_upgraded(exchange))
        http1_probe_client(message);
    if (exchange_is_reading(exchange))
        connection->read_size = CONNECTION_BULK_READ;
    else
        connection->read_size = is_read && !connection->input.length ? CONNECTION_SMALL_READ : 0;
    return STEP_WAIT;
}

/* A file that has changed must not be delivered, but a backend's partial response must. */
static enum step abort_response(struct http1_message *message)
{
    const struct exchange *exchange = message->exchange;
    const struct chunk *outgoing = exchange_get_outgoing(exchange);
    connection_clear_timeout(
        message->connection); /* an expired probe delay would cancel delivery */
    if (exchange_has_relayed_output(exchange))
        connection_write(message->connection, (struct str){outgoing->data, outgoing->length});
    return end_connection(message->connection,
                          exchange_is_relay(exchange) ? connection_abort : connection_reset);
}

/* The client has failed. A relay still forwards the input that arrived before, once its peer is
 * connected. */
static enum step abort_request(struct connection *connection)
{
    struct http1_message *message = connection->owner;
    struct exchange *exchange = message ? message->exchange : nullptr;
    if (exchange && exchange_is_relaying_input(exchange) && connection->error != ECANCELED) {
        connection_read_remaining(connection);
        if (connection->input.length && !exchange_has_begun_reading(exchange))
            return STEP_WAIT;
        while (connection->input.length && exchange_is_relaying_input(exchange)) {
            exchange_force_read(exchange);
            if (!read_input(message))
                break;
        }
    }
    return end_connection(connection, connection_reset);
}

static enum step advance_exchange(struct http1_message *message)
{
    struct exchange *exchange = message->exchange;
    if (exchange_is_aborted(exchange))
        return abort_response(message);
    http1_write(message);
    if (exchange_is_sending(exchange) && exchange_get_outgoing(exchange)->length == 0) {
        exchange_complete_send(exchange);
        if (!exchange_is_response_complete(exchange))
            return STEP_AGAIN;
    }
    if (exchange_is_response_complete(exchange)) {
        if (is_request_read(message) || !(message->keep_alive || exchange_is_upgraded(exchange)))
            return finish_message(message);
        if (!exchange_is_upgraded(exchange))
            exchange_discard_body(exchange);
    }
    if (exchange_is_reading(exchange) && read_input(message))
        return STEP_AGAIN;
    if (exchange_is_aborted(exchange))
        return STEP_AGAIN;
    return wait_for_client(message);
}

static enum step run_step(struct connection *connection)
{
    struct http1_message *message = connection->owner;
    if (connection->error)
        return abort_request(connection);
    enum step step = !message                                    ? wait_for_request(connection)
                     : message->state >= HTTP1_AWAITING_RESPONSE ? advance_exchange(message)
                                                                 : read_headers(message);
    return step == STEP_WAIT && connection->error ? STEP_AGAIN : step;
}

void http1_on_ready(struct connection *connection)
{
    while (run_step(connection) == STEP_AGAIN)
        ;
    const struct http1_message *message = connection->owner;
    connection->owner_usage = (struct resource_usage){};
    connection->awaits_peer = message && exchange_is_waiting_for_body(message->exchange);
    if (message)
        exchange_account_usage(message->exchange, &connection->owner_usage);
}
